//! Puts a plan's tasks on a stream: one by one at first, and as CUDA graphs once the same addresses come again.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use ringstep_collective::{Call, Group};
use ringstep_cpu::timeline;
use ringstep_ir::eval::{self, evaluate_into};
use ringstep_ir::{BinaryOp, Collective, Prim};
use ringstep_tensor::{DType, Result, Tensor, error};
use ringstep_threads::FlushDenormals;
use smallvec::SmallVec;

use crate::Pattern;
use crate::code::lanes::{SHOWN_AT, STATUS_BYTES};
use crate::code::positions::Operand;
use crate::driver::stream::{Replay, Stream};
use crate::executable::{Executable, Prepared};
use crate::gpu::Libraries;
use crate::plan::{Plan, Task, Work};
use crate::view::{Base, Place, View};

/// How many sets of addresses are remembered. Results that the caller still holds make a few take turns.
const RECORDINGS: usize = 4;
/// A graph of fewer launches gains nothing, and one of more takes too much memory.
const GRAPH_LAUNCHES: std::ops::RangeInclusive<usize> = 2..=1 << 15;

/// `RINGSTEP_GPU_GRAPHS=0` has every task launched on its own.
static USES_GRAPHS: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("RINGSTEP_GPU_GRAPHS").is_none_or(|it| it != "0"));

/// The address of each [`Base`] in one run.
#[derive(Clone, PartialEq)]
pub(crate) struct Addresses {
    pub epoch: u64,
    pub arena: u64,
    pub scratch: u64,
    pub constants: u64,
    pub status: u64,
    pub params: Vec<u64>,
    pub outputs: Vec<u64>,
}

/// The addresses of recent runs, the latest last. Those that came twice have a graph for each stretch that allows one.
pub(crate) type Recordings = Vec<(Addresses, Option<Vec<Option<Replay>>>)>;

impl Plan {
    /// The error of the check that a status names.
    pub fn verdict(&self, status: &[u8]) -> Result<()> {
        let number = u64::from_ne_bytes(*status.first_chunk().expect("a status starts with a number"));
        let Some((check, dtype)) = (number as usize).checked_sub(1).map(|index| &self.checks[index]) else {
            return Ok(());
        };
        let shown = Tensor::from_bytes(*dtype, [], &status[SHOWN_AT..][..dtype.size()])?;
        eval::evaluate(&Prim::Check(check.clone()), &[false.into(), shown]).map(drop)
    }
}

pub(crate) struct Run<'a> {
    executable: &'a Executable,
    addresses: &'a Addresses,
    libraries: &'a mut Libraries,
    processes: Option<&'a Group>,
    /// The step of each loop that is under way.
    steps: SmallVec<[isize; 2]>,
}

impl<'a> Run<'a> {
    pub fn new(
        executable: &'a Executable,
        addresses: &'a Addresses,
        libraries: &'a mut Libraries,
        processes: Option<&'a Group>,
    ) -> Self {
        Self { executable, addresses, libraries, processes, steps: SmallVec::new() }
    }

    /// Starts all the tasks. Only those in which the host has a hand are waited for.
    pub fn start(&mut self, stream: &mut Stream) -> Result<()> {
        let outcome = self.replay_or_launch(stream);
        // The other processes would wait for this one.
        let is_shared = || self.executable.plan.tasks.iter().any(|task| matches!(task.work, Work::Agree));
        outcome.inspect_err(|error| {
            self.processes.filter(|_| is_shared()).into_iter().for_each(|group| group.abort(error))
        })
    }

    fn replay_or_launch(&mut self, stream: &mut Stream) -> Result<()> {
        let Executable { plan, recordings, replays, .. } = self.executable;
        // A profile needs each task's own time.
        let profiled = timeline::span("gpu", || "a run");
        if profiled.is_some() || !*USES_GRAPHS {
            return self.launch(&plan.tasks, stream);
        }
        let mut recordings = recordings.lock();
        let Some(found) = recordings.iter().position(|(addresses, _)| addresses == self.addresses) else {
            // The libraries also load their kernels now, which they could not do while a graph is captured.
            if recordings.len() == RECORDINGS {
                recordings.remove(0);
            }
            recordings.push((self.addresses.clone(), None));
            return self.launch(&plan.tasks, stream);
        };
        recordings[found..].rotate_left(1);
        let stretches = || plan.tasks.chunk_by(|one, next| one.launches().is_some() && next.launches().is_some());
        let mut capture = |tasks: &[Task]| {
            tasks.iter().map(Task::launches).sum::<Option<usize>>().filter(|count| GRAPH_LAUNCHES.contains(count))?;
            // Another library in this process can spoil a capture. A fault of ours shows when the tasks are launched.
            stream.capture(|stream| tasks.iter().try_for_each(|task| self.task(task, stream))).ok()
        };
        let (_, graphs) = recordings.last_mut().expect("it was found");
        let graphs = graphs.get_or_insert_with(|| stretches().map(&mut capture).collect());
        stretches().zip(graphs).try_for_each(|(tasks, graph)| match graph {
            Some(graph) => stream.replay(graph).map(|()| _ = replays.fetch_add(1, Relaxed)),
            None => self.launch(tasks, stream),
        })
    }

    fn launch(&mut self, tasks: &[Task], stream: &mut Stream) -> Result<()> {
        for task in tasks {
            let span = timeline::span(task.kind, || &task.label[..]);
            self.task(task, stream)?;
            span.as_ref().map_or(Ok(()), |_| stream.wait())?;
        }
        Ok(())
    }

    fn address(&self, place: &Place) -> u64 {
        let base = match place.base {
            Base::Zero => 0,
            Base::Arena => self.addresses.arena,
            Base::Scratch => self.addresses.scratch,
            Base::Constants => self.addresses.constants,
            Base::Status => self.addresses.status,
            Base::Param(index) => self.addresses.params[index],
            Base::Output(index) => self.addresses.outputs[index],
        };
        let moved: isize = place.loops.iter().zip(&self.steps).map(|((_, bytes), step)| bytes * step).sum();
        base.wrapping_add_signed((place.offset + moved) as i64)
    }

    fn task(&mut self, task: &Task, stream: &mut Stream) -> Result<()> {
        match &task.work {
            Work::Kernel { chains, source } => {
                let pointers = chains.iter().flatten().flat_map(|part| &part.pointers);
                let mut arguments: SmallVec<[u64; 32]> = pointers.map(|pointer| self.address(&pointer.place)).collect();
                let blocks = chains.iter().map(|chain| chain[0].blocks()).sum();
                stream.launch(&self.executable.kernels[*source], blocks, &mut arguments)
            }
            Work::Library { call, views } => {
                let addresses = views.each_ref().map(|view| self.address(&view.place));
                match (&self.executable.calls[*call], &mut *self.libraries) {
                    (Prepared::Product(it), Libraries { blas: Some(blas), .. }) => blas.multiply(it, addresses, stream),
                    (Prepared::Convolution(it), Libraries { dnn: Some(dnn), .. }) => dnn.convolve(it, addresses),
                    _ => unreachable!("a call was prepared by its library"),
                }
            }
            Work::Repeat { length, body } => (0..*length as isize).try_for_each(|step| {
                self.steps.push(step);
                let outcome = body.iter().try_for_each(|task| self.task(task, stream));
                self.steps.pop();
                outcome
            }),
            Work::OnHost { prim, operands, result } => self.on_host(prim, operands, result, stream),
            Work::Transfer { collective, input, output } => self.transfer(*collective, input, output, stream),
            Work::Agree => {
                self.verdict(stream)??;
                self.group()?.barrier(&Call::new(DType::U8, &[]))
            }
        }
    }

    /// Waits for the checks so far, and gives their outcome.
    fn verdict(&self, stream: &mut Stream) -> Result<Result<()>> {
        let mut status = [0; STATUS_BYTES];
        stream.download(self.addresses.status, &mut status).map(|()| self.executable.plan.verdict(&status))
    }

    fn download(&self, view: &View, stream: &mut Stream) -> Result<Tensor> {
        Tensor::filled_by(view.dtype, [view.count()].into(), |bytes| stream.download(self.address(&view.place), bytes))
    }

    fn on_host(&self, prim: &Prim, operands: &[Operand], (target, ty): &Operand, stream: &mut Stream) -> Result<()> {
        // The run goes on without it, as other processes may be waiting for its collectives.
        if self.verdict(stream)?.is_err() {
            return Ok(());
        }
        let values = operands.iter().map(|(view, _)| self.download(view, stream)).collect::<Result<Vec<_>>>()?;
        let types = operands.iter().map(|(_, ty)| ty);
        let operands = Vec::from_iter(types.zip(&values).map(|(ty, value)| eval::Operand { ty, bytes: value.bytes() }));
        let mut result = match prim {
            Prim::Scatter(..) => self.download(target, stream)?,
            _ => Tensor::unfilled(ty.dtype, &ty.shape)?,
        };
        let _flushing = FlushDenormals::new();
        evaluate_into(prim, &operands, ty, result.bytes_mut()?)?;
        stream.upload(result.bytes(), self.address(&target.place))
    }

    fn group(&self) -> Result<&'a Group> {
        self.processes.ok_or_else(|| error!(Internal, "a plan for several processes ran alone"))
    }

    fn transfer(&mut self, collective: Collective, input: &View, output: &View, stream: &mut Stream) -> Result<()> {
        let (group, dtype, addresses) =
            (self.group()?, input.dtype, [input, output].map(|view| self.address(&view.place)));
        let pattern = match collective {
            Collective::AllGather(_) => Some(Pattern::Gather),
            Collective::AllReduce(op) => (op == BinaryOp::Add).then_some(Pattern::Sum),
        };
        if let Some(pattern) = pattern.filter(|pattern| pattern.takes(dtype) && input.count() > 0)
            && let Some(nccl) = self.libraries.communicator("processes", group, self.executable.gpu.card())?
        {
            return nccl.start(pattern, dtype, input.count(), addresses, stream);
        }
        let (own, mut data) = match collective {
            Collective::AllGather(_) => {
                (Some(self.download(input, stream)?), Tensor::unfilled(dtype, [output.count()])?)
            }
            Collective::AllReduce(_) => (None, self.download(input, stream)?),
        };
        let own = own.as_ref().map_or(&[][..], Tensor::bytes);
        ringstep_cpu::exchange(collective, dtype, own, data.bytes_mut()?, group)?;
        stream.upload(data.bytes(), addresses[1])
    }
}
