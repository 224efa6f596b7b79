//! Every interleaving of the hand-off, under loom's model of memory.
#![cfg(loom)]

use loom::sync::Arc;
use loom::sync::atomic::AtomicUsize;
use loom::sync::atomic::Ordering::Relaxed;
use ringstep_threads::{Signal, Team};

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
