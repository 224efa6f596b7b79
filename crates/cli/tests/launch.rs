//! `launch` and `bench`, with real processes that are killed and frozen.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::time::Duration;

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
    results: mpsc::Receiver<()>,
    /// By rank.
    workers: Vec<Pid>,
}

impl Running {
    fn start(transport: &str, bytes: usize, silence_seconds: &str) -> Self {
        Self::with_options("", transport, bytes, silence_seconds)
    }

    fn with_options(options: &str, transport: &str, bytes: usize, silence_seconds: &str) -> Self {
        let line = format!("launch -n 3{options} -- bench all-reduce --transport {transport}");
        let mut command = ringstep(&(line + &format!(" --bytes {bytes}").repeat(20_000)));
        let mut launcher = command.env("RINGSTEP_SILENCE_SECONDS", silence_seconds).spawn().unwrap();
        let (sender, results) = mpsc::channel();
        let lines = BufReader::new(launcher.stdout.take().unwrap()).lines();
        std::thread::spawn(move || lines.for_each(|_| _ = sender.send(())));
        let mut job = Self { launcher, results, workers: Vec::new() };
        job.await_progress();
        job
    }

    /// Waits for a new result, and finds the workers.
    fn await_progress(&mut self) {
        self.results.try_iter().count();
        self.results.recv().expect("the job goes on");
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.launcher.id())).unwrap();
        self.workers = children.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect();
    }

    fn signal_all(&self, signal: Signal) {
        self.workers.iter().for_each(|&worker| kill_process(worker, signal).unwrap());
    }

    /// The launcher's message when rank 1 gets a signal.
    fn after(self, signal: Signal) -> String {
        kill_process(self.workers[1], signal).unwrap();
        self.failure()
    }

    fn failure(mut self) -> String {
        // The end of the pipe shows that no worker is left.
        let message = std::io::read_to_string(self.launcher.stderr.take().unwrap()).unwrap();
        assert_eq!(self.launcher.wait().unwrap().code(), Some(1));
        message
    }
}

/// Whether ranks 0 and 2 both report something that contains `part`.
fn both_survivors_say(message: &str, part: &str) -> bool {
    let reports = message.lines().filter_map(|line| line.split_once(": ")).filter(|(_, report)| report.contains(part));
    let witnesses = String::from_iter(reports.map(|(ranks, _)| ranks));
    witnesses.contains("rank 0") && witnesses.contains("rank 2")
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
        "launch -n 3 -- train model --data x.csv --label y --loss mse --output out --clipnorm 0",
        "bench all-reduce --transport pigeon",
    ] {
        let [_, stderr] = exits(2, &mut ringstep(line));
        assert_eq!(stderr.matches("error:").count(), 1, "{line}: {stderr}");
    }
}

#[test]
fn failures_come_through() {
    let [_, stderr] = exits(1, &mut ringstep("launch -n 3 --max-restarts 2 -- run no-such-model --input none.csv"));
    assert!(stderr.starts_with("error: ") && stderr.contains("no-such-model"), "{stderr}");
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    let mut nested = ringstep("launch -n 2 -- bench all-reduce");
    nested.envs([("RINGSTEP_RANK", "0"), ("RINGSTEP_SIZE", "2"), ("RINGSTEP_ADDRESS", "localhost")]);
    assert!(exits(1, &mut nested)[1].contains("without `launch`"));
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
        let message = Running::start(transport, bytes, "0").after(Signal::KILL);
        assert!(message.contains("rank 1 ended first, with signal: 9"), "{message}");
        assert!(both_survivors_say(&message, "lost rank 1"), "{message}");
    }
}

#[test]
fn a_frozen_worker_is_named_but_a_suspended_job_goes_on() {
    std::thread::scope(|scope| {
        for transport in TRANSPORTS {
            scope.spawn(move || {
                let mut job = Running::start(transport, 4 << 10, "2");
                job.signal_all(Signal::STOP);
                std::thread::sleep(Duration::from_secs(3));
                job.signal_all(Signal::CONT);
                std::thread::sleep(Duration::from_millis(500));
                job.await_progress();
                let message = job.after(Signal::STOP);
                assert!(both_survivors_say(&message, "lost rank 1: no heartbeat for 2s"), "{message}");
            });
        }
    });
}

#[test]
fn a_job_is_restarted_as_often_as_allowed() {
    let mut job = Running::with_options(" --max-restarts 2", "auto", 8, "0");
    for _ in 0..2 {
        let before = job.workers.clone();
        kill_process(before[2], Signal::KILL).unwrap();
        while job.workers.len() < 3 || job.workers.iter().any(|worker| before.contains(worker)) {
            job.await_progress();
        }
        job.await_progress();
    }
    let message = job.after(Signal::KILL);
    assert!(message.contains("restart 1 of 2") && message.contains("restart 2 of 2"), "{message}");
    assert_eq!(message.matches("error: the job failed").count(), 1, "{message}");
}

#[test]
fn a_request_to_stop_reaches_the_workers_and_restarts_nothing() {
    let job = Running::with_options(" --max-restarts 2", "auto", 8, "0");
    kill_process(Pid::from_child(&job.launcher), Signal::TERM).unwrap();
    let message = job.failure();
    assert!(message.contains("signal: 15") && !message.contains("restart"), "{message}");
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
        job.signal_all(Signal::STOP);
        job.launcher.kill().unwrap();
        job.launcher.stderr.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    }
}
