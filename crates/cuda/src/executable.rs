//! A graph that is ready to run on a GPU, and where a run's tensors go.
//!
//! A run's arena begins with the *mailbox*: its small parameters, its status and its small outputs. One copy each way
//! keeps that equal to a pinned twin on the host. Larger tensors stay on the card, in blocks of their own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use ringstep_collective::Group;
use ringstep_ir::{Graph, Type};
use ringstep_tensor::{DeviceMemory, Result, Tensor, bail};
use rustc_hash::FxHashMap;

use crate::Gpu;
use crate::code::lanes::STATUS_BYTES;
use crate::driver::blas::{Blas, PreparedProduct};
use crate::driver::dnn::{Dnn, PreparedConvolution};
use crate::driver::memory::{Block, Pinned};
use crate::driver::stream::Kernel;
use crate::gpu::Session;
use crate::plan::{Call, Plan};
use crate::run::{Addresses, Recordings, Run};
use crate::view::ALIGNMENT;

/// Up to this size, a tensor costs less in the mailbox than with a copy of its own.
const MAILED_BYTES: usize = 64 << 10;
/// Up to this many launches take no longer than a graph and a copy of the inputs.
const FEW_LAUNCHES: usize = 4;

pub(crate) enum Prepared {
    Product(PreparedProduct),
    Convolution(PreparedConvolution),
}

/// One graph, compiled for one logical GPU.
pub struct Executable {
    pub(crate) recordings: Mutex<Recordings>,
    pub(crate) replays: AtomicUsize,
    pub(crate) gpu: Gpu,
    pub(crate) plan: Plan,
    pub(crate) kernels: Vec<Arc<Kernel>>,
    pub(crate) calls: Vec<Prepared>,
    constants: Block,
    params: Vec<Type>,
    /// For each parameter, whether it is read where it lies if that is on the card.
    is_read_in_place: Vec<bool>,
    /// Each output's type, and the parameter that it overwrites.
    outputs: Vec<(Type, Option<usize>)>,
}

/// Where a parameter or an output is during a run.
enum Location {
    Nowhere,
    /// At this address, in a block of its own.
    Resident(u64),
    /// This far into the arena, within the mailbox or beyond it.
    Mailed(usize),
    Copied(usize),
}

/// Hands out the arena from its start.
#[derive(Default)]
struct Cursor(usize);

impl Cursor {
    fn take(&mut self, bytes: usize) -> usize {
        let start = self.0;
        self.0 += bytes.next_multiple_of(ALIGNMENT);
        start
    }
}

impl Session {
    /// Gives a call's workspace with it.
    fn prepare(&mut self, gpu: &Gpu, call: &Call) -> Result<Option<(usize, Prepared)>> {
        let libraries = &mut self.libraries;
        Ok(match call {
            Call::Product(product) => {
                let blas = libraries.blas.take().map_or_else(|| Blas::new(gpu.card()), Ok)?;
                libraries.blas.insert(blas).prepare(product)?.map(|it| (it.workspace, Prepared::Product(it)))
            }
            Call::Convolution(convolution) => {
                let dnn = libraries.dnn.take().map_or_else(|| Dnn::new(gpu.card(), &self.stream), Ok)?;
                libraries.dnn.insert(dnn).prepare(convolution)?.map(|it| (it.workspace, Prepared::Convolution(it)))
            }
        })
    }

    /// The address of an arena of at least this size, which has a twin of its first `mailed` bytes.
    fn reserve(&mut self, gpu: &Gpu, bytes: usize, mailed: usize) -> Result<u64> {
        self.mailbox.take_if(|mailbox| mailbox.bytes().len() < mailed);
        if self.mailbox.is_none() {
            self.mailbox = Some(Pinned::new(gpu.card(), mailed.next_power_of_two())?);
        }
        let arena = self.arena.take().filter(|arena| arena.size() >= bytes);
        Ok(self.arena.insert(arena.map_or_else(|| gpu.card().allocate(bytes), Ok)?).address)
    }
}

impl Executable {
    /// Compiles a whole graph, or one process's partition of it. `variables` marks the parameters that stay in one
    /// place from run to run, as those that are overwritten do.
    pub fn compile(graph: &Graph, variables: &[bool], gpu: &Gpu) -> Result<Self> {
        let (mut calls, mut answers) = (Vec::new(), FxHashMap::default());
        let plan = Plan::new(graph, gpu.precision(), &mut |call| {
            if !answers.contains_key(call) {
                let (workspace, prepared) = gpu.with_session(|session| session.prepare(gpu, call))?.unzip();
                answers.insert(call.clone(), workspace.map(|workspace| (calls.len(), workspace)));
                calls.extend(prepared);
            }
            Ok(answers[call])
        })?;
        let (kernels, constants) = (gpu.kernels(&plan.sources)?, gpu.card().allocate(plan.constant_bytes)?);
        gpu.card().with_courier(|stream| {
            let mut upload =
                |(offset, tensor): &(usize, Tensor)| stream.upload(tensor.bytes(), constants.address + *offset as u64);
            plan.constants.iter().try_for_each(&mut upload)
        })?;
        // An input at a new address would need a new graph, which a copy spares.
        let is_short =
            plan.tasks.iter().map(|task| task.launches().unwrap_or(1)).fold(0, usize::saturating_add) <= FEW_LAUNCHES;
        let mut is_read_in_place = Vec::from_iter(variables.iter().map(|&is_variable| is_variable || is_short));
        graph.outputs.iter().filter_map(|output| output.overwrites).for_each(|param| is_read_in_place[param] = true);
        let outputs = graph.outputs.iter().map(|output| (output.ty.clone(), output.overwrites)).collect();
        let ((recordings, replays), params) = (Default::default(), graph.params.clone());
        Ok(Self {
            recordings,
            replays,
            gpu: gpu.clone(),
            plan,
            kernels,
            calls,
            constants,
            params,
            is_read_in_place,
            outputs,
        })
    }

    /// The GPU that it runs on.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// The card, and a line for each task that begins with where it runs.
    pub fn describe(&self) -> String {
        let (card, replays) = (self.gpu.card(), self.replays.load(Relaxed));
        format!(
            "card {} ({}, {}): graph_replays={replays}\n{}",
            card.ordinal,
            card.name,
            card.architecture,
            self.plan.describe()
        )
    }

    /// How many tasks a run has, counting a loop as one.
    pub fn tasks(&self) -> usize {
        self.plan.tasks.len()
    }

    /// The memory for intermediates.
    pub fn arena_bytes(&self) -> usize {
        self.plan.arena_bytes + self.plan.scratch_bytes
    }

    /// Runs the graph, and waits for it. What it overwrites moves to the card, and changes only if it succeeds.
    ///
    /// `outputs` gets one entry for each output: `None` for one that overwrites a parameter.
    pub fn run(
        &self,
        params: &mut [Tensor],
        outputs: &mut Vec<Option<Tensor>>,
        processes: Option<&Group>,
    ) -> Result<()> {
        if !params.iter().map(Type::of).eq(self.params.iter().cloned()) {
            bail!(Internal, "a plan was given tensors of other types than it was made for");
        }
        // Their blocks are then handed out again, so that a graph which was recorded with them still fits.
        outputs.clear();
        for &param in self.outputs.iter().filter(|(ty, _)| ty.bytes() > 0).filter_map(|(_, param)| param.as_ref()) {
            self.make_writable(&mut params[param])?;
        }
        self.gpu.with_session(|session| self.run_in(session, params, outputs, processes))
    }

    fn make_writable(&self, tensor: &mut Tensor) -> Result<()> {
        if self.gpu.find(tensor).is_some_and(|(_, is_whole)| is_whole) && tensor.claim_device_memory() {
            return Ok(());
        }
        let block = self.gpu.card().allocate(Type::of(tensor).bytes())?;
        self.gpu.with_session(|session| {
            let started = self.gpu.copy(tensor, block.address, &mut session.stream);
            session.finish(started)
        })?;
        *tensor = Tensor::on_device(tensor.dtype(), tensor.shape().clone(), block);
        Ok(())
    }

    fn run_in(
        &self,
        session: &mut Session,
        params: &[Tensor],
        outputs: &mut Vec<Option<Tensor>>,
        processes: Option<&Group>,
    ) -> Result<()> {
        let (gpu, mut cursor) = (&self.gpu, Cursor::default());
        let locate = |(index, (tensor, ty)): (usize, (&Tensor, &Type))| match gpu.find(tensor) {
            _ if !self.plan.is_used[index] || ty.bytes() == 0 => Location::Nowhere,
            Some((address, true)) if self.is_read_in_place[index] => Location::Resident(address),
            None if ty.bytes() <= MAILED_BYTES => Location::Mailed(cursor.take(ty.bytes())),
            // Its place is chosen once the mailbox is complete.
            _ => Location::Copied(0),
        };
        let mut inputs = Vec::from_iter(params.iter().zip(&self.params).enumerate().map(locate));
        let (status, mut results) = (cursor.take(STATUS_BYTES), Vec::new());
        for (ty, overwrites) in &self.outputs {
            let block = (overwrites.is_none() && ty.bytes() > MAILED_BYTES)
                .then(|| gpu.card().allocate(ty.bytes()))
                .transpose()?;
            results.push(match &block {
                Some(block) => Location::Resident(block.address),
                None if overwrites.is_some() => Location::Nowhere,
                None => Location::Mailed(cursor.take(ty.bytes())),
            });
            outputs.push(block.map(|block| Tensor::on_device(ty.dtype, ty.shape.clone(), block)));
        }
        let mailed = cursor.0;
        for (location, ty) in inputs.iter_mut().zip(&self.params) {
            if let Location::Copied(offset) = location {
                *offset = cursor.take(ty.bytes());
            }
        }
        let [arena, scratch] = [self.plan.arena_bytes, self.plan.scratch_bytes].map(|bytes| cursor.take(bytes));
        let start = session.reserve(gpu, cursor.0, mailed)?;
        let address = |location: &Location| match *location {
            Location::Nowhere => 0,
            Location::Resident(address) => address,
            Location::Mailed(offset) | Location::Copied(offset) => start + offset as u64,
        };
        let addresses = Addresses {
            epoch: gpu.card().epoch(),
            arena: start + arena as u64,
            scratch: start + scratch as u64,
            constants: self.constants.address,
            status: start + status as u64,
            params: inputs.iter().map(address).collect(),
            outputs: results.iter().map(address).collect(),
        };

        let Session { libraries, stream, mailbox, .. } = session;
        let mailbox = mailbox.as_mut().expect("it was reserved");
        let mut start_all = || {
            for (location, tensor) in inputs.iter().zip(params) {
                match *location {
                    Location::Mailed(offset) => {
                        tensor.fetch()?;
                        mailbox.bytes()[offset..][..tensor.bytes().len()].copy_from_slice(tensor.bytes());
                    }
                    Location::Copied(_) => gpu.copy(tensor, address(location), stream)?,
                    _ => {}
                }
            }
            mailbox.bytes()[status..][..STATUS_BYTES].fill(0);
            stream.send(mailbox, 0..status + STATUS_BYTES, start)?;
            Run::new(self, &addresses, libraries, processes).start(stream)?;
            stream.receive(mailbox, status..mailed, start)
        };
        let started = start_all();
        session.finish(started)?;

        let mailbox = session.mailbox.as_mut().expect("it was reserved").bytes();
        self.plan.verdict(&mailbox[status..][..STATUS_BYTES])?;
        for ((output, location), (ty, _)) in outputs.iter_mut().zip(results).zip(&self.outputs) {
            if let Location::Mailed(offset) = location {
                *output = Some(Tensor::from_bytes(ty.dtype, &ty.shape, &mailbox[offset..][..ty.bytes()])?);
            }
        }
        Ok(())
    }
}
