//! The `ringstep` command: a thin front end over the `ringstep` crate.

mod arguments;
mod bench;
mod console;
mod evaluate;
mod inspect;
mod launch;
mod member;
mod progress;
mod reading;
mod run;
mod train;
mod worker;

use std::ffi::OsString;

use clap::Parser;

/// Runs and trains TensorFlow models on every core, with no TensorFlow installed.
#[derive(Parser)]
#[command(name = "ringstep", version, max_term_width = 100)]
enum Command {
    Inspect(inspect::Inspect),
    Run(run::Run),
    Evaluate(evaluate::Evaluate),
    Train(Box<train::Train>),
    Launch(launch::Launch),
    Worker(worker::Worker),
    Bench(bench::Bench),
}

impl Command {
    /// Ends the process if the call is wrong, or only asks for help.
    fn of(arguments: &[OsString]) -> Self {
        Self::parse_from([OsString::from("ringstep")].iter().chain(arguments))
    }
}

/// Runs the command and returns its exit code. `program` is the command line that starts it again, for `launch`.
pub fn run(program: &[OsString], arguments: &[OsString]) -> u8 {
    let outcome = match Command::of(arguments) {
        Command::Inspect(command) => command.execute(),
        Command::Run(command) => member::take_part(|| command.execute()),
        Command::Evaluate(command) => member::take_part(|| command.execute()),
        Command::Train(command) => member::take_part(|| command.execute()),
        Command::Launch(command) => command.execute(program),
        Command::Worker(command) => command.execute(),
        Command::Bench(command) => member::take_part(|| command.execute()),
    };
    match outcome {
        Ok(()) => 0,
        Err(error) => member::fail(&error),
    }
}
