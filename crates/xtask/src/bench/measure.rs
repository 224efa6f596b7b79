//! Runs contestants and sums up their times.

use std::num::NonZeroUsize;
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use xshell::{Cmd, Shell};

/// Measures each contestant once a round, and gives each one's samples or its first error.
///
/// A shared machine's speed drifts, so the contestants take turns, in reverse order every other round.
fn take_turns<C, T>(contestants: &[C], rounds: NonZeroUsize, measure: impl Fn(&C) -> Result<T>) -> Vec<Result<Vec<T>>> {
    let mut results: Vec<Result<Vec<T>>> = contestants.iter().map(|_| Ok(Vec::new())).collect();
    let mut order: Vec<usize> = (0..contestants.len()).collect();
    for _ in 0..rounds.get() {
        for &index in &order {
            let Ok(samples) = &mut results[index] else { continue };
            match measure(&contestants[index]) {
                Ok(sample) => samples.push(sample),
                Err(error) => results[index] = Err(error),
            }
        }
        order.reverse();
    }
    results
}

/// Each contestant's median over the rounds, or its first error.
pub fn alternate<C>(contestants: &[C], rounds: NonZeroUsize, measure: impl Fn(&C) -> Result<f64>) -> Vec<Result<f64>> {
    take_turns(contestants, rounds, measure).into_iter().map(|samples| samples.map(median)).collect()
}

/// The same for turns that give several figures each.
pub fn alternate_many<C>(
    contestants: &[C],
    rounds: NonZeroUsize,
    measure: impl Fn(&C) -> Result<Vec<f64>>,
) -> Result<Vec<Vec<f64>>> {
    let medians = |turns: Vec<Vec<f64>>| {
        (0..turns[0].len()).map(|figure| median(turns.iter().map(|turn| turn[figure]).collect())).collect()
    };
    take_turns(contestants, rounds, measure).into_iter().map(|turns| turns.map(medians)).collect()
}

/// The median of at least one sample.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}

pub fn geometric_mean(ratios: impl IntoIterator<Item = f64>) -> f64 {
    let logarithms = Vec::from_iter(ratios.into_iter().map(f64::ln));
    (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
}

/// The start of a command that runs the rest of its arguments on a network that has only loopback. Other launchers
/// listen on every interface, and admit anyone.
pub fn loopback_only(shell: &Shell) -> Cmd<'_> {
    shell.cmd("unshare").args(["--map-root-user", "--net", "sh", "-c", r#"ip link set lo up && exec "$0" "$@""#])
}

/// Runs a command that prints a JSON value a line. Its other messages are shown only if it fails.
pub fn json_lines<T: DeserializeOwned>(command: impl Into<Command>) -> Result<Vec<T>> {
    let mut command = command.into();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status);
    let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    lines.collect::<Result<_, _>>().with_context(|| format!("cannot read the output of {command:?}"))
}

/// Runs the commands at the same time, and gives the lines of each.
pub fn json_lines_together<T: DeserializeOwned + Send>(commands: Vec<Cmd>) -> Result<Vec<Vec<T>>> {
    thread::scope(|scope| {
        let runs: Vec<_> =
            commands.into_iter().map(Command::from).map(|command| scope.spawn(|| json_lines(command))).collect();
        runs.into_iter().map(|run| run.join().expect("waiting for a command does not panic")).collect()
    })
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn contestants_take_turns_and_one_that_fails_drops_out() {
        let turns = RefCell::new(String::new());
        let results = alternate(&['a', 'x', 'b'], NonZeroUsize::new(3).unwrap(), |&name| {
            turns.borrow_mut().push(name);
            ensure!(name != 'x', "unsupported");
            Ok(turns.borrow().len() as f64)
        });
        assert_eq!(*turns.borrow(), "axbbaab");
        let results: Vec<_> = results.into_iter().map(|result| result.map_err(|error| error.to_string())).collect();
        assert_eq!(results, [Ok(5.0), Err("unsupported".to_owned()), Ok(4.0)]);
    }

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(median(vec![9.0, 1.0, 2.0, 4.0]), 3.0);
    }
}
