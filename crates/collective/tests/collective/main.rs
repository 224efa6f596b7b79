//! The collectives through their public API, on every transport that fits in one process.

mod failures;
mod launchers;
mod results;
mod schedule;

use ringstep_collective::launch::Job;
use ringstep_collective::{Group, Transport};

fn names(count: usize) -> Vec<String> {
    (0..count).map(|member| format!("rank {member}")).collect()
}

/// The task of each member, for `tasks` tasks of `devices` members.
fn layout(tasks: usize, devices: usize) -> Vec<usize> {
    (0..tasks * devices).map(|member| member / devices).collect()
}

/// The members of a job in which a thread stands in for each process.
fn join(tasks: &[usize], transport: Transport) -> Vec<Group> {
    join_on_hosts(tasks, transport, None)
}

/// The same, with the processes dealt out in turn to a number of imagined `hosts`.
fn join_on_hosts(tasks: &[usize], transport: Transport, hosts: Option<usize>) -> Vec<Group> {
    let sizes = Vec::from_iter(tasks.chunk_by(usize::eq).map(<[usize]>::len));
    let mut tickets = Job::new(sizes.len()).unwrap().tickets();
    if let Some(hosts) = hosts {
        tickets =
            tickets.into_iter().zip(0..).map(|(ticket, rank)| ticket.on_host(&(rank % hosts).to_string())).collect();
    }
    on_each(&tickets, |ticket| ticket.join(transport, sizes[ticket.rank()]).unwrap()).into_iter().flatten().collect()
}

/// A new group on each transport: threads, shared memory and TCP.
fn groups(tasks: &[usize]) -> Vec<Vec<Group>> {
    let threads = Group::of_threads(&names(tasks.len()), tasks).unwrap();
    vec![threads, join(tasks, Transport::Auto), join(tasks, Transport::Tcp)]
}

/// Those, and one on two hosts, whose floats need not have the ring's bits.
fn groups_and_tiers(tasks: &[usize]) -> Vec<Vec<Group>> {
    groups(tasks).into_iter().chain([join_on_hosts(tasks, Transport::Auto, Some(2))]).collect()
}

/// Runs `work` on all members at once.
fn on_each<M: Sync, T: Send>(members: &[M], work: impl Fn(&M) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(members.iter().map(|member| scope.spawn(|| work(member))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
