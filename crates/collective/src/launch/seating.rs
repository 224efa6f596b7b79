//! Who shares memory with whom, and who calls whom. It is worked out from what each process says of itself, with no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use ringstep_tensor::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::machine::Cores;
use super::{MAX_MEMBERS, MAX_MEMBERS_ON_A_HOST, Transport};
use crate::linked::rounds;
use crate::roster::Roster;
use crate::tiers::Islands;

/// What a process tells rank 0.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hello {
    /// Names one meeting of one job.
    pub tag: String,
    pub version: String,
    pub rank: usize,
    pub size: usize,
    pub transport: Transport,
    pub members: usize,
    pub host: u64,
    pub cores: Cores,
    pub contact: Contact,
}

/// How a process is called, in messages and on sockets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contact {
    pub name: String,
    pub unix_socket: String,
    /// `None` is the address at which the caller reached rank 0.
    pub address: Option<String>,
    pub port: u16,
}

/// What rank 0 tells a process.
#[derive(Serialize, Deserialize)]
pub struct Seating {
    /// For each process, the number of its host and of its members.
    pub processes: Vec<(usize, usize)>,
    pub neighbours: BTreeMap<usize, Contact>,
    pub cores: f64,
    /// Whether some members on its host must share a core.
    pub is_crowded: bool,
}

/// One connection: the higher of two ranks, which calls, and the lower.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Wire {
    /// For the news between a process and the first on its host, who hands it the board.
    LocalLine(usize, usize),
    /// For the news between two processes that have a link.
    Line(usize, usize),
    /// For the tensors between two members.
    Link(usize, usize),
}

pub struct Layout {
    /// The process of each member.
    pub tasks: Vec<usize>,
    pub islands: Islands,
}

impl Seating {
    /// The job's layout, if this can be the seating of the process that said `hello`.
    pub fn layout_for(&self, hello: &Hello) -> Result<Layout> {
        let Self { processes, neighbours, .. } = self;
        let is_ours = processes.len() == hello.size && processes[hello.rank].1 == hello.members;
        ensure!(is_ours, "it does not seat {} members of rank {} among {}", hello.members, hello.rank, hello.size);
        let layout = Layout::new(processes, hello.transport)?;
        for process in layout.wires(hello.rank).into_iter().flat_map(|wire| layout.ends(wire)) {
            ensure!(neighbours.contains_key(&process), "it does not say how to call rank {process}");
        }
        Ok(layout)
    }
}

impl Layout {
    fn new(processes: &[(usize, usize)], transport: Transport) -> Result<Self> {
        let mut hosts = 0;
        for (rank, &(host, members)) in processes.iter().enumerate() {
            ensure!(members > 0, "rank {rank} has no members");
            ensure!(host <= hosts, "the hosts are not numbered in the order of their ranks");
            hosts = hosts.max(host + 1);
        }
        let total = processes.iter().fold(0_usize, |total, &(_, members)| total.saturating_add(members));
        ensure!(total <= MAX_MEMBERS, "a job can have {MAX_MEMBERS} members, not {total}");
        let tasks = Vec::from_iter((0..processes.len()).flat_map(|process| vec![process; processes[process].1]));
        let islands = Islands::new(match transport {
            Transport::Auto => tasks.iter().map(|&process| processes[process].0).collect(),
            Transport::Tcp => (0..total).collect(),
        });
        let most = islands.members.iter().map(Vec::len).max().unwrap_or(0);
        ensure!(most <= MAX_MEMBERS_ON_A_HOST, "a host can have {MAX_MEMBERS_ON_A_HOST} members, not {most}");
        Ok(Self { tasks, islands })
    }

    pub fn members_of(&self, process: usize) -> Range<usize> {
        self.tasks.partition_point(|&task| task < process)..self.tasks.partition_point(|&task| task <= process)
    }

    pub fn roster(&self) -> Roster {
        let name = |(member, &process)| match self.members_of(process) {
            members if members.len() == 1 => format!("rank {process}"),
            members => format!("rank {process} replica {}", member - members.start),
        };
        Roster { names: self.tasks.iter().enumerate().map(name).collect(), tasks: self.tasks.clone() }
    }

    /// The calling process and the called one.
    pub fn ends(&self, wire: Wire) -> [usize; 2] {
        match wire {
            Wire::LocalLine(caller, called) | Wire::Line(caller, called) => [caller, called],
            Wire::Link(caller, called) => [self.tasks[caller], self.tasks[called]],
        }
    }

    /// The islands to whose leaders a member has links, each with its wire.
    pub fn links(&self, member: usize) -> Vec<(usize, Wire)> {
        let (islands, own) = (&self.islands.members, self.islands.of_member[member]);
        let peers = (islands[own][0] == member).then(|| rounds::neighbours(own, islands.len())).into_iter().flatten();
        peers.map(|peer| (peer, Wire::Link(member.max(islands[peer][0]), member.min(islands[peer][0])))).collect()
    }

    /// All connections of a process.
    pub fn wires(&self, process: usize) -> BTreeSet<Wire> {
        let mut wires = BTreeSet::new();
        for member in self.members_of(process) {
            let island = &self.islands.members[self.islands.of_member[member]];
            let first = self.tasks[island[0]];
            let followers = if island[0] == member { &island[..] } else { &[member] };
            wires.extend(followers.iter().map(|&follower| Wire::LocalLine(self.tasks[follower], first)));
            for (_, link) in self.links(member) {
                let [caller, called] = self.ends(link);
                wires.extend([link, Wire::Line(caller, called)]);
            }
        }
        wires.retain(|&wire| matches!(wire, Wire::Link(..)) || self.ends(wire) != [process; 2]);
        wires
    }
}

/// The seating of each process, in the order of their ranks.
pub fn arrange(hellos: &[Hello]) -> Result<impl Iterator<Item = Seating>> {
    let mut numbers = HashMap::new();
    let processes = Vec::from_iter(hellos.iter().map(|hello| {
        let next = numbers.len();
        (*numbers.entry(hello.host).or_insert(next), hello.members)
    }));
    let layout = Layout::new(&processes, hellos[0].transport)?;
    let shares = Cores::shares(&Vec::from_iter(hellos.iter().map(|hello| hello.cores)));
    let crowded = hellos.iter().zip(&shares).filter(|&(hello, &share)| hello.members as f64 > share);
    let crowded = BTreeSet::from_iter(crowded.map(|(hello, _)| hello.host));
    Ok(hellos.iter().zip(shares).map(move |(hello, cores)| {
        let neighbours = layout.wires(hello.rank).into_iter().flat_map(|wire| layout.ends(wire));
        let neighbours = neighbours.map(|process| (process, hellos[process].contact.clone())).collect();
        Seating { processes: processes.clone(), neighbours, cores, is_crowded: crowded.contains(&hello.host) }
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_hosts_need_few_connections_and_both_ends_expect_each() {
        let (hosts, each) = (1024, 8);
        let processes = Vec::from_iter((0..hosts * each).map(|process| (process % hosts, 1)));
        let layout = Layout::new(&processes, Transport::Auto).unwrap();
        let wires = Vec::from_iter((0..processes.len()).map(|process| layout.wires(process)));
        for (process, own) in wires.iter().enumerate() {
            assert_eq!(own.len(), if process < hosts { 2 * 19 + each - 1 } else { 1 });
            assert!(own.iter().all(|&wire| layout.ends(wire).iter().all(|&end| wires[end].contains(&wire))));
        }
    }
}
