//! How a command ends, alone or as one process of a job.

use std::sync::Once;
use std::time::Duration;

use ringstep::{Error, Result};
use ringstep_collective::launch::{Job, Ticket};

use crate::console;

/// How long the command gets to meet its job's failure by itself, and to end in good order.
const GRACE: Duration = Duration::from_secs(2);

/// Runs a command that joins the job of its launcher, if it has one. The process ends soon after that job has failed,
/// however long the step that it is in.
pub fn take_part(command: impl FnOnce() -> Result<()>) -> Result<()> {
    let Some(ticket) = Ticket::of_this_process()? else { return command() };
    std::thread::Builder::new().name("ringstep-guard".into()).spawn(|| {
        fail(&ticket.await_failure(GRACE));
        std::process::exit(1);
    })?;
    let outcome = command();
    ticket.leave();
    outcome
}

/// Gives the process's last error, once. Under `ringstep launch`, the launcher prints one for the whole job.
pub fn fail(error: &Error) -> u8 {
    static REPORTED: Once = Once::new();
    REPORTED.call_once(|| {
        if !Job::report(error) {
            console::note(format_args!("error: {error}"));
        }
    });
    1
}
