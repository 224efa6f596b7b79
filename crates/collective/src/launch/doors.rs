//! The sockets on which a process takes calls while a group forms, and calling those of others.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixListener, UnixStream};
use std::time::Duration;

use ringstep_tensor::{Context, Error, Result, error};
use ringstep_trust::{Door, STRANGER_TIME, Secret, secure_as_client};
use rustix::net::{self, SocketFlags, SocketType, sockopt};

use super::MAX_MEMBERS;
use super::channel::{Channel, Message};
use crate::encrypted::link_of;

/// Long enough to send a lost first packet again.
const CONNECT_TIME: Duration = Duration::from_secs(2);

/// Listens at the first of these addresses that is free.
pub fn listen(addresses: &[SocketAddr]) -> io::Result<TcpListener> {
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        outcome = outcome.or_else(|_| {
            let family = net::SocketAddrAny::from(*address).address_family();
            let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
            sockopt::set_socket_reuseaddr(&socket, true)?;
            if address.is_ipv6() {
                sockopt::set_ipv6_v6only(&socket, false)?;
            }
            net::bind(&socket, address)?;
            // All of a job may call at once.
            net::listen(&socket, MAX_MEMBERS as i32)?;
            Ok(socket.into())
        });
    }
    outcome
}

/// A connection that has proved the secret, and its first message.
pub struct Arrival {
    pub channel: Channel,
    pub message: Message,
    pub from: Option<IpAddr>,
}

pub struct Doors {
    /// The name of an abstract socket, which leaves no file behind.
    pub name: String,
    /// 0 if there is none.
    pub port: u16,
    local: Door<UnixStream>,
    network: Option<Door<TcpStream>>,
}

impl Doors {
    pub fn open(name: String, listener: Option<TcpListener>, secret: &Secret) -> Result<Self> {
        let local = UnixListener::bind_addr(&unix::SocketAddr::from_abstract_name(&name)?);
        let local = Door::new(local.context(|| "cannot listen on a Unix socket")?, secret.clone())?;
        let port = listener.as_ref().map(TcpListener::local_addr).transpose()?.map_or(0, |address| address.port());
        let network = listener.map(|listener| Door::new(listener, secret.clone())).transpose()?;
        Ok(Self { name, port, local, network })
    }

    /// The next caller at the Unix socket, or at the port, unless none comes within `wait`.
    pub fn admit(&mut self, is_local: bool, wait: Duration) -> Result<Option<Arrival>> {
        let caller = match self.network.as_mut().filter(|_| !is_local) {
            None => self.local.admit(wait)?.map(|caller| (None, link_of(caller))),
            Some(door) => door.admit(wait)?.map(|caller| (caller.socket.peer_addr().ok(), link_of(caller))),
        };
        Ok(caller.and_then(|(from, link)| {
            let mut channel = Channel::new(link);
            let message = channel.receive(STRANGER_TIME).ok()??;
            Some(Arrival { channel, message, from: from.map(|address| address.ip().to_canonical()) })
        }))
    }
}

pub fn call_local(name: &str, secret: &Secret) -> Result<Channel> {
    let socket = UnixStream::connect_addr(&unix::SocketAddr::from_abstract_name(name)?).map_err(unreachable)?;
    Ok(Channel::new(link_of(secure_as_client(socket, secret, STRANGER_TIME)?)))
}

pub fn call(address: SocketAddr, secret: &Secret) -> Result<Channel> {
    let socket = TcpStream::connect_timeout(&address, CONNECT_TIME).map_err(unreachable).context(|| address)?;
    Ok(Channel::new(link_of(secure_as_client(socket, secret, STRANGER_TIME).context(|| address)?)))
}

fn unreachable(cause: io::Error) -> Error {
    error!(Unavailable, "{cause}")
}
