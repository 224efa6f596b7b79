//! The `ringstep` program.

use std::process::ExitCode;

fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let called_as = arguments.next().unwrap_or_default();
    let program = std::env::current_exe().map_or(called_as, Into::into);
    ringstep_cli::run(&[program], &Vec::from_iter(arguments)).into()
}
