//! `ringstep launch`: a job of several processes on this host.

use std::ffi::OsString;
use std::num::NonZeroUsize;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser};
use ringstep::Result;
use ringstep_collective::launch::Job;

use crate::Command;

/// Runs train, run or bench as one job of several processes on this host
#[derive(Args)]
pub struct Launch {
    /// The number of processes
    #[arg(short = 'n', long, value_name = "N")]
    processes: NonZeroUsize,
    /// What each process runs: train, run or bench, with its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Launch {
    pub fn execute(self) -> Result<()> {
        // A wrong call is reported once, and not by every worker.
        let inner = Command::parse_from([OsString::from("ringstep")].iter().chain(&self.command));
        if !matches!(inner, Command::Train(_) | Command::Run(_) | Command::Bench(_)) {
            Command::command().error(ErrorKind::InvalidSubcommand, "only train, run and bench can be launched").exit();
        }
        let program = std::env::current_exe()?;
        Job::new(self.processes.get())?.run(|| {
            let mut worker = std::process::Command::new(&program);
            worker.args(&self.command);
            worker
        })
    }
}
