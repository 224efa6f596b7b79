//! `ringstep launch`: a job of several processes on this host.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use clap::error::ErrorKind;
use clap::{Args, CommandFactory};
use ringstep::{Code, Error, Result};
use ringstep_collective::launch::{Job, Ticket};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::{Command, console};

/// Run train, run, evaluate or bench as one job of several processes on this host
#[derive(Args)]
pub struct Launch {
    /// The number of processes
    #[arg(short = 'n', long, value_name = "N")]
    processes: NonZeroUsize,
    /// How often to start the job again after it has lost a process; `train` resumes from its checkpoint
    #[arg(long, value_name = "N", default_value_t = 0)]
    max_restarts: u32,
    /// What each process runs: train, run, evaluate or bench, with its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Launch {
    pub fn execute(self, program: &[OsString]) -> Result<()> {
        // A wrong call is reported once, and not by every worker.
        let inner = Command::of(&self.command);
        if !matches!(inner, Command::Train(_) | Command::Run(_) | Command::Evaluate(_) | Command::Bench(_)) {
            Command::command()
                .error(ErrorKind::InvalidSubcommand, "only train, run, evaluate and bench can be launched")
                .exit();
        }
        if let Command::Train(train) = &inner {
            train.options();
        }
        if Ticket::of_this_process()?.is_some_and(|ticket| ticket.size() > 1) {
            let advice = "another launcher has made this process part of a job; give it the command without `launch`";
            return Err(Error::new(Code::FailedPrecondition, advice));
        }
        let (stop, is_stopping) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, is_stopping.clone())?;
            signal_hook::flag::register_usize(signal, stop.clone(), signal as usize)?;
        }

        let worker = || {
            let mut worker = std::process::Command::new(&program[0]);
            worker.args(&program[1..]).args(&self.command);
            worker
        };
        let run = || Job::new(self.processes.get())?.stopped_by(stop.clone()).run(worker);
        for restart in 1..=self.max_restarts {
            match run() {
                // Any other error would only come again.
                Err(error) if error.code() == Code::Unavailable && !is_stopping.load(Ordering::Relaxed) => {
                    console::note(format_args!("warning: {error}\nrestart {restart} of {}", self.max_restarts));
                }
                outcome => return outcome,
            }
        }
        run()
    }
}
