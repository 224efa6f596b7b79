//! How the processes of a job become a group.
//!
//! Each listens on an abstract Unix socket, whose name comes from the secret and vanishes with the process. Over those
//! they agree on the group, and then hand round a memory file or their TCP ports. The same connections go on to carry
//! errors. Once the group stands, nothing listens any more.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use ringstep_tensor::{Context, Error, Result, ensure, error};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    SocketAddrAny, SocketAddrUnix, getsockname, recvmsg, sendmsg,
};

use super::handshake::{Handshaker, Pair, listen, write};
use super::secret::{Secret, hex};
use super::{MAX_MEMBERS, Ticket, Transport};
use crate::alarm::Alarm;
use crate::host::Board;
use crate::roster::Roster;
use crate::wait::{Patience, Timer};
use crate::{Group, Link, Wiring};

/// What each process tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    members: u16,
    /// 0 for shared memory.
    tcp_port: u16,
}

/// The connection to each other process.
type Lines = BTreeMap<usize, UnixStream>;

impl Ticket {
    /// Waits for all processes of the job to call this, and gives this one's `members` of a new group. Each process is
    /// a task, and its members follow those of the process before.
    pub fn join(&self, transport: Transport, members: usize) -> Result<Vec<Group>> {
        ensure!((1..=MAX_MEMBERS).contains(&members), "a process can have 1 to {MAX_MEMBERS} members, not {members}");
        let secret = Secret(self.secret.sign("group", &[&self.joined.fetch_add(1, Ordering::Relaxed).to_le_bytes()]));
        let handshaker = Handshaker { secret, patience: Patience::from_environment()?, timer: Timer::default() };
        let mut joining = Joining { rank: self.rank, size: self.size, handshaker };
        joining.join(transport, members).context(|| format!("rank {} cannot join its job", self.rank))
    }
}

struct Joining {
    rank: usize,
    size: usize,
    handshaker: Handshaker,
}

impl Joining {
    fn join(&mut self, transport: Transport, members: usize) -> Result<Vec<Group>> {
        let mut lines = self.connect_processes()?;
        let listener = (transport == Transport::Tcp).then(|| listen(&loopback(0))).transpose()?;
        let tcp_port = listener.as_ref().map_or(Ok(0), port_of)?;
        let offers = self.exchange(&mut lines, Offer { members: members as u16, tcp_port })?;

        let (mut names, mut tasks) = (Vec::new(), Vec::new());
        for (process, offer) in offers.iter().enumerate() {
            ensure!((offer.tcp_port == 0) == (tcp_port == 0), "rank {process} asks for another transport");
            names.extend((0..offer.members).map(|replica| match offer.members {
                1 => format!("rank {process}"),
                _ => format!("rank {process} replica {replica}"),
            }));
            tasks.resize(names.len(), process);
        }
        ensure!(names.len() <= MAX_MEMBERS, "a job can have {MAX_MEMBERS} members, not {}", names.len());
        let first = tasks.partition_point(|&task| task < self.rank);
        let ours = first..first + members;

        let alarms = |lines: Lines| lines.into_iter().map(|(task, line)| (task, Box::new(line) as Box<dyn Link>));
        match listener {
            Some(listener) => {
                let links = self.connect_members(&listener, &offers, &tasks, ours)?;
                Group::of_links(&names, &tasks, Wiring { first, links, alarms: alarms(lines).collect() })
            }
            None if self.size == 1 => Group::of_threads(&names, &tasks),
            None => {
                let board = Board::in_file(&self.share_file(&lines, names.len())?, names.len())?;
                Group::at_board(Roster::new(&names, &tasks)?, Alarm::new(alarms(lines)), board, ours)
            }
        }
    }

    /// Each process calls those before it, and so nobody waits for a later one that waits for it.
    fn connect_processes(&mut self) -> Result<Lines> {
        let (rank, handshaker) = (self.rank, &mut self.handshaker);
        let secret = handshaker.secret.clone();
        let address = |process: usize| -> io::Result<SocketAddrAny> {
            let name = format!("ringstep-{}", hex(&secret.sign("address", &[&process.to_le_bytes()])[..16]));
            Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?.into())
        };
        let (listener, mut lines) = (listen(&address(rank)?)?, Lines::new());
        for earlier in 0..rank {
            lines.insert(earlier, handshaker.call(&address(earlier)?, pair(rank, earlier), earlier)?);
        }
        let later =
            handshaker.admit(&listener, (rank + 1..self.size).map(|later| (pair(later, rank), later)).collect())?;
        lines.extend(later.into_iter().map(|([caller, _], line)| (caller as usize, line)));
        Ok(lines)
    }

    fn exchange(&mut self, lines: &mut Lines, ours: Offer) -> Result<Vec<Offer>> {
        let mut offers = vec![ours; self.size];
        for (&process, line) in lines.iter_mut() {
            write(line, bytes_of(&ours)).then_some(()).ok_or_else(|| ended(process))?;
        }
        for (&process, line) in lines {
            let is_whole = self.handshaker.read(line, bytes_of_mut(&mut offers[process]), process)?;
            is_whole.then_some(()).ok_or_else(|| ended(process))?;
        }
        Ok(offers)
    }

    /// The file behind the board, which rank 0 makes.
    fn share_file(&mut self, lines: &Lines, members: usize) -> Result<OwnedFd> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        if self.rank == 0 {
            let file = Board::create_file(members)?;
            let descriptors = [file.as_fd()];
            for (&process, line) in lines {
                let mut control = SendAncillaryBuffer::new(&mut space);
                control.push(SendAncillaryMessage::ScmRights(&descriptors));
                sendmsg(line, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map_err(|_| ended(process))?;
            }
            return Ok(file);
        }
        self.handshaker.await_bytes(&lines[&0], 0)?;
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&lines[&0], &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
            .map_err(|_| ended(0))?;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        file.ok_or_else(|| ended(0))
    }

    /// For each of `ours`, a link to every other member. Those within this process stay off the network.
    fn connect_members(
        &mut self,
        listener: &OwnedFd,
        offers: &[Offer],
        tasks: &[usize],
        ours: Range<usize>,
    ) -> Result<Vec<Vec<Box<dyn Link>>>> {
        let mut links = Vec::from_iter(ours.clone().map(|_| BTreeMap::<usize, Box<dyn Link>>::new()));
        let mut remote = Vec::new();
        for member in ours.clone() {
            for (peer, &process) in tasks[..ours.start].iter().enumerate() {
                let address = loopback(offers[process].tcp_port);
                remote.push((member, peer, self.handshaker.call::<TcpStream>(&address, pair(member, peer), process)?));
            }
            for peer in ours.start..member {
                let (near, far) = UnixStream::pair()?;
                links[member - ours.start].insert(peer, Box::new(near));
                links[peer - ours.start].insert(member, Box::new(far));
            }
        }
        let callers = |member| (ours.end..tasks.len()).map(move |peer| (pair(peer, member), tasks[peer]));
        let admitted = self.handshaker.admit(listener, ours.clone().flat_map(callers).collect())?;
        remote.extend(admitted.into_iter().map(|([peer, member], stream)| (member as usize, peer as usize, stream)));
        for (member, peer, stream) in remote {
            stream.set_nodelay(true)?;
            links[member - ours.start].insert(peer, Box::new(stream));
        }
        Ok(links.into_iter().map(|links| links.into_values().collect()).collect())
    }
}

fn pair(caller: usize, called: usize) -> Pair {
    [caller as u32, called as u32]
}

fn loopback(port: u16) -> SocketAddrAny {
    SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()
}

fn port_of(listener: &OwnedFd) -> io::Result<u16> {
    Ok(SocketAddr::try_from(getsockname(listener)?)?.port())
}

fn ended(process: usize) -> Error {
    error!(Unavailable, "lost rank {process}: its process has ended")
}
