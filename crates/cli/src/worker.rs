//! `ringstep worker`: this host's devices, for programs elsewhere.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use ringstep::{Cancellation, Result, WorkerOptions};

use crate::console;

/// Serve remote devices and RemoteCall to the programs that hold its secret
#[derive(Args)]
#[command(after_help = "The secret is RINGSTEP_SECRET, or else ~/.ringstep/secret, which is made on first use.")]
pub struct Worker {
    /// HOST:PORT, or only a port for loopback; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:2222")]
    listen: String,
    /// A file or folder that clients' ops may read and write; may be repeated
    #[arg(long, value_name = "PATH")]
    allow_path: Vec<PathBuf>,
    /// The number of logical devices CPU:0, CPU:1, ..., which share the threads
    #[arg(long, value_name = "N", default_value = "1", help_heading = "Computing")]
    cpu_devices: NonZeroUsize,
    /// The most threads to compute on [default: one for each usable core]
    #[arg(long, value_name = "N", help_heading = "Computing")]
    threads: Option<NonZeroUsize>,
}

impl Worker {
    pub fn execute(self) -> Result<()> {
        let mut options = WorkerOptions::default();
        options.cpu_devices = Some(self.cpu_devices.into());
        options.threads = self.threads.map(Into::into);
        options.allowed_paths = self.allow_path;
        options.log = Some(|text| console::note(text));
        let worker = ringstep::Worker::bind(&self.listen, &options)?;
        console::result(format_args!("listening on {}", worker.address()))?;
        worker.serve(&Cancellation::default())
    }
}
