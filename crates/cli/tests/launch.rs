//! `launch` and `bench`, with real processes that are killed and frozen.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const TRANSPORTS: [&str; 2] = ["auto", "tcp"];

fn ringstep(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringstep"));
    command.args(line.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[track_caller]
fn exits(code: i32, command: &mut Command) -> [String; 2] {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let streams = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(status.code(), Some(code), "{command:?}: {}", streams[1]);
    streams
}

/// A job of three that has begun a long run of all-reduces.
struct Running {
    launcher: Child,
    /// By rank.
    workers: Vec<Pid>,
}

impl Running {
    fn start(transport: &str, bytes: usize, timeout_seconds: &str) -> Self {
        let line = format!("launch -n 3 -- bench all-reduce --transport {transport}");
        let mut command = ringstep(&(line + &format!(" --bytes {bytes}").repeat(1000)));
        let mut launcher = command.env("RINGSTEP_TIMEOUT_SECONDS", timeout_seconds).spawn().unwrap();
        BufReader::new(launcher.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", launcher.id())).unwrap();
        let workers = children.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect();
        Self { launcher, workers }
    }

    /// The messages of the two survivors and of the launcher, and how long the survivors took.
    fn after(mut self, signal: Signal) -> (Vec<String>, Duration) {
        let start = Instant::now();
        kill_process(self.workers[1], signal).unwrap();
        let mut lines = BufReader::new(self.launcher.stderr.take().unwrap()).lines().map(Result::unwrap);
        let (mut messages, taken) = (Vec::from_iter(lines.by_ref().take(2)), start.elapsed());
        // The end of the pipe shows that no worker is left.
        messages.extend(lines);
        assert_eq!(self.launcher.wait().unwrap().code(), Some(1));
        assert_eq!(messages.len(), 3, "{messages:?}");
        (messages, taken)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.launcher.kill();
        _ = self.launcher.wait();
    }
}

#[test]
fn bench_prints_one_line_for_each_size() {
    for transport in TRANSPORTS {
        for launch in ["", "launch -n 1 -- ", "launch -n 2 -- "] {
            let line = format!(
                "{launch}bench all-reduce --replicas 2 --bytes 0 --bytes 400004 --transport {transport} --json"
            );
            let [stdout, stderr] = exits(0, &mut ringstep(&line));
            let rows = Vec::from_iter(stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
            assert_eq!(Vec::from_iter(rows.iter().map(|row| row["bytes"].as_u64().unwrap())), [0, 400_004]);
            assert!(rows.iter().all(|row| row["microseconds"].as_f64().unwrap() > 0.0));
            assert_eq!(stderr, "");
        }
    }
}

#[test]
fn wrong_calls_are_reported_once() {
    for line in [
        "launch -n 0 -- bench all-reduce",
        "launch -n 3",
        "launch -n 3 -- inspect model",
        "launch -n 3 -- launch -n 3 -- bench all-reduce",
        "launch -n 3 -- bench all-reduce --bytes 7",
        "bench all-reduce --transport pigeon",
    ] {
        let [_, stderr] = exits(2, &mut ringstep(line));
        assert_eq!(stderr.matches("error:").count(), 1, "{line}: {stderr}");
    }
}

#[test]
fn failures_come_through() {
    let [_, stderr] = exits(1, &mut ringstep("launch -n 2 -- run no-such-model --input none.csv"));
    assert!(stderr.contains("no-such-model") && stderr.contains("the job failed"), "{stderr}");
    let [_, stderr] = exits(1, &mut ringstep("launch -n 99999 -- bench all-reduce"));
    assert!(stderr.contains("1 to 1024 processes"), "{stderr}");
    let [_, stderr] = exits(1, &mut ringstep("bench all-reduce --bytes 4000000000000000000"));
    assert!(stderr.contains("no memory"), "{stderr}");
    let [_, stderr] = exits(1, ringstep("bench all-reduce").env("RINGSTEP_TIMEOUT_SECONDS", "soon"));
    assert!(stderr.contains("RINGSTEP_TIMEOUT_SECONDS"), "{stderr}");
}

#[test]
fn a_process_that_never_joins_is_named() {
    let mut alone = ringstep("bench all-reduce");
    alone.envs([("RINGSTEP_LAUNCH_RANK", "0"), ("RINGSTEP_LAUNCH_SIZE", "2")]);
    assert!(exits(1, &mut alone)[1].contains("RINGSTEP_LAUNCH_SECRET"));
    alone.env("RINGSTEP_LAUNCH_SECRET", format!("{:064}", std::process::id()));
    let [_, stderr] = exits(1, alone.envs([("RINGSTEP_WARN_SECONDS", "0.05"), ("RINGSTEP_TIMEOUT_SECONDS", "0.5")]));
    assert!(stderr.contains("warning: still waiting after 50ms for rank 1 to join"), "{stderr}");
    assert!(stderr.contains("timed out after 500ms waiting for rank 1 to join"), "{stderr}");
}

#[test]
fn a_killed_worker_is_named_by_all_the_others() {
    for (transport, bytes) in TRANSPORTS.into_iter().flat_map(|transport| [(transport, 8), (transport, 2 << 20)]) {
        let (messages, taken) = Running::start(transport, bytes, "600").after(Signal::KILL);
        assert!(messages[..2].iter().all(|message| message.contains("lost rank 1")), "{messages:?}");
        assert!(messages[2].contains("rank 1 ended first, with signal: 9"), "{messages:?}");
        assert!(taken < Duration::from_secs(2), "{taken:?}");
    }
}

#[test]
fn a_frozen_worker_is_named_at_the_deadline() {
    std::thread::scope(|scope| {
        for transport in TRANSPORTS {
            scope.spawn(move || {
                let (messages, taken) = Running::start(transport, 2 << 20, "2").after(Signal::STOP);
                let names_it =
                    |message: &String| message.contains("timed out") && message.contains("No answer from rank 1:");
                assert!(messages[..2].iter().all(names_it), "{messages:?}");
                assert!(taken >= Duration::from_secs(1), "{taken:?}");
            });
        }
    });
}

#[test]
fn workers_die_with_their_launcher_and_show_nothing_to_others() {
    for transport in TRANSPORTS {
        let mut job = Running::start(transport, 2 << 20, "600");
        for worker in &job.workers {
            let read = |name: &str| std::fs::read_to_string(format!("/proc/{}/{name}", worker.as_raw_pid())).unwrap();
            let environment = read("environ");
            let secret = environment.split('\0').find_map(|entry| entry.strip_prefix("RINGSTEP_LAUNCH_SECRET="));
            assert!(!read("cmdline").contains(secret.unwrap()));
            let maps = read("maps");
            let shared = Vec::from_iter(maps.lines().filter(|line| line.contains(" rw-s ")));
            assert_eq!(shared.len(), usize::from(transport == "auto"));
            assert!(shared.iter().all(|line| line.ends_with("/memfd:ringstep (deleted)")), "{shared:?}");
        }
        // Frozen workers cannot leave by themselves, so the pipe ends only if they are killed.
        job.workers.iter().for_each(|&worker| kill_process(worker, Signal::STOP).unwrap());
        job.launcher.kill().unwrap();
        job.launcher.stderr.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    }
}
