//! What a process knows of the place where it runs.

use std::collections::HashMap;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::net::IpAddr;

use ringstep_threads::usable_cores;
use serde::{Deserialize, Serialize};

/// The same in every process of one build.
pub fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The addresses at which other hosts may reach this one.
pub fn addresses() -> Vec<IpAddr> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let mut addresses =
        Vec::from_iter(interfaces.filter(|it| !it.is_loopback() && !it.is_link_local()).map(|it| it.ip()));
    addresses.sort();
    addresses
}

/// Equal for the processes that can hand each other memory: those in one network namespace of one running kernel.
pub fn host() -> u64 {
    // Virtual machines that start from one snapshot differ only in their addresses.
    digest((kernel(), fs::read_link("/proc/thread-self/ns/net").ok(), addresses()))
}

fn kernel() -> (Option<Vec<u8>>, String) {
    (fs::read("/proc/sys/kernel/random/boot_id").ok(), name())
}

/// The two limits on a process's cores: its affinity, and its control group's quota. Each is an identity, which is equal
/// for the processes that must share it, and a count.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cores([(u64, usize); 2]);

impl Cores {
    pub fn of_this_process() -> Self {
        let affinity = rustix::thread::sched_getaffinity(None).ok();
        let group = (fs::read("/proc/self/cgroup").ok(), fs::read_link("/proc/self/ns/cgroup").ok());
        let allowed = affinity.map_or(usable_cores(), |set| set.count() as usize);
        Self([(digest((kernel(), affinity)), allowed), (digest((kernel(), affinity, group)), usable_cores())])
    }

    /// How many cores each of these processes can count on.
    pub fn shares(all: &[Self]) -> Vec<f64> {
        let mut sharers = HashMap::<u64, f64>::new();
        all.iter().flat_map(|cores| cores.0).for_each(|(identity, _)| *sharers.entry(identity).or_default() += 1.0);
        let share = |(identity, count)| count as f64 / sharers[&identity];
        all.iter().map(|&Self([affinity, quota])| share(affinity).min(share(quota))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Cores;

    #[test]
    fn only_processes_under_one_limit_divide_it() {
        let shares = |all: &[[(u64, usize); 2]]| Cores::shares(&Vec::from_iter(all.iter().copied().map(Cores)));
        assert_eq!(shares(&[[(1, 8), (2, 8)]; 2]), [4.0; 2], "unbound");
        assert_eq!(shares(&[[(1, 4), (2, 4)], [(3, 4), (4, 4)]]), [4.0; 2], "bound, each to its own cores");
        assert_eq!(shares(&[[(1, 64), (2, 4)], [(1, 64), (3, 4)]]), [4.0; 2], "two containers");
        assert_eq!(shares(&[[(1, 64), (2, 4)]; 2]), [2.0; 2], "one container");
    }
}
