//! Where the members of a collective find each other.
//!
//! A group is the first devices that name its key. They may have several instances in flight, in any order, so each
//! instance first gathers its members, and is then lent a set of ends that no other instance is using.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ringstep_collective::{Group, Patience};
use ringstep_ops::replicate::MAX_DEVICES;
use ringstep_tensor::{DeviceName, Error, Result, Shape, Tensor, bail, ensure, error};
use rustc_hash::FxHashMap;

use super::recent::Recent;
use crate::ContextOptions;
use crate::graph::Scope;
use crate::monitor::{Interruption, Monitor};

/// The most absent members that a message names.
const NAMED: usize = 8;

/// The collectives of one context.
pub(crate) struct Collectives {
    patience: Patience,
    state: Monitor<State>,
}

/// One member's wish to take part in an instance.
#[derive(Default)]
pub(super) struct Request {
    pub group_size: i64,
    pub group_key: i64,
    /// `None` for the ops of a communicator, which follow each other and may differ in shape.
    pub instance_key: Option<i64>,
    pub is_sender: bool,
    /// The rank that its communicator was given.
    pub rank: Option<usize>,
    /// The keys of the instances that must have begun first.
    pub after: Vec<i64>,
    pub timeout: Option<Duration>,
}

pub(super) struct Member {
    pub name: DeviceName,
    pub is_sender: bool,
    pub rank: Option<usize>,
    /// A large tensor that other tasks can read, and the text of all that members must agree on.
    pub offer: Option<(Tensor, String)>,
}

/// An instance that has all its members. Both lists are by default rank.
pub(super) struct Party {
    pub members: Vec<Member>,
    ends: Vec<Group>,
}

impl Party {
    /// The number of each member's task.
    pub fn tasks(&self) -> Vec<usize> {
        let tasks = self.members.chunk_by(|one, next| one.name.same_task(&next.name)).enumerate();
        tasks.flat_map(|(task, members)| std::iter::repeat_n(task, members.len())).collect()
    }
}

/// How messages name a member: briefly, if it is on the task of the meeting place.
fn label(scope: &Scope, member: &DeviceName) -> String {
    if member.same_task(scope.device.parsed_name()) { member.local() } else { member.to_string() }
}

#[derive(Default)]
struct State {
    groups: FxHashMap<i64, GroupState>,
    /// By group key and instance key.
    shapes: Recent<(i64, i64), Shape>,
    begun: Recent<i64, ()>,
}

#[derive(Default)]
struct GroupState {
    size: usize,
    devices: BTreeSet<DeviceName>,
    failure: Option<Error>,
    gathering: FxHashMap<Option<i64>, Gathering>,
    idle: Vec<Vec<Group>>,
}

#[derive(Default)]
struct Gathering {
    /// In the order of their names.
    members: Vec<Member>,
    party: Arc<OnceLock<Party>>,
}

impl Request {
    pub fn size(&self) -> Result<usize> {
        let size = self.group_size;
        ensure!((1..=MAX_DEVICES as i64).contains(&size), "the group size must be from 1 to {MAX_DEVICES}, not {size}");
        Ok(size as usize)
    }

    fn title(&self) -> String {
        let instance = self.instance_key.map_or("the communicator".into(), |key| format!("instance {key}"));
        format!("{instance} of group {}", self.group_key)
    }
}

impl Gathering {
    fn seat(&self, device: &DeviceName) -> Result<usize, usize> {
        self.members.binary_search_by(|member| member.name.cmp(device))
    }
}

impl GroupState {
    /// Whom an instance is waiting for: by name, as far as the group is known.
    fn absent(&self, scope: &Scope, instance_key: Option<i64>) -> String {
        let is_here = |device: &DeviceName| self.gathering.get(&instance_key).is_some_and(|it| it.seat(device).is_ok());
        let known: Vec<_> = self.devices.iter().filter(|device| !is_here(device)).collect();
        let mut names: Vec<_> = known.iter().take(NAMED).map(|device| label(scope, device)).collect();
        names.extend((known.len() > NAMED).then(|| format!("{} more", known.len() - NAMED)));
        let strangers = self.size - self.devices.len();
        names.extend((strangers > 0).then(|| format!("{strangers} of {} members that never joined", self.size)));
        names.join(", ")
    }
}

impl Collectives {
    pub fn new(options: &ContextOptions) -> Result<Self> {
        let Patience { warn_after, fail_after } = Patience::from_environment()?;
        let patience = Patience {
            warn_after: options.collective_notice.unwrap_or(warn_after),
            fail_after: options.collective_timeout.unwrap_or(fail_after),
        };
        Ok(Self { patience, state: Monitor::default() })
    }

    /// The ends of a new group of threads.
    pub(in crate::host) fn form(&self, names: &[String]) -> Result<Vec<Group>> {
        self.form_over(names, &vec![0; names.len()])
    }

    fn form_over(&self, names: &[String], tasks: &[usize]) -> Result<Vec<Group>> {
        let ends = Group::of_threads(names, tasks)?;
        ends.iter().for_each(|end| end.set_patience(self.patience));
        Ok(ends)
    }

    /// Waits for the other members, and runs `exchange` with them. Any failure but a cancellation is the group's.
    pub(super) fn meet<T>(
        &self,
        scope: &Scope,
        request: &Request,
        shape: &Shape,
        member: Member,
        exchange: impl FnOnce(&Party, &Group) -> Result<T>,
    ) -> Result<T> {
        let (size, device) = (request.size()?, &member.name.clone());
        ensure!(size == 1 || !scope.is_aliased, "a device counts once in a group, but the parallel device repeats one");
        let is_free = |state: &mut State| request.after.iter().all(|key| state.begun.get(key).is_some()).then_some(());
        if !request.after.is_empty() {
            self.wait(scope, request, device, is_free, |_| format!("the instances {:?} to begin", request.after))?;
        }

        let ticket = self.arrive(scope, request, shape, member).map_err(|error| self.fail(request, error))?;
        let has_met = |_: &mut State| ticket.get().map(drop);
        let absent = |state: &State| state.groups[&request.group_key].absent(scope, request.instance_key);
        let waited = self.wait(scope, request, device, has_met, absent);
        let mut state = self.state.lock();
        let group = state.groups.entry(request.group_key).or_default();
        // Whoever was counted in takes part, even if it has just given up.
        let Some(party) = ticket.get() else {
            if let Some(gathering) = group.gathering.get_mut(&request.instance_key) {
                gathering.members.retain(|member| member.name != *device);
            }
            group.gathering.retain(|_, gathering| !gathering.members.is_empty());
            return Err(waited.err().unwrap_or_else(|| error!(Internal, "{} has no members", request.title())));
        };
        let end = &party.ends[party.members.partition_point(|member| member.name < *device)];
        drop(state);

        let outcome = exchange(party, end).inspect_err(|error| end.abort(error));
        let outcome = outcome.map_err(|error| self.fail(request, error.context(request.title())));
        if let Some(party) = Arc::into_inner(ticket).and_then(OnceLock::into_inner) {
            self.state.lock().groups.entry(request.group_key).or_default().idle.push(party.ends);
        }
        outcome
    }

    /// Fails the group for good, and returns its first error.
    fn fail(&self, request: &Request, error: Error) -> Error {
        let mut state = self.state.lock();
        let first = state.groups.entry(request.group_key).or_default().failure.get_or_insert(error).clone();
        self.state.notify();
        first
    }

    /// Fails every group that has a member on `task`.
    pub fn fail_groups_on(&self, task: &DeviceName, error: &Error) {
        for group in self.state.lock().groups.values_mut() {
            if group.devices.iter().any(|device| device.same_task(task)) {
                group.failure.get_or_insert_with(|| error.clone());
            }
        }
        self.state.notify();
    }

    /// Counts a member in, and returns where the party will appear.
    fn arrive(&self, scope: &Scope, request: &Request, shape: &Shape, member: Member) -> Result<Arc<OnceLock<Party>>> {
        let (State { groups, shapes, begun }, size, key) =
            (&mut *self.state.lock(), request.size()?, request.group_key);
        let group = groups.entry(key).or_insert_with(|| GroupState { size, ..GroupState::default() });
        group.failure.clone().map_or(Ok(()), Err)?;
        if group.size != size {
            bail!(Internal, "group {key} has {} members, not {size}", group.size);
        }
        if !group.devices.contains(&member.name) {
            if group.devices.len() == size {
                bail!(
                    Internal,
                    "group {key} has its {size} members, so {} is one too many",
                    label(scope, &member.name)
                );
            }
            group.devices.insert(member.name.clone());
        }
        if let Some(instance) = request.instance_key {
            let earlier = shapes.get(&(key, instance)).unwrap_or(shape);
            ensure!(earlier == shape, "{} has the shape {earlier}, not {shape}", request.title());
            shapes.insert((key, instance), shape.clone());
        }
        let gathering = group.gathering.entry(request.instance_key).or_default();
        let Err(seat) = gathering.seat(&member.name) else {
            let device = label(scope, &member.name);
            bail!(InvalidArgument, "{device} joined {} twice, but a device counts once in a group", request.title());
        };
        gathering.members.insert(seat, member);
        let ticket = gathering.party.clone();
        if gathering.members.len() == size {
            let members = group.gathering.remove(&request.instance_key).unwrap_or_default().members;
            let party = Party { members, ends: Vec::new() };
            let names = || Vec::from_iter(group.devices.iter().map(|device| label(scope, device)));
            let ends = group.idle.pop().map_or_else(|| self.form_over(&names(), &party.tasks()), Ok)?;
            ticket.get_or_init(|| Party { ends, ..party });
            request.instance_key.into_iter().for_each(|instance| begun.insert(instance, ()));
            self.state.notify();
        }
        Ok(ticket)
    }

    /// Waits until `is_over` says so or the group fails, naming what is `awaited` when that takes long.
    fn wait(
        &self,
        scope: &Scope,
        request: &Request,
        device: &DeviceName,
        is_over: impl Fn(&mut State) -> Option<()>,
        awaited: impl Fn(&State) -> String,
    ) -> Result<()> {
        let (start, limit) = (Instant::now(), request.timeout.unwrap_or(self.patience.fail_after));
        let mut stage = self.patience.warn_after.min(limit);
        loop {
            let attempt = |state: &mut State| {
                is_over(state).map(Ok).or_else(|| state.groups.get(&request.group_key)?.failure.clone().map(Err))
            };
            let interruption = match self.state.wait(scope.cancellation, start.checked_add(stage), attempt) {
                Ok(outcome) => return outcome,
                Err(interruption) => interruption,
            };
            let what = format!("{} in {} on {}", awaited(&self.state.lock()), request.title(), label(scope, device));
            if interruption == Interruption::Cancelled {
                bail!(Cancelled, "it was cancelled while waiting for {what}");
            }
            if stage == limit {
                return Err(
                    self.fail(request, error!(DeadlineExceeded, "timed out after {limit:?} waiting for {what}"))
                );
            }
            _ = writeln!(std::io::stderr(), "warning: still waiting after {stage:?} for {what}");
            stage = limit;
        }
    }
}
