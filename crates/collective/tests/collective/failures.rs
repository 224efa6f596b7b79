//! Errors reach every member, and nobody hangs.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use bytemuck::cast_slice_mut;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ringstep_collective::{Call, Finish, Group, Link, Merge, Patience, Reduction, Subdivisions, Transport, Wiring};
use ringstep_tensor::{Code, DType, Error, Result};
use ringstep_threads::Cancellation;

use crate::{groups, groups_and_tiers, join, join_on_hosts, layout, names, on_each};

const SMALL: usize = 2;
const LARGE: usize = 300_000;
const BARRIER: Call = Call::new(DType::U8, &[]);

/// Sums `len` ones, and checks the result if there is one.
fn sum(member: &Group, len: usize, call: Call, reduction: &Reduction) -> Result<()> {
    let mut data = vec![1_i32; len];
    member.all_reduce(cast_slice_mut(&mut data), &Call { dtype: DType::I32, shape: &[len], ..call }, reduction)?;
    assert!(data == vec![member.size() as i32; len]);
    Ok(())
}

#[track_caller]
fn assert_fails(outcome: Result<()>, code: Code, parts: &[&str]) {
    let error = outcome.unwrap_err();
    assert!(error.code() == code && parts.iter().all(|part| error.message().contains(part)), "{error:?}");
}

/// What a link does in place of a send.
#[derive(Clone, Copy)]
enum Fault {
    Fail,
    Swallow,
}

/// A link that counts the group's sends, and goes wrong from one of them on.
struct Faulty {
    socket: UnixStream,
    sends: Arc<AtomicUsize>,
    fault: (usize, Fault),
    is_broken: bool,
}

impl AsFd for Faulty {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Link for Faulty {
    fn send(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        self.is_broken |= self.sends.fetch_add(1, Ordering::Relaxed) == self.fault.0;
        match (self.is_broken, self.fault.1) {
            (false, _) => self.socket.send(parts),
            (true, Fault::Fail) => Err(io::Error::other("injected failure")),
            (true, Fault::Swallow) => Ok(parts.iter().map(|part| part.len()).sum()),
        }
    }

    fn receive(&mut self, parts: &mut [IoSliceMut]) -> io::Result<usize> {
        self.socket.receive(parts)
    }
}

/// A group over faulty links, and its count of sends.
fn faulty_group(tasks: &[usize], fault: (usize, Fault)) -> (Vec<Group>, Arc<AtomicUsize>) {
    let (sends, mut links) = (Arc::<AtomicUsize>::default(), Vec::from_iter(tasks.iter().map(|_| Vec::new())));
    for (later, earlier) in (0..tasks.len()).flat_map(|later| (0..later).map(move |earlier| (later, earlier))) {
        let ends: [UnixStream; 2] = UnixStream::pair().unwrap().into();
        for (member, socket) in [later, earlier].into_iter().zip(ends) {
            links[member]
                .push(Box::new(Faulty { socket, sends: sends.clone(), fault, is_broken: false }) as Box<dyn Link>);
        }
    }
    (Group::of_links(&names(tasks.len()), tasks, Wiring { first: 0, links, alarms: Vec::new() }).unwrap(), sends)
}

fn subdivided(offsets: &[i64]) -> Reduction {
    Reduction { subdivisions: Subdivisions::Offsets(offsets.to_vec()), ..Reduction::SUM }
}

/// A member that needed nothing after the failure has a right result, and gets the error from a later call.
fn check_failure_at(tasks: &[usize], offsets: &[i64], len: usize, send: usize) {
    let (members, _) = faulty_group(tasks, (send, Fault::Fail));
    let errors = on_each(&members, |member| {
        sum(member, len, BARRIER, &subdivided(offsets))
            .and_then(|()| (0..100).try_for_each(|_| member.barrier(&BARRIER)))
            .unwrap_err()
    });
    assert!(
        errors.iter().all(|error| *error == errors[0] && error.message().contains("injected failure")),
        "{errors:?}"
    );
}

#[test]
fn a_failure_at_each_transfer_in_turn() {
    for (tasks, offsets, len) in
        [(layout(3, 1), &[0][..], SMALL), (layout(3, 1), &[0], 60_000), (layout(2, 2), &[0, -1], 60_000)]
    {
        let (members, sends) = faulty_group(&tasks, (usize::MAX, Fault::Fail));
        on_each(&members, |member| sum(member, len, BARRIER, &subdivided(offsets)).unwrap());

        let (size, sends) = (tasks.len(), sends.load(Ordering::Relaxed));
        if len == SMALL {
            assert_eq!(sends, 2 * (size - 1), "one round trip for each member but the hub");
        } else {
            assert!(sends >= 2 * (size - 1) * size * offsets.len(), "every hop of every field");
        }
        (0..sends).for_each(|send| check_failure_at(&tasks, offsets, len, send));
    }
}

#[test]
fn tensorflows_own_failure_cases() {
    for (offsets, send) in [(&[0][..], 1), (&[0], 7), (&[0, 4], 11)] {
        check_failure_at(&layout(2, 8), offsets, 9408, send);
    }
}

#[test]
fn a_timeout_on_the_ring_names_the_unfinished_fields() {
    // The first two sends are the whole first pass.
    let (members, _) = faulty_group(&layout(2, 1), (2, Fault::Swallow));
    let call = Call { timeout: Some(Duration::from_millis(200)), ..BARRIER };
    on_each(&members, |member| {
        let outcome = sum(member, 60_000, call, &Reduction::SUM).and_then(|()| member.barrier(&BARRIER));
        assert_fails(outcome, Code::DeadlineExceeded, &["Unfinished: field ", ": pass 1, RECV from rank "]);
    });
}

#[test]
fn a_timeout_names_the_absent_member_and_fails_the_group() {
    for len in [SMALL, LARGE] {
        for members in groups(&layout(3, 1)) {
            let call = Call { timeout: Some(Duration::from_millis(200)), ..BARRIER };
            members[2].set_patience(Patience { warn_after: Duration::MAX, fail_after: Duration::from_millis(200) });
            let outcomes =
                on_each(&[(0, call), (2, BARRIER)], |&(rank, call)| sum(&members[rank], len, call, &Reduction::SUM));
            for outcome in outcomes.into_iter().chain([members[1].barrier(&BARRIER), members[0].barrier(&BARRIER)]) {
                assert_fails(
                    outcome,
                    Code::DeadlineExceeded,
                    &["200ms waiting for rank 1 in all-reduce", "pass 0, RECV"],
                );
            }
        }
    }
}

#[test]
fn members_that_disagree_all_get_an_error() {
    type Deviation = fn(&Group, &mut [u8], Call) -> Result<()>;
    let cases: [(&str, Deviation); 8] = [
        ("the shape", |member, _, call| sum(member, 0, call, &Reduction::SUM)),
        ("the shape", |member, data, call| {
            member.all_reduce(data, &Call { shape: &[2, data.len() / 8], ..call }, &Reduction::SUM)
        }),
        ("the dtype", |member, data, call| {
            member.all_reduce(data, &Call { dtype: DType::F32, ..call }, &Reduction::SUM)
        }),
        ("the merge op", |member, data, call| member.all_reduce(data, &call, &Reduction::new(Merge::Max, Finish::Id))),
        ("the final op", |member, data, call| member.all_reduce(data, &call, &Reduction::MEAN)),
        ("the subdivisions", |member, data, call| member.all_reduce(data, &call, &subdivided(&[0, 1]))),
        ("the kind of collective", |member, data, call| member.broadcast(data, 1, &call)),
        ("which collective is next", |member, data, call| {
            member.all_reduce(data, &Call { key: 7, ..call }, &Reduction::SUM)
        }),
    ];
    on_each(&cases, |(subject, deviate)| {
        for len in [SMALL, LARGE] {
            on_each(&groups_and_tiers(&layout(3, 1)), |members| {
                on_each(members, |member| {
                    let outcome = match member.rank() {
                        1 => deviate(member, &mut vec![0; 4 * len], Call::new(DType::I32, &[len])),
                        _ => sum(member, len, BARRIER, &Reduction::SUM),
                    };
                    assert_fails(outcome, Code::InvalidArgument, &[&format!("disagree on {subject}:"), "rank 1"]);
                })
            });
        }
    });
}

#[test]
fn one_members_bad_arguments_reach_the_others() {
    type Mistake = fn(&Group) -> Result<()>;
    let cases: [(&str, Mistake); 6] = [
        ("has 3 bytes", |member| member.all_reduce(&mut [0; 3], &Call::new(DType::F32, &[]), &Reduction::SUM)),
        ("can be reduced", |member| member.all_reduce(&mut [0], &Call::new(DType::Bool, &[]), &Reduction::SUM)),
        ("needs 2", |member| member.all_gather(&[0], &mut [0], &BARRIER)),
        ("cannot be split", |member| member.all_to_all(&[0; 3], &mut [0; 3], &Call::new(DType::U8, &[3]))),
        ("no member 2", |member| member.broadcast(&mut [0], 2, &BARRIER)),
        ("two sources", |member| member.permute(&[0], &mut [0], &[(0, 1), (1, 1)], &BARRIER)),
    ];
    for (part, mistake) in cases {
        for members in groups(&layout(2, 1)) {
            assert_fails(mistake(&members[0]), Code::InvalidArgument, &[part]);
            assert_fails(members[1].barrier(&BARRIER), Code::InvalidArgument, &[part]);
        }
    }
}

#[test]
fn an_abort_at_a_random_moment_reaches_every_member() {
    let (random, error) = (&mut ChaCha8Rng::seed_from_u64(3), Error::new(Code::DataLoss, "the disk is on fire"));
    for trial in 0..12 {
        for members in groups_and_tiers(&[0, 0, 1, 2]) {
            let (delay, culprit) = (Duration::from_micros(random.random_range(0..4000)), random.random_range(0..4));
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(delay);
                    members[culprit].abort(&error);
                });
                on_each(&members, |member| {
                    let mut outcomes = (0..).map(|_| sum(member, [SMALL, LARGE][trial % 2], BARRIER, &Reduction::SUM));
                    assert_eq!(outcomes.find_map(Result::err).as_ref(), Some(&error));
                    assert_eq!(member.barrier(&BARRIER).as_ref(), Err(&error));
                });
            });
        }
    }
}

#[test]
fn a_member_that_leaves_is_named() {
    for mut members in groups_and_tiers(&layout(3, 1)) {
        members.remove(1);
        on_each(&members, |member| assert_fails(member.barrier(&BARRIER), Code::Unavailable, &["lost rank 1"]));
    }
}

#[test]
fn among_many_hosts_all_learn_who_has_left_is_absent_or_disagrees() {
    type Deviation = fn(Group) -> Option<Group>;
    let cases: [(&str, Deviation); 3] = [
        ("lost rank 13", |_| None),
        ("rank 13", Some),
        ("disagree on the shape", |member| sum(&member, 3, BARRIER, &Reduction::SUM).err().map(|_| member)),
    ];
    for (part, deviate) in cases {
        let mut members = join_on_hosts(&layout(30, 1), Transport::Auto, Some(24));
        let (culprit, call) = (members.remove(13), Call { timeout: Some(Duration::from_secs(2)), ..BARRIER });
        thread::scope(|scope| {
            let kept = scope.spawn(|| deviate(culprit));
            for error in on_each(&members, |member| sum(member, SMALL, call, &Reduction::SUM).unwrap_err()) {
                assert!(error.message().contains(part), "{error}");
            }
            kept.join().unwrap();
        });
    }
}

#[test]
fn an_ended_process_is_named_while_another_is_late() {
    for transport in [Transport::Auto, Transport::Tcp] {
        let mut members = join(&layout(3, 1), transport);
        members.remove(1);
        assert_fails(members[1].barrier(&BARRIER), Code::Unavailable, &["lost rank 1"]);
    }
}

#[test]
fn a_cancelled_step_leaves_the_group_usable() {
    for members in &groups(&layout(3, 1))[..2] {
        for len in [SMALL, LARGE] {
            // Rank 2 never reaches the cancelled collective, and is in the next one before the others have left it.
            let cancellation = Cancellation::default();
            on_each(members, |member| {
                if member.rank() == 2 {
                    thread::sleep(Duration::from_millis(30));
                    cancellation.cancel();
                } else {
                    let call = Call { key: 1, cancellation: Some(&cancellation), ..BARRIER };
                    assert_fails(sum(member, len, call, &Reduction::SUM), Code::Cancelled, &[]);
                }
                sum(member, len, Call { key: 2, ..BARRIER }, &Reduction::SUM).unwrap();
            });
        }
    }
}

#[test]
fn a_collective_that_races_with_its_cancellation_runs_on_all_or_on_none() {
    let random = &mut ChaCha8Rng::seed_from_u64(4);
    for members in &groups(&layout(3, 1))[..2] {
        for key in 0..100 {
            let cancellations = [(); 3].map(|()| Cancellation::default());
            let delays = [(); 4].map(|()| Duration::from_micros(random.random_range(0..900)));
            let outcomes = on_each(&[0, 1, 2, 3], |&index| {
                thread::sleep(delays[index]);
                let Some(member) = members.get(index) else {
                    cancellations.iter().for_each(Cancellation::cancel);
                    return true;
                };
                let call = Call { key, cancellation: Some(&cancellations[index]), ..BARRIER };
                sum(member, 5000, call, &Reduction::SUM)
                    .inspect_err(|error| assert_eq!(error.code(), Code::Cancelled))
                    .is_ok()
            });
            assert!(outcomes[1..3].iter().all(|&ran| ran == outcomes[0]));
        }
    }
}

#[test]
fn over_links_a_cancellation_after_the_start_fails_the_group() {
    let (members, cancellation) = (join(&layout(2, 1), Transport::Tcp), Cancellation::default());
    let call = Call { cancellation: Some(&cancellation), ..BARRIER };
    thread::scope(|scope| {
        let waiting = scope.spawn(|| members[0].barrier(&call));
        thread::sleep(Duration::from_millis(200));
        cancellation.cancel();
        assert_fails(waiting.join().unwrap(), Code::Cancelled, &[]);
    });
    assert_fails(
        members[1].barrier(&BARRIER).and_then(|()| members[1].barrier(&BARRIER)),
        Code::Cancelled,
        &["rank 0"],
    );
}
