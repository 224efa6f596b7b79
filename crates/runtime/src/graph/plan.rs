//! A region that has been partitioned and compiled, and how it runs against slots and variables.

use ringstep_cpu::{Executable, Workspace};
use ringstep_ir::schedule::Step;
use ringstep_ir::{
    Graph, Hoisted, Node, Prim, Shard, hoist, partition, skip_unread_pixels, slice_batches, suited_turns,
};
use ringstep_ops::{Compiled, Instruction, Place, Program, Source, list};
use ringstep_tensor::{DType, Result, Tensor, error};
use ringstep_threads::FlushDenormals;

use super::derived::Prologue;
use super::shortcut::is_exact;
use super::{Budget, Scope, on_gpu};

/// Outputs up to this size are kept for the next run to write into. Larger ones are recycled when they are dropped.
const RECYCLED_BYTES: usize = 1 << 18;

/// Evaluating this many elements takes about as long as compiling a small graph.
const EVALUATED_ELEMENTS: usize = 1 << 17;

/// What a plan looks like, for people and for tests that count.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlanReport {
    /// One device's graph of primitives.
    pub graph: String,
    /// The first replica's steps. On a GPU, each begins with where it runs.
    pub schedule: String,
    /// How many replicas share the work.
    pub replicas: usize,
    /// How many kernels the first replica runs.
    pub kernels: usize,
    /// How many values the replicas gather for want of a partitioning rule.
    pub fallback_gathers: usize,
    /// The memory for intermediates, over all replicas.
    pub arena_bytes: usize,
    /// How many times a weight has been packed to be kept for later runs.
    pub packings: usize,
}

pub(crate) struct Plan {
    /// `None` if the region only passes values on, is evaluated node by node, or runs on a GPU.
    executable: Option<Executable>,
    on_gpu: Option<Box<ringstep_cuda::Executable>>,
    prologue: Option<Prologue>,
    fallback_gathers: usize,
    /// The rows that this process reads of each parameter; empty unless others share the batch.
    pub rows_read: Vec<std::ops::Range<usize>>,
}

/// The values of one call, and the buffers that let the next call allocate nothing.
#[derive(Default)]
pub(crate) struct Frame {
    pub slots: Vec<Option<Tensor>>,
    /// The slots that hold something.
    pub filled: Vec<usize>,
    workspace: Workspace,
    params: Vec<Tensor>,
    outputs: Vec<Option<Tensor>>,
    /// The region's variables by address, as indices.
    order: Vec<(usize, usize)>,
    /// The value of each variable, taken out of it if it is written.
    values: Vec<Option<Tensor>>,
    /// The version of each variable that is only read, and of each parameter.
    variable_versions: Vec<u64>,
    versions: Vec<u64>,
}

impl Frame {
    pub fn fill(&mut self, slot: usize, tensor: Tensor) {
        self.slots[slot] = Some(tensor);
        self.filled.push(slot);
    }

    pub fn inputs_of(&self, instruction: &Instruction) -> Vec<Tensor> {
        instruction.inputs.iter().map(|&slot| self.tensor(slot).clone()).collect()
    }

    pub fn fill_outputs(&mut self, program: &Program, instruction: &Instruction, outputs: Vec<Tensor>) {
        if program.has_switch() {
            self.fill(instruction.done(), true.into());
        }
        instruction.outputs.clone().zip(outputs).for_each(|(slot, tensor)| self.fill(slot, tensor));
    }

    pub fn tensor(&self, slot: usize) -> &Tensor {
        self.slots[slot].as_ref().expect("a slot is filled from its definition to its last use")
    }
}

/// The batch size, and which parameters have it as their first axis. Any guess gives right results.
fn find_batch(region: &Compiled) -> Option<(usize, Vec<bool>)> {
    let inputs = || region.graph.params.iter().zip(&region.params);
    let candidates =
        inputs().filter(|(ty, source)| matches!(source, Source::Slot(_)) && ty.dtype.is_plain() && ty.count() > 0);
    let batch = *candidates.max_by_key(|(ty, _)| (ty.shape.rank() > 0, ty.count()))?.0.shape.first()?;
    let is_batched = |(ty, source): (&ringstep_ir::Type, &Source)| {
        matches!(source, Source::Slot(_)) && ty.dtype.is_plain() && ty.count() > 0 && ty.shape.first() == Some(&batch)
    };
    Some((batch, inputs().map(is_batched).collect()))
}

/// The graph of each of this process's replicas, or none if the batch is not shared; their fallback gathers; and
/// [`Plan::rows_read`]. `replicas` gives their number for a batch size, and `turns` how many each takes.
fn share_batch(
    region: &Compiled,
    graph: &Graph,
    budget: &Budget,
    replicas: impl FnOnce(usize) -> usize,
    turns: impl FnOnce(&[bool], Shard) -> usize,
) -> Result<(Vec<Graph>, usize, Vec<std::ops::Range<usize>>)> {
    let (batch, mut batched) = find_batch(region).unwrap_or_default();
    batched.resize(graph.params.len(), false);
    let count = if batch > 1 { replicas(batch) } else { 1 };
    // A failure ends the processes' group, so a plan that is expected to fail now and then runs whole on each.
    let (process, processes) = if batch > 1 && !region.is_speculative { budget.processes } else { (0, 1) };
    let (mut graphs, mut fallback_gathers) = (Vec::new(), 0);
    let mut shard = Shard { replicas: count, process, processes, ..Shard::whole(batch) };
    shard.turns = turns(&batched, shard);
    for replica in (0..count).filter(|_| count * processes * shard.turns > 1) {
        let partitioned = partition(graph, &batched, Shard { replica, ..shard })?;
        graphs.push(partitioned.graph);
        fallback_gathers = partitioned.fallback_gathers;
    }
    let rows_read = if processes > 1 { super::share::rows_read(&graphs) } else { Vec::new() };
    Ok((graphs, fallback_gathers, rows_read))
}

impl Plan {
    /// The plan of a region that is not compiled.
    pub const EMPTY: Self =
        Self { executable: None, on_gpu: None, prologue: None, fallback_gathers: 0, rows_read: Vec::new() };

    pub fn compile(region: &Compiled, scope: &Scope, replicas: Option<usize>) -> Result<Self> {
        let (graph, budget) = (&region.graph, &scope.context.0.budget);
        if graph.nodes.is_empty() {
            return Ok(Self::EMPTY);
        }
        if let Some(gpu) = scope.gpu().filter(|_| on_gpu::suits(region)) {
            let (shared, fallback_gathers, rows_read) = share_batch(region, graph, budget, |_| 1, |_, _| 1)?;
            let on_gpu = Some(on_gpu::compile(region, shared.first().unwrap_or(graph), gpu)?.into());
            return Ok(Self { executable: None, on_gpu, prologue: None, fallback_gathers, rows_read });
        }
        on_gpu::precompile(region, scope.context.0.gpus.precision)?;
        let thinned = skip_unread_pixels(graph)?;
        let graph = thinned.as_ref().unwrap_or(graph);
        let is_steady =
            |source: &Source| matches!(*source, Source::Variable(index) if region.variables[index].1.is_none());
        let mut steady: Vec<_> = region.params.iter().map(is_steady).collect();
        let split =
            |Hoisted { before, sources, rest }| Prologue::new(before, sources, budget).map(|prologue| (prologue, rest));
        let (prologue, rest) = hoist(graph, &steady)?.map(split).transpose()?.unzip();
        let graph = rest.as_ref().unwrap_or(graph);
        steady.resize(graph.params.len(), true);
        let count = |batch| budget.count_for(graph, batch, replicas);
        let turns = |batched: &[bool], shard| suited_turns(graph, batched, shard, budget.threads());
        let (graphs, fallback_gathers, rows_read) = share_batch(region, graph, budget, count, turns)?;
        let graphs = if graphs.is_empty() { std::slice::from_ref(graph) } else { &graphs };
        let sliced = graphs.iter().map(slice_batches).collect::<Result<Option<Vec<_>>>>()?;
        let executable =
            Some(Executable::compile_steady(sliced.as_deref().unwrap_or(graphs), &steady, budget.settings)?);
        Ok(Self { executable, on_gpu: None, prologue, fallback_gathers, rows_read })
    }

    /// Whether evaluating a region node by node gives a plan's bits, and costs less than making that plan.
    pub fn suits_evaluation(region: &Compiled) -> bool {
        let graph = &region.graph;
        let is_whole = |ty: &ringstep_ir::Type| ty.dtype.is_integer() || ty.dtype == DType::Bool;
        let is_plain = |node: &Node| match &node.prim {
            Prim::Param(..) | Prim::Const(_) | Prim::Check(_) => true,
            Prim::Scan(_) | Prim::Dot | Prim::Conv(_) | Prim::Pool(_) => false,
            prim => {
                is_exact(prim)
                    || node.operands.iter().map(|&operand| &graph[operand].ty).chain([&node.ty]).all(is_whole)
            }
        };
        let elements = graph.nodes.iter().map(|node| node.ty.count()).fold(0, usize::saturating_add);
        region.variables.is_empty() && elements <= EVALUATED_ELEMENTS && graph.nodes.iter().all(is_plain)
    }

    pub fn report(&self, region: &Compiled) -> Option<PlanReport> {
        if let Some(executable) = &self.on_gpu {
            return Some(PlanReport {
                graph: region.graph.to_string(),
                schedule: executable.describe(),
                replicas: 1,
                kernels: executable.tasks(),
                fallback_gathers: self.fallback_gathers,
                arena_bytes: executable.arena_bytes(),
                packings: 0,
            });
        }
        let executable = self.executable.as_ref()?;
        let schedules = executable.schedules();
        Some(PlanReport {
            graph: region.graph.to_string(),
            schedule: executable.describe(),
            replicas: schedules.len(),
            kernels: schedules[0].steps.iter().filter(|step| !matches!(step, Step::Sync(_))).count(),
            fallback_gathers: self.fallback_gathers,
            arena_bytes: schedules.iter().map(|schedule| schedule.arena_bytes).sum(),
            packings: executable.packings(),
        })
    }

    /// Runs the region as one atomic step on its variables. It returns false, having done nothing, if two of them
    /// turn out to be the same, or if another thread has just changed the type of one.
    pub fn run(&self, region: &Compiled, frame: &mut Frame, budget: &Budget) -> Result<bool> {
        frame.order.clear();
        for (index, (holder, _)) in region.variables.iter().enumerate() {
            frame.order.push((std::ptr::from_ref(holder.variable(&frame.slots)?).addr(), index));
        }
        frame.order.sort_unstable();
        if frame.order.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Ok(false);
        }
        if let Some(executable) = &self.on_gpu {
            on_gpu::settle_variables(region, &frame.slots, executable.gpu())?;
        }
        let mut step = Borrowed::acquire(region, frame)?;
        let Frame { slots, params, values, outputs, workspace, variable_versions, versions, .. } = &mut *step.frame;
        params.extend(region.params.iter().map_while(|source| match *source {
            Source::Slot(slot) => slots[slot].clone(),
            Source::Variable(index) => values[index].take(),
        }));
        let fits =
            |(tensor, ty): (&Tensor, &ringstep_ir::Type)| tensor.dtype() == ty.dtype && *tensor.shape() == ty.shape;
        if params.len() < region.params.len() || !params.iter().zip(&region.graph.params).all(fits) {
            return Ok(false);
        }
        if let Some(executable) = &self.on_gpu {
            on_gpu::run(executable, params, outputs, budget)?;
        } else if let Some(executable) = &self.executable {
            params.iter().try_for_each(Tensor::fetch)?;
            versions.clear();
            versions.extend(region.params.iter().map(|source| match *source {
                Source::Slot(_) => 0,
                Source::Variable(index) => variable_versions[index],
            }));
            if let Some(prologue) = &self.prologue {
                prologue.append_to(params, versions, workspace, budget)?;
            }
            budget.with_threads(|threads| executable.run_versions(params, versions, outputs, workspace, threads))?;
        } else if !region.graph.nodes.is_empty() {
            params.iter().try_for_each(Tensor::fetch)?;
            let _flushing = FlushDenormals::new();
            let computed = region.graph.evaluate(params)?.into_iter().zip(&region.graph.outputs);
            *outputs =
                computed.map(|(tensor, output)| tensor.reshape(&output.ty.shape).map(Some)).collect::<Result<_>>()?;
        }
        step.commit()?;
        Ok(true)
    }
}

/// Holds a region's variables during a run, and gives the written ones back however that ends.
struct Borrowed<'a> {
    region: &'a Compiled,
    frame: &'a mut Frame,
}

impl<'a> Borrowed<'a> {
    fn acquire(region: &'a Compiled, frame: &'a mut Frame) -> Result<Self> {
        frame.values.resize(region.variables.len(), None);
        frame.variable_versions.resize(region.variables.len(), 0);
        for position in 0..frame.order.len() {
            let index = frame.order[position].1;
            let (holder, written) = &region.variables[index];
            let variable = holder.variable(&frame.slots)?;
            (frame.values[index], frame.variable_versions[index]) =
                if written.is_some() { (variable.lend(), 0) } else { variable.versioned() };
        }
        Ok(Self { region, frame })
    }

    fn find(&self, place: &Place) -> Result<Tensor> {
        match place {
            Place::Constant(tensor) => Ok(tensor.clone()),
            Place::Param(index, shape) => self.frame.params[*index].reshape(shape),
            Place::Output(index) => {
                self.frame.outputs[*index].clone().ok_or_else(|| error!(Internal, "an output is missing"))
            }
            Place::Slot(slot) => Ok(self.frame.tensor(*slot).clone()),
            Place::List(unset, rows) => {
                let (mut list, rows) =
                    (unset.clone(), rows.as_ref().map(|rows| list::unstack(&self.find(rows)?)).transpose()?);
                (0..).zip(rows.into_iter().flatten()).try_for_each(|(index, row)| list.set(index, row, false))?;
                Ok(list.into_tensor())
            }
        }
    }

    fn commit(&mut self) -> Result<()> {
        for (slot, place) in &self.region.results {
            let tensor = self.find(place)?;
            self.frame.fill(*slot, tensor);
        }
        for (index, (_, written)) in self.region.variables.iter().enumerate() {
            if let Some(place) = written {
                self.frame.values[index] = Some(self.find(place)?);
            }
        }
        self.frame.params.clear();
        Ok(())
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        let Frame { slots, params, values, outputs, .. } = &mut *self.frame;
        // Parameters that are still here were not committed, and hold the variables' old values.
        for (tensor, source) in params.drain(..).zip(&self.region.params) {
            if let Source::Variable(index) = source {
                values[*index] = Some(tensor);
            }
        }
        for ((holder, written), value) in self.region.variables.iter().zip(values.drain(..)) {
            let Some(place) = written else { continue };
            // A variable that shared its buffer with the frame would be copied at its next update.
            if let Place::Output(index) = place {
                outputs.get_mut(*index).and_then(Option::take);
            }
            if let Ok(variable) = holder.variable(slots) {
                variable.give_back(value);
            }
        }
        let is_let_go = |tensor: &mut Tensor| tensor.is_on_device() || tensor.byte_len() > RECYCLED_BYTES;
        outputs.iter_mut().for_each(|output| drop(output.take_if(is_let_go)));
    }
}
