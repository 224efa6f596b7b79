//! Noticing the end of a launcher that leaves its workers running when it is killed.

use std::fs;
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, getppid, pidfd_open};

pub struct Lifeline(OwnedFd);

impl Lifeline {
    /// The launcher is the nearest ancestor without the variable `mark`. Those in between are scripts that it started.
    pub fn to_launcher(mark: &str) -> Option<Self> {
        let has_mark = |process: &Pid| {
            let environment = fs::read(format!("/proc/{}/environ", process.as_raw_pid())).unwrap_or_default();
            environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(format!("{mark}=").as_bytes()))
        };
        let parent = |process: &Pid| {
            let status = fs::read_to_string(format!("/proc/{}/status", process.as_raw_pid())).ok()?;
            Pid::from_raw(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?)
        };
        let launcher = std::iter::successors(getppid(), parent).find(|process| !has_mark(process))?;
        pidfd_open(launcher, PidfdFlags::empty()).ok().map(Self)
    }

    pub fn is_cut(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }
}
