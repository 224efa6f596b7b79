//! Prints the time of a round trip through a spinning team.

use std::time::Instant;

use ringstep_threads::{Team, usable_cores};

fn main() {
    const ROUNDS: u32 = 100;
    let mut team = Team::new(usable_cores());
    let time = |_| {
        let start = Instant::now();
        (0..ROUNDS).for_each(|_| team.each(team.size(), &|_| {}));
        start.elapsed() / ROUNDS
    };
    let best = (0..500).map(time).min().unwrap_or_default();
    println!("{best:?} for an empty job on {} members", team.size());
}
