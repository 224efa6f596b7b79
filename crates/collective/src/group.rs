//! The collectives, as one member calls them.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use ringstep_tensor::{Error, Result, ensure};
use ringstep_threads::usable_cores;

use crate::alarm::Alarm;
use crate::fold::Reducer;
use crate::heartbeat::Watched;
use crate::host::{Board, Place};
use crate::launch::Ticket;
use crate::line::Line;
use crate::linked::Links;
use crate::roster::Roster;
use crate::route::Route;
use crate::schedule::{self, Ring};
use crate::signature::{Op, Signature};
use crate::tiers::Tiers;
use crate::wait::{Attempt, Patience, Timer};
use crate::{Call, Reduction, Transport, Wiring};

/// One member's end of a group.
///
/// All members must issue the same collectives in the same order, and each runs one at a time. Any error but a
/// cancellation fails the group for good, on every member, and leaves the output undefined. So does waiting for a
/// member whose end was dropped.
pub struct Group {
    roster: Arc<Roster>,
    alarm: Arc<Watched>,
    rank: usize,
    cores: f64,
    state: Mutex<State>,
}

struct State {
    reach: Reach,
    /// The last reduction's, which the next one most likely shares.
    ring: Ring,
    patience: Patience,
}

/// How a member reaches the others.
pub(crate) enum Reach {
    Memory(Place),
    Links(Box<Links>),
    Tiers(Box<Tiers>),
}

impl Group {
    /// The members of a group within this process. `names` are for messages. `tasks[i]` is the task of member i, which
    /// shapes the subdivisions' permutations; each task's members must be adjacent.
    pub fn of_threads(names: &[String], tasks: &[usize]) -> Result<Vec<Self>> {
        let roster = Roster::new(names, tasks)?;
        let (board, cores) = (Arc::new(Board::for_threads(names.len())?), usable_cores());
        let place = |rank| (rank, Reach::Memory(Place::new(board.clone(), rank, names.len() > cores)));
        let members = (0..names.len()).map(place).collect();
        Self::assemble(roster, Alarm::new(Vec::new(), Some(board)), cores as f64, members)
    }

    /// This process's member of a new group of all processes in its job, or `None` if no job started it. It waits for
    /// the others to make the same call. [`Ticket::join`] gives a process several members.
    pub fn of_launch(transport: Transport) -> Result<Option<Self>> {
        Ticket::of_this_process()?.map_or(Ok(None), |ticket| Ok(ticket.join(transport, 1)?.pop()))
    }

    /// This process's members of a group in which every two members have a link.
    pub fn of_links(names: &[String], tasks: &[usize], wiring: Wiring) -> Result<Vec<Self>> {
        let (roster, Wiring { first, links, alarms }) = (Roster::new(names, tasks)?, wiring);
        let is_complete = first + links.len() <= names.len() && links.iter().all(|own| own.len() + 1 == names.len());
        ensure!(is_complete, "each of {} members needs a link to every other", names.len());
        let reach = |(rank, links)| {
            let peers = (0..tasks.len()).filter(|&peer| peer != rank);
            (rank, Reach::Links(Box::new(Links::new(rank, tasks, peers.zip(links)))))
        };
        let line = |(task, link)| {
            let members = Vec::from_iter((0..tasks.len()).filter(|&member| tasks[member] == task));
            Line::new(task, roster.list(&members), link)
        };
        let alarm = Alarm::new(alarms.into_iter().map(line).collect(), None);
        Self::assemble(roster, alarm, usable_cores() as f64, (first..).zip(links).map(reach).collect())
    }

    pub(crate) fn assemble(
        roster: Roster,
        alarm: Alarm,
        cores: f64,
        members: Vec<(usize, Reach)>,
    ) -> Result<Vec<Self>> {
        let (roster, patience) = (Arc::new(roster), Patience::from_environment()?);
        let alarm = Arc::new(Watched::start(alarm)?);
        let member = |(rank, reach)| {
            let state = Mutex::new(State { reach, ring: Ring::new(&roster.tasks, &[0]), patience });
            Self { roster: roster.clone(), alarm: alarm.clone(), rank, cores, state }
        };
        Ok(members.into_iter().map(member).collect())
    }

    pub(crate) fn alarm(&self) -> &Arc<Alarm> {
        &self.alarm
    }

    /// This process's share of the cores that it may use, which other processes of its job may have too.
    pub fn cores(&self) -> f64 {
        self.cores
    }

    /// This member's index.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.roster.size()
    }

    /// Sets how long this member's later calls wait when they have no timeout.
    pub fn set_patience(&self, patience: Patience) {
        self.state.lock().patience = patience;
    }

    /// Fails the pending and all later collectives of every member with `error`, unless the group has failed already.
    pub fn abort(&self, error: &Error) {
        self.alarm.raise(error.clone());
    }

    /// Replaces `data` with the reduction of all members' `data`. Every member gets the same bits.
    pub fn all_reduce(&self, data: &mut [u8], call: &Call, reduction: &Reduction) -> Result<()> {
        self.reduce(Op::AllReduce, data.len(), call, reduction, |reach, reducer, attempt| match reach {
            Reach::Memory(place) => place.all_reduce(data, reducer, attempt),
            Reach::Links(links) => links.all_reduce(data, reducer, attempt),
            Reach::Tiers(tiers) => tiers.all_reduce(data, reducer, attempt),
        })
    }

    /// Gives member i the i-th part, along the first axis, of what [`all_reduce`](Self::all_reduce) would give.
    pub fn reduce_scatter(&self, input: &[u8], output: &mut [u8], call: &Call, reduction: &Reduction) -> Result<()> {
        self.or_abort(self.check_splits(call).and_then(|()| check_output(output, input.len() / self.size())))?;
        self.reduce(Op::ReduceScatter, input.len(), call, reduction, |reach, reducer, attempt| match reach {
            Reach::Memory(place) => place.reduce_scatter(input, output, reducer, attempt),
            Reach::Links(links) => links.reduce_scatter(input, output, reducer, attempt),
            Reach::Tiers(tiers) => tiers.reduce_scatter(input, output, reducer, attempt),
        })
    }

    /// Fills `output` with all members' inputs, in the order of their ranks.
    pub fn all_gather(&self, input: &[u8], output: &mut [u8], call: &Call) -> Result<()> {
        self.or_abort(call.check_input(input.len()).and_then(|()| check_output(output, input.len() * self.size())))?;
        self.route(Signature::new(Op::AllGather, call, None, []), Route::Gather, input.len(), input, output, call)
    }

    /// Splits each input along the first axis. Part j of member i's input becomes part i of member j's output.
    pub fn all_to_all(&self, input: &[u8], output: &mut [u8], call: &Call) -> Result<()> {
        let checked = call.check_input(input.len()).and_then(|()| self.check_splits(call));
        self.or_abort(checked.and_then(|()| check_output(output, input.len())))?;
        let signature = Signature::new(Op::AllToAll, call, None, []);
        self.route(signature, Route::AllToAll, input.len() / self.size(), input, output, call)
    }

    /// Replaces `data` with that of member `root`.
    pub fn broadcast(&self, data: &mut [u8], root: usize, call: &Call) -> Result<()> {
        self.or_abort(call.check_input(data.len()))?;
        let (block, signature) = (data.len(), Signature::new(Op::Broadcast, call, None, [root as u64]));
        let (input, output) = data.split_at_mut(if self.rank == root { block } else { 0 });
        self.route(signature, Route::Broadcast { root }, block, input, output, call)
    }

    /// For each pair of a source and a target, copies the source's input to the target's output. A member that is no
    /// pair's target gets zeros.
    pub fn permute(&self, input: &[u8], output: &mut [u8], pairs: &[(usize, usize)], call: &Call) -> Result<()> {
        self.or_abort(call.check_input(input.len()).and_then(|()| check_output(output, input.len())))?;
        if pairs.iter().all(|&(_, target)| target != self.rank) {
            output.fill(0);
        }
        let details = pairs.iter().flat_map(|&(source, target)| [source as u64, target as u64]);
        let signature = Signature::new(Op::Permute, call, None, details);
        self.route(signature, Route::Permute { pairs }, input.len(), input, output, call)
    }

    /// Returns once every member has called it. The call's dtype and shape are ignored.
    pub fn barrier(&self, call: &Call) -> Result<()> {
        let call = Call { dtype: ringstep_tensor::DType::U8, shape: &[], ..*call };
        self.route(Signature::new(Op::Barrier, &call, None, []), Route::Gather, 0, &[], &mut [], &call)
    }

    #[inline]
    fn reduce(
        &self,
        op: Op,
        bytes: usize,
        call: &Call,
        reduction: &Reduction,
        run: impl FnOnce(&mut Reach, &Reducer, &mut Attempt) -> Result<()>,
    ) -> Result<()> {
        self.or_abort(call.check_input(bytes))?;
        let offsets = self.or_abort(schedule::offsets(&reduction.subdivisions, &self.roster.tasks, bytes))?;
        let signature = Signature::new(op, call, Some(reduction), offsets.iter().map(|&offset| offset as u64));
        self.attempt(signature, call, |state, attempt| {
            if !state.ring.offsets().iter().eq(&offsets) {
                state.ring = Ring::new(&self.roster.tasks, &offsets);
            }
            run(&mut state.reach, &Reducer::new(&state.ring, call.dtype, bytes, reduction)?, attempt)
        })
    }

    fn route(
        &self,
        signature: Signature,
        route: Route,
        block: usize,
        input: &[u8],
        output: &mut [u8],
        call: &Call,
    ) -> Result<()> {
        self.or_abort(route.check(self.size()))?;
        self.attempt(signature, call, |state, attempt| match &mut state.reach {
            Reach::Memory(place) => place.route(route, block, input, output, attempt),
            Reach::Links(links) => links.route(route, block, input, output, attempt),
            Reach::Tiers(tiers) => tiers.route(route, block, input, output, attempt),
        })
    }

    #[inline]
    fn attempt(
        &self,
        signature: Signature,
        call: &Call,
        run: impl FnOnce(&mut State, &mut Attempt) -> Result<()>,
    ) -> Result<()> {
        let state = &mut *self.state.lock();
        self.alarm.check()?;
        let (roster, alarm, patience, rank) = (&*self.roster, &**self.alarm(), state.patience, self.rank);
        let mut attempt =
            Attempt { roster, alarm, patience, rank, call, signature, timer: Timer::default(), withdrawn: false };
        if call.is_cancelled() {
            return Err(attempt.cancelled());
        }
        let outcome = run(state, &mut attempt);
        if attempt.withdrawn { outcome } else { self.or_abort(outcome) }
    }

    /// The others would wait in vain for a member that fails alone.
    #[inline]
    fn or_abort<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.alarm.raise(error))
    }

    fn check_splits(&self, call: &Call) -> Result<()> {
        let (shape, size) = (call.shape, self.size());
        let splits = shape.first().is_some_and(|rows| rows % size == 0);
        ensure!(splits, "the first axis of the shape {shape:?} cannot be split between {size} members");
        Ok(())
    }
}

fn check_output(output: &[u8], expected: usize) -> Result<()> {
    ensure!(output.len() == expected, "the output has {} bytes, but needs {expected}", output.len());
    Ok(())
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.rank).field("members", &self.roster.names).finish()
    }
}
