//! Where rank 0 listens, and how the others find it.
//!
//! Some launchers give its host and a port that is free for it. Where they give only the host, the port is one of a few
//! that follow from the job's identity. Where they give nothing, rank 0 posts its addresses in the home folder.

use std::fs::{self, DirBuilder};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use ringstep_tensor::{Context, Result, bail, error};
use ringstep_trust::SECRET_VARIABLE;
use serde::{Deserialize, Serialize};

use super::{doors, machine};

pub const ADDRESS_VARIABLE: &str = "RINGSTEP_ADDRESS";

/// Below the ports that Linux and Kubernetes hand out by themselves.
const PORTS: Range<u16> = 20_000..29_000;
const PORTS_TRIED: u64 = 4;

/// A poster that has hung this long is a killed job's.
const POSTER_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug)]
pub enum Venue {
    /// A Unix socket, whose name follows from the secret.
    ThisHost,
    Network(Network),
}

#[derive(Clone, Debug, Default)]
pub struct Network {
    host: Option<String>,
    port: Option<u16>,
    is_posted: bool,
    /// Whether all processes are on this host, so that none need listen to the network.
    is_loopback: bool,
    /// This process's own host and port, if the launcher gives them.
    pub own: Option<(String, u16)>,
}

impl Venue {
    /// Rank 0 is at `HOST` or `HOST:PORT`.
    pub fn at(address: &str) -> Result<Self> {
        let (host, port) = split(address)?;
        Ok(Self::on(host, port, true))
    }

    /// `is_one_name` says that all processes know rank 0's host by this name.
    pub fn on(host: &str, port: Option<u16>, is_one_name: bool) -> Self {
        let is_loopback = is_one_name && (host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()));
        Self::Network(Network { host: Some(host.to_owned()), port, is_loopback, ..Network::default() })
    }

    pub fn posted(likely_host: Option<String>) -> Self {
        Self::Network(Network { host: likely_host, is_posted: true, ..Network::default() })
    }

    pub fn with_own(mut self, address: &str) -> Result<Self> {
        if let (Self::Network(network), (host, Some(port))) = (&mut self, split(address)?) {
            network.own = Some((host.to_owned(), port));
        }
        Ok(self)
    }
}

fn split(address: &str) -> Result<(&str, Option<u16>)> {
    let (host, port) = match address.trim().rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (address.trim(), None),
    };
    match (host.trim_matches(['[', ']']), port.map(str::parse).transpose()) {
        (host, Ok(port)) if !host.is_empty() && port != Some(0) => Ok((host, port)),
        _ => bail!(InvalidArgument, "the address {address:?} is not HOST or HOST:PORT"),
    }
}

impl Network {
    fn ports(&self, identity: &str) -> Vec<u16> {
        let derived = |index| PORTS.start + (machine::digest((identity, index)) % PORTS.len() as u64) as u16;
        self.port.map_or_else(|| (0..PORTS_TRIED).map(derived).collect(), |port| vec![port])
    }

    /// Listens where the others will look for this rank.
    pub fn listen(&self, rank: usize, identity: &str) -> Result<TcpListener> {
        let (host, ports) = match (&self.own, rank) {
            (_, 0) => (self.host.as_deref(), [self.ports(identity), vec![0; self.is_posted.into()]].concat()),
            (Some((host, port)), _) => (Some(&host[..]), vec![*port]),
            (None, _) => (self.host.as_deref(), vec![0]),
        };
        let ips = match host.filter(|_| self.is_loopback) {
            Some(host) => resolve(host, 0)?.iter().map(SocketAddr::ip).collect(),
            // The first takes calls of both kinds, where there is IPv6.
            None => vec![IpAddr::from(Ipv6Addr::UNSPECIFIED), Ipv4Addr::UNSPECIFIED.into()],
        };
        let addresses = ports.iter().flat_map(|&port| ips.iter().map(move |&ip| SocketAddr::new(ip, port)));
        doors::listen(&Vec::from_iter(addresses)).context(|| format!("cannot listen on port {}", ports[0]))
    }

    /// The addresses at which rank 0 may listen, the likeliest first, or why there are none yet.
    pub fn candidates(&self, identity: &str, tag: &str) -> Result<Vec<SocketAddr>> {
        if let Some(posted) = self.is_posted.then(|| Poster::read(tag)).flatten() {
            return Ok(posted);
        }
        let Some(host) = &self.host else {
            bail!(
                NotFound,
                "it has posted no address in ~/.ringstep/jobs; hosts that share no home folder need {SECRET_VARIABLE}, \
                 and rank 0's host in {ADDRESS_VARIABLE}"
            );
        };
        let (found, ports) = (resolve(host, 0)?, self.ports(identity));
        Ok(ports.iter().flat_map(|&port| found.iter().map(move |at| SocketAddr::new(at.ip(), port))).collect())
    }

    /// Tells where rank 0 listens, if the launcher does not, until the result is dropped.
    pub fn post(&self, tag: &str, port: u16) -> Result<Option<Poster>> {
        match self.is_posted.then(|| Poster::write(tag, port)).transpose() {
            Err(_) if self.host.is_some() => Ok(None),
            outcome => {
                outcome.context(|| format!("cannot post an address in ~/.ringstep/jobs (set {ADDRESS_VARIABLE})"))
            }
        }
    }
}

pub fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    Ok((host, port).to_socket_addrs().map_err(|cause| error!(Unavailable, "{host}: {cause}"))?.collect())
}

/// A file that is named after one meeting of one job. If it is stale, nobody answers for that meeting at its addresses.
pub struct Poster(PathBuf);

#[derive(Serialize, Deserialize)]
struct Posted {
    host: u64,
    addresses: Vec<IpAddr>,
    port: u16,
}

impl Poster {
    fn folder() -> Option<PathBuf> {
        Some(std::env::home_dir()?.join(".ringstep/jobs"))
    }

    fn write(tag: &str, port: u16) -> Result<Self> {
        let folder = Self::folder().ok_or_else(|| error!(NotFound, "there is no home folder"))?;
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        for entry in fs::read_dir(&folder)?.flatten() {
            let age = entry.metadata().and_then(|facts| facts.modified()).ok().and_then(|time| time.elapsed().ok());
            if age > Some(POSTER_LIFE) {
                _ = fs::remove_file(entry.path());
            }
        }
        let posted = Posted { host: machine::host(), addresses: machine::addresses(), port };
        let poster = Self(folder.join(tag));
        // Whoever reads it too early finds no valid JSON, and looks again.
        fs::write(&poster.0, serde_json::to_vec(&posted).map_err(std::io::Error::from)?)?;
        Ok(poster)
    }

    fn read(tag: &str) -> Option<Vec<SocketAddr>> {
        // NFS remembers that a file was missing until its folder is opened again.
        let folder = Self::folder().filter(|folder| fs::read_dir(folder).is_ok())?;
        let Posted { host, mut addresses, port } = serde_json::from_slice(&fs::read(folder.join(tag)).ok()?).ok()?;
        if host == machine::host() {
            addresses = vec![Ipv4Addr::LOCALHOST.into()];
        }
        Some(addresses.into_iter().map(|ip| SocketAddr::new(ip, port)).collect())
    }
}

impl Drop for Poster {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}
