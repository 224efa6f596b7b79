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

use std::process::ExitCode;

use clap::Parser;

/// Runs and trains TensorFlow models on every core, with no TensorFlow installed.
#[derive(Parser)]
#[command(name = "ringstep", version, max_term_width = 100)]
enum Command {
    Inspect(inspect::Inspect),
    Run(run::Run),
    Evaluate(evaluate::Evaluate),
    Train(train::Train),
    Launch(launch::Launch),
    Worker(worker::Worker),
    Bench(bench::Bench),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Inspect(command) => command.execute(),
        Command::Run(command) => member::take_part(|| command.execute()),
        Command::Evaluate(command) => member::take_part(|| command.execute()),
        Command::Train(command) => member::take_part(|| command.execute()),
        Command::Launch(command) => command.execute(),
        Command::Worker(command) => command.execute(),
        Command::Bench(command) => member::take_part(|| command.execute()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => member::fail(&error),
    }
}
