//! Every interleaving of the hand-off, under loom's model of memory.
#![cfg(loom)]

use loom::sync::Arc;
use loom::sync::atomic::AtomicUsize;
use loom::sync::atomic::Ordering::Relaxed;
use ringstep_threads::{Cancellation, Job, Sequence, Signal, Team};

fn check(model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(model);
}

#[test]
fn no_notification_is_lost() {
    check(|| {
        let shared = Arc::new((Signal::default(), AtomicUsize::new(0)));
        let waiters = [1, 2].map(|goal| {
            let shared = Arc::clone(&shared);
            loom::thread::spawn(move || shared.0.wait_until(|| shared.1.load(Relaxed) >= goal))
        });
        for count in [1, 2] {
            shared.1.store(count, Relaxed);
            shared.0.notify();
        }
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
    });
}

#[test]
fn each_orders_memory_in_both_directions() {
    check(|| {
        let mut team = Team::new(2);
        let (sent, returned) = (AtomicUsize::new(0), [0, 0].map(AtomicUsize::new));
        for round in 1..=2 {
            sent.store(round, Relaxed);
            team.each(2, &|member| returned[member].store(sent.load(Relaxed), Relaxed));
            assert_eq!(returned.each_ref().map(|value| value.load(Relaxed)), [round; 2]);
        }
    });
}

#[test]
fn share_runs_each_task_once_even_when_withdrawn() {
    check(|| {
        let mut team = Team::new(2);
        let runs = [0, 0].map(AtomicUsize::new);
        for round in 1..=2 {
            team.share(2, &|task, _| runs[task].store(runs[task].load(Relaxed) + 1, Relaxed));
            assert_eq!(runs.each_ref().map(|count| count.load(Relaxed)), [round; 2]);
        }
    });
}

#[derive(Clone, Debug, PartialEq)]
struct Failure(&'static str);

impl From<std::io::Error> for Failure {
    fn from(_: std::io::Error) -> Self {
        Self("no thread")
    }
}

/// A job that appends a digit to `log`, if it is allowed to run.
fn logging(log: &Arc<AtomicUsize>, digit: usize, outcome: Result<(), Failure>) -> Job<Failure> {
    let log = Arc::clone(log);
    Box::new(move |permission, report| {
        if permission.is_ok() {
            log.store(log.load(Relaxed) * 10 + digit, Relaxed);
            outcome.unwrap_or_else(report);
        }
    })
}

fn sleep_until_cancelled(cancellation: &Cancellation) {
    let signal = std::sync::Arc::new(Signal::default());
    let _watch = cancellation.watch(signal.clone());
    signal.wait_until(|| cancellation.is_cancelled());
}

#[test]
fn a_sequence_keeps_its_order_and_its_first_error_until_that_is_cleared() {
    check(|| {
        let (sequence, log) = (Sequence::default(), Arc::new(AtomicUsize::new(0)));
        sequence.submit(logging(&log, 1, Ok(()))).unwrap();
        sequence.submit(logging(&log, 2, Err(Failure("first")))).unwrap();
        // It is refused or skipped, depending on how far the thread has come.
        let _ = sequence.submit(logging(&log, 3, Err(Failure("second"))));
        assert_eq!(sequence.wait(), Err(Failure("first")));
        sequence.clear_error();
        sequence.submit(logging(&log, 4, Ok(()))).unwrap();
        assert_eq!((sequence.wait(), log.load(Relaxed)), (Ok(()), 124));
    });
}

#[test]
fn cancelling_a_sequence_wakes_its_job_and_leaves_it_usable() {
    check(|| {
        let (sequence, log) = (Sequence::default(), Arc::new(AtomicUsize::new(0)));
        let blocked = |permission: Result<&Cancellation, &Failure>, report: &dyn Fn(Failure)| {
            sleep_until_cancelled(permission.unwrap());
            report(Failure("cancelled"));
        };
        sequence.submit(Box::new(blocked)).unwrap();
        sequence.cancel();
        sequence.clear_error();
        sequence.submit(logging(&log, 1, Ok(()))).unwrap();
        assert_eq!((sequence.wait(), log.load(Relaxed)), (Ok(()), 1));
    });
}

#[test]
fn a_dropped_sequence_still_runs_its_jobs() {
    check(|| {
        let (sender, receiver) = loom::sync::mpsc::channel();
        Sequence::<Failure>::default().submit(Box::new(move |_, _| sender.send(7).unwrap())).unwrap();
        assert_eq!(receiver.recv(), Ok(7));
    });
}

#[test]
fn one_member_of_a_team_cancels_another_through_a_parent() {
    check(|| {
        let (mut team, parent) = (Team::new(2), Cancellation::default());
        let child = Cancellation::under([&parent]);
        team.each(2, &|member| if member == 0 { parent.cancel() } else { sleep_until_cancelled(&child) });
        assert!(child.is_cancelled());
    });
}
