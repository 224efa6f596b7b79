//! Whether a connection runs straight between two processes of one host.

use std::fs;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use rustix::net::{SocketAddrAny, getpeername, getsockname};

use crate::handshake::Role;

/// Names the running kernel, the network namespace and both addresses, or is `None` if the peer is elsewhere.
///
/// Both ends get the same text only if they hold the two ends of one connection. Behind a tunnel, a proxy or an
/// impostor they do not, although each may see a loopback address.
pub fn describe(socket: BorrowedFd, role: Role) -> Option<String> {
    let (ours, theirs) = (getsockname(socket).ok()?, getpeername(socket).ok()??);
    if let Some((ours, theirs)) = internet(&ours).zip(internet(&theirs)) {
        (theirs.ip().is_loopback() || theirs.ip() == ours.ip()).then_some(())?;
    }
    let [ours, theirs] =
        [ours, theirs].map(|end| internet(&end).map_or_else(|| format!("{end:?}"), |ip| ip.to_string()));
    let ends = if role == Role::Client { [ours, theirs] } else { [theirs, ours] };
    let kernel = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/thread-self/ns/net").ok()?;
    Some(format!("{kernel} {namespace:?} {ends:?}"))
}

/// An IPv4 caller of an IPv6 listener has one address with two spellings.
fn internet(address: &SocketAddrAny) -> Option<SocketAddr> {
    let address = SocketAddr::try_from(address.clone()).ok()?;
    Some(SocketAddr::new(address.ip().to_canonical(), address.port()))
}
