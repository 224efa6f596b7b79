//! The collectives through their public API, on every transport that fits in one process.

mod results;
mod schedule;

use ringstep_collective::Group;

fn names(count: usize) -> Vec<String> {
    (0..count).map(|member| format!("member {member}")).collect()
}

/// The task of each member, for `tasks` tasks of `devices` members.
fn layout(tasks: usize, devices: usize) -> Vec<usize> {
    (0..tasks * devices).map(|member| member / devices).collect()
}

/// A new group on each transport.
fn groups(tasks: &[usize]) -> Vec<Vec<Group>> {
    vec![Group::of_threads(&names(tasks.len()), tasks).unwrap()]
}

/// Runs `work` on all members at once.
fn on_each<T: Send>(members: &[Group], work: impl Fn(&Group) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(members.iter().map(|member| scope.spawn(|| work(member))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
