//! Teams and signals on real threads.
#![cfg(not(loom))]

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use ringstep_threads::{FlushDenormals, Signal, Team};

#[test]
fn far_more_members_than_cores_can_wait_for_each_other() {
    let mut team = Team::new(64);
    let (signal, arrived) = (Signal::default(), AtomicUsize::new(0));
    for round in 1..=20 {
        team.each(64, &|_| {
            arrived.fetch_add(1, SeqCst);
            signal.notify();
            signal.wait_until(|| arrived.load(SeqCst) == 64 * round);
        });
    }
    assert_eq!(arrived.into_inner(), 64 * 20);
}

#[test]
fn share_runs_every_task_once_whether_threads_spin_or_sleep() {
    let mut team = Team::new(3);
    for tasks in 0..200 {
        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        team.share(tasks, &|task, member| {
            assert!(member < tasks.min(3));
            runs[task].fetch_add(1, SeqCst);
        });
        assert!(runs.into_iter().all(|count| count.into_inner() == 1));
        if tasks % 20 == 0 {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

#[test]
fn one_member_or_one_task_starts_no_thread() {
    for (size, tasks) in [(1, 9), (4, 1)] {
        let mut team = Team::new(size);
        team.share(tasks, &|_, member| assert_eq!(member, 0));
        team.each(1, &|member| assert_eq!(member, 0));
        assert_eq!(format!("{team:?}"), format!("Team {{ size: {size}, threads: 0 }}"));
    }
}

#[test]
fn a_panic_reaches_the_caller_after_the_others_finish() {
    let mut team = Team::new(3);
    for culprit in 0..3 {
        let (barrier, finished) = (Barrier::new(3), AtomicUsize::new(0));
        let job = |member| {
            barrier.wait();
            if member == culprit {
                std::panic::resume_unwind(Box::new(member));
            }
            thread::sleep(Duration::from_millis(2));
            finished.fetch_add(1, SeqCst);
        };
        let panic = catch_unwind(AssertUnwindSafe(|| team.each(3, &job))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&culprit));
        assert_eq!(finished.into_inner(), 2);
    }
}

#[test]
fn a_sleeper_wakes_when_notified() {
    let (signal, flag) = (Signal::default(), AtomicUsize::new(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(3));
            flag.store(1, SeqCst);
            signal.notify();
        });
        signal.wait_until(|| flag.load(SeqCst) == 1);
        assert_eq!(flag.load(SeqCst), 1);
    });
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn subnormals_are_flushed_in_jobs_and_under_the_guard_only() {
    let flushes = || black_box(black_box(f32::MIN_POSITIVE) / 4.0).to_bits() == 0;
    Team::new(2).each(2, &|_| assert!(flushes()));
    assert!(!flushes());
    let outer = FlushDenormals::new();
    drop(FlushDenormals::new());
    assert!(flushes());
    drop(outer);
    assert!(!flushes());
}
