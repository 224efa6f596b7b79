//! How the processes of a job become a group: they meet at rank 0, and then connect to their neighbours. Once the group
//! stands, nothing listens any more.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ringstep_tensor::{Context, Result, ensure};
use ringstep_trust::Secret;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::channel::Message;
use super::doors::{self, Doors};
use super::machine::{self, Cores};
use super::reception::Reception;
use super::seating::{Contact, Hello, Layout, Seating, Wire};
use super::venue::Venue;
use super::wiring::{Wired, Wirer};
use super::{MAX_MEMBERS_ON_A_HOST, Ticket, Transport};
use crate::Group;
use crate::alarm::Alarm;
use crate::group::Reach;
use crate::host::{Board, Place};
use crate::line::Line;
use crate::linked::{Links, rounds};
use crate::tiers::{Tier, Tiers};
use crate::wait::Patience;

const TRANSPORT_VARIABLE: &str = "RINGSTEP_TRANSPORT";

impl Ticket {
    /// Waits for all processes of the job to call this, and gives this one's `members` of a new group. Each process is
    /// a task, and its members follow those of the process before.
    pub fn join(&self, transport: Transport, members: usize) -> Result<Vec<Group>> {
        let most = MAX_MEMBERS_ON_A_HOST;
        ensure!((1..=most).contains(&members), "a process can have 1 to {most} members, not {members}");
        let transport = match std::env::var(TRANSPORT_VARIABLE) {
            Ok(name) if transport == Transport::Auto => name.parse::<Transport>().context(|| TRANSPORT_VARIABLE)?,
            _ => transport,
        };
        let groups = self.meet(transport, members, Patience::from_environment()?).context(|| "the job cannot start")?;
        self.alarms.lock().push(Arc::downgrade(groups[0].alarm()));
        Ok(groups)
    }

    fn meet(&self, transport: Transport, members: usize, patience: Patience) -> Result<Vec<Group>> {
        let (secret, venue) = match (&self.secret, self.size) {
            (_, 1) => (Secret::from_text(Secret::fresh_text()?, "this process")?, &Venue::ThisHost),
            (Some(secret), _) => (secret.clone(), &self.venue),
            (None, _) => (Secret::load()?, &self.venue),
        };
        let secret = secret.derive("job", &[]);
        let count = self.joined.fetch_add(1, Ordering::Relaxed);
        let tag = format!("ringstep-{}", secret.label("meeting", &[self.identity.as_bytes(), &count.to_le_bytes()]));
        allow_files(self.size);

        let network = if let Venue::Network(network) = venue { Some(network) } else { None };
        let listener = match network {
            Some(network) => Some(network.listen(self.rank, &self.identity)?),
            None if transport == Transport::Auto && self.host.is_none() => None,
            None => Some(doors::listen(&[(Ipv4Addr::LOCALHOST, 0).into()])?),
        };
        let name = if self.rank == 0 && network.is_none() { tag.clone() } else { Secret::fresh_text()? };
        let mut doors = Doors::open(name, listener, &secret)?;
        let contact = Contact {
            name: format!("rank {}{}", self.rank, network.map_or(String::new(), |_| format!(" ({})", machine::name()))),
            unix_socket: doors.name.clone(),
            address: network.and_then(|network| Some(network.own.clone()?.0)),
            port: doors.port,
        };
        let hello = Hello {
            tag: tag.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            rank: self.rank,
            size: self.size,
            transport,
            members,
            host: machine::digest((machine::host(), &self.host)),
            cores: Cores::of_this_process(),
            contact,
        };

        let mut reception = Reception::new(hello.clone(), patience);
        let mut form = || {
            let seating = match self.rank {
                0 => {
                    let _poster = network.map(|network| network.post(&tag, doors.port)).transpose()?;
                    reception.host(&mut doors, network.is_none())?
                }
                _ => reception.attend(venue, &self.identity, &secret)?,
            };
            let layout = seating.layout_for(&hello).context(|| "rank 0 sent a malformed seating")?;
            let island = &layout.islands.members[layout.islands.of_member[layout.members_of(self.rank).start]];
            let makes_file = layout.tasks[island[0]] == self.rank && island.len() > members;
            let file = makes_file.then(|| Board::create_file(island.len())).transpose()?;
            let (rank, neighbours) = (self.rank, &seating.neighbours);
            let wirer = Wirer { rank, tag: &tag, secret: &secret, patience, layout: &layout, neighbours };
            let mut wired = wirer.connect(&mut doors, &mut reception, file.as_ref())?;
            let board = board_for(island.len(), file.or(wired.board.take()))?;
            reception.conclude()?;
            assemble(rank, &seating, layout, wired, board)
        };
        form().inspect_err(|error| reception.tell_all(&Message::failed(error)))
    }
}

/// Rank 0 holds a connection to every process while they meet, and the usual soft limit is 1,024 open files.
fn allow_files(processes: usize) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < 4 * processes as u64) {
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    }
}

/// Without a file, all of the island is in this process.
fn board_for(members: usize, file: Option<OwnedFd>) -> Result<Arc<Board>> {
    Ok(Arc::new(file.map_or_else(|| Board::for_threads(members), |file| Board::in_file(&file, members))?))
}

fn assemble(
    process: usize,
    seating: &Seating,
    layout: Layout,
    mut wired: Wired,
    board: Arc<Board>,
) -> Result<Vec<Group>> {
    let roster = layout.roster();
    let links = Vec::from_iter(layout.members_of(process).map(|member| {
        let take = |(peer, wire)| {
            let is_caller = matches!(wire, Wire::Link(caller, _) if caller == member);
            let ends = if is_caller { &mut wired.called } else { &mut wired.admitted };
            (peer, ends.remove(&wire).expect("all wires were connected"))
        };
        (member, Vec::from_iter(layout.links(member).into_iter().map(take)))
    }));
    let lines = Vec::from_iter(wired.called.into_iter().chain(wired.admitted).map(|(wire, link)| {
        let [caller, called] = layout.ends(wire);
        let other = if caller == process { called } else { caller };
        Line::new(other, seating.neighbours[&other].name.clone(), link)
    }));

    let islands = Arc::new(layout.islands);
    let (count, leaders) = (islands.members.len(), roster.part(&islands.leaders()));
    let reach = |(member, links): (usize, Vec<_>)| {
        let (own, seat) = (islands.of_member[member], islands.seat_of(member));
        let (island, place) = (&islands.members[own], || Place::new(board.clone(), seat, seating.is_crowded));
        let links = (seat == 0).then(|| Links::new(own, &leaders.tasks, links));
        let reach = match links {
            _ if count == 1 => Reach::Memory(place()),
            Some(links) if count == roster.size() && rounds::is_mesh(count) => Reach::Links(Box::new(links)),
            _ => Reach::Tiers(Box::new(Tiers {
                islands: islands.clone(),
                inside: (island.len() > 1).then(|| Tier::new(place(), roster.part(island), seat)),
                between: links.map(|links| Tier::new(links, leaders.clone(), own)),
            })),
        };
        (member, reach)
    };
    let members = links.into_iter().map(reach).collect();
    Group::assemble(roster, Alarm::new(lines, Some(board)), seating.cores, members)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ringstep_tensor::{Code, Error};

    use super::*;
    use crate::launch::doors::Arrival;

    const SECRET: &str = "a secret that both ends of this test hold";

    /// The error of rank 1 of 2, when rank 0 seats it so and gives it the contacts of these `neighbours`.
    fn error_when_seated(processes: &[(usize, usize)], neighbours: &[usize]) -> Error {
        let (secret, listener) =
            (Secret::from_text(SECRET, "a test"), doors::listen(&[(Ipv4Addr::LOCALHOST, 0).into()]));
        let secret = secret.unwrap().derive("job", &[]);
        let mut doors = Doors::open(Secret::fresh_text().unwrap(), Some(listener.unwrap()), &secret).unwrap();
        let ticket = Ticket::new(1, 2, &format!("127.0.0.1:{}", doors.port)).unwrap().with_secret(SECRET).unwrap();
        let joining = std::thread::spawn(move || ticket.join(Transport::Auto, 1));
        let Ok(Some(Arrival { mut channel, message: Message::Hello(hello), .. })) =
            doors.admit(false, Duration::from_secs(60))
        else {
            panic!("rank 1 did not say hello")
        };
        let neighbours = neighbours.iter().map(|&rank| (rank, hello.contact.clone())).collect();
        let seating = Seating { processes: processes.into(), neighbours, cores: 1.0, is_crowded: false };
        channel.send(&Message::Seating(seating)).unwrap();
        joining.join().unwrap().unwrap_err()
    }

    #[test]
    fn a_malformed_seating_is_an_error() {
        for (processes, neighbours, part) in [
            (&[][..], &[0, 1][..], "does not seat"),
            (&[(0, 1); 3], &[0, 1, 2], "does not seat"),
            (&[(0, 1), (0, 2)], &[0, 1], "does not seat"),
            (&[(0, 0), (0, 1)], &[0, 1], "rank 0 has no members"),
            (&[(0, usize::MAX), (1, 1)], &[0, 1], "a job can have"),
            (&[(1, 1), (0, 1)], &[0, 1], "not numbered"),
            (&[(0, 1), (usize::MAX, 1)], &[0, 1], "not numbered"),
            (&[(0, 1), (1, 1)], &[1], "how to call rank 0"),
            (&[(0, 1), (0, 1)], &[0], "how to call rank 1"),
        ] {
            let error = error_when_seated(processes, neighbours);
            assert!(error.code() == Code::InvalidArgument && error.message().contains(part), "{processes:?}: {error}");
        }
    }
}
