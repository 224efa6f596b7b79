//! Runs a program region by region, and keeps the plans.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use ringstep_cuda::Gpu;
use ringstep_ops::{Instruction, Kernel, Program, Region, Variable};
use ringstep_tensor::{DType, Result, Tensor, bail, ensure};
use rustc_hash::FxHashMap;

use super::plan::{Frame, Plan};
use super::shortcut::Shortcut;
use super::{PlanReport, Scope, dataflow};
use crate::remote::Spreads;
use crate::{host, timeline};

/// Plans kept for one position of a program. The oldest makes room for a new one.
const PLANS_PER_POSITION: usize = 64;

/// Shortcuts are searched at every eager op, so there are few.
const SHORTCUTS: usize = 16;

struct Entry {
    /// That of the calls that it is for.
    gpu: Option<Gpu>,
    region: Region,
    plan: Plan,
}

/// A program with its plans. It holds no context, so that a context can hold it.
pub(crate) struct Runner {
    pub program: Arc<Program>,
    /// The number of replicas, if it is not the context's.
    replicas: Option<usize>,
    /// By the position that they start at, newest last.
    plans: RwLock<FxHashMap<usize, Vec<Arc<Entry>>>>,
    shortcuts: RwLock<Vec<Shortcut>>,
    /// `None` if the program is such a form itself.
    spreads: Option<Spreads>,
    #[allow(clippy::vec_box, reason = "a frame moves in and out at every call")]
    idle_frames: Mutex<Vec<Box<Frame>>>,
}

impl Runner {
    pub fn new(program: Arc<Program>, replicas: Option<usize>) -> Self {
        Self {
            program,
            replicas,
            plans: RwLock::default(),
            shortcuts: RwLock::default(),
            spreads: Some(Spreads::default()),
            idle_frames: Mutex::default(),
        }
    }

    /// The runner of a program whose parts on other tasks have been replaced by calls.
    pub fn of_spread(program: Arc<Program>, replicas: Option<usize>) -> Self {
        Self { spreads: None, ..Self::new(program, replicas) }
    }

    pub fn call(&self, scope: &Scope, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut outputs = Vec::new();
        self.call_with(scope, inputs.iter(), |output| outputs.push(output))?;
        Ok(outputs)
    }

    /// The only result, if the program is known to be one small primitive for these inputs.
    pub fn shortcut(&self, inputs: &[&Tensor]) -> Option<Result<Tensor>> {
        self.shortcuts.read().iter().find(|shortcut| shortcut.fits(inputs)).map(|shortcut| shortcut.run(inputs))
    }

    /// Runs the program, and hands each result to `deliver`.
    pub fn call_with<'a>(
        &self,
        scope: &Scope,
        inputs: impl ExactSizeIterator<Item = &'a Tensor>,
        deliver: impl FnMut(Tensor),
    ) -> Result<()> {
        let mut frame = self.idle_frames.lock().pop().unwrap_or_default();
        let result = self.bind(inputs, &mut frame).and_then(|()| self.run(scope, &mut frame));
        let result = result.and_then(|()| self.collect(&frame, deliver));
        let Frame { slots, filled, .. } = &mut *frame;
        filled.drain(..).for_each(|slot| slots[slot] = None);
        self.idle_frames.lock().push(frame);
        result
    }

    pub fn release_memory(&self) {
        self.idle_frames.lock().clear();
    }

    /// See [`Function::rows_read`](crate::Function::rows_read). The plan is kept for the calls that follow.
    pub fn rows_read(&self, scope: &Scope, inputs: &[Tensor]) -> Result<Vec<Range<usize>>> {
        let (mut frame, end) = (Frame::default(), self.program.instructions().len());
        self.bind(inputs.iter(), &mut frame)?;
        let known = self.known_plan(scope, 0, &frame, &[]);
        // A failure may be due to the stand-in values. If it is not, the first call reports it.
        let entry = known.or_else(|| self.runs_in_order(scope).then(|| self.compile(scope, 0..end, &frame).ok())?);
        let is_final = |entry: &Arc<Entry>| entry.region.end == end && entry.region.ignores_values();
        let entry = entry.filter(|entry| is_final(entry) && !entry.plan.rows_read.is_empty());
        let of_slot = |slot: usize| {
            let entry = entry.as_ref().filter(|_| !self.program.outputs().contains(&slot))?;
            super::share::rows_of_slot(entry.region.compiled.as_ref()?, &entry.plan.rows_read, slot)
        };
        Ok((0..inputs.len()).map(|slot| of_slot(slot).unwrap_or(0..usize::MAX)).collect())
    }

    fn bind<'a>(&self, inputs: impl ExactSizeIterator<Item = &'a Tensor>, frame: &mut Frame) -> Result<()> {
        let expected = self.program.input_dtypes();
        ensure!(inputs.len() == expected.len(), "expected {} inputs but got {}", expected.len(), inputs.len());
        frame.slots.resize(self.program.dtypes().len(), None);
        for (slot, (input, &dtype)) in inputs.zip(expected).enumerate() {
            // A reference variable is a handle where the graph expects the dtype of its value.
            ensure!(
                [dtype, DType::Resource].contains(&input.dtype()),
                "input {slot} must be {dtype} but is {}",
                input.dtype()
            );
            frame.fill(slot, input.clone());
        }
        Ok(())
    }

    fn collect(&self, frame: &Frame, mut deliver: impl FnMut(Tensor)) -> Result<()> {
        for &slot in self.program.outputs() {
            let Some(tensor) = &frame.slots[slot] else {
                bail!(InvalidArgument, "a result is on the side of a Switch that is not taken")
            };
            let reference = tensor.object::<Variable>().filter(|_| tensor.dtype() != self.program.dtypes()[slot]);
            deliver(reference.map_or_else(|| Ok(tensor.clone()), Variable::read)?);
        }
        Ok(())
    }

    /// Replicas always do, since they pair their exchanges, and take their infeed, in the order of the program.
    fn runs_in_order(&self, scope: &Scope) -> bool {
        self.program.segments().is_empty() || scope.replica.is_some()
    }

    fn run(&self, scope: &Scope, frame: &mut Frame) -> Result<()> {
        let inputs = &frame.slots[..self.program.input_dtypes().len()];
        if let Some(spreads) = &self.spreads
            && let Some(spread) = spreads.find(scope, &self.program, self.replicas, inputs)?
        {
            let outputs = spread.call(scope, &Vec::from_iter(inputs.iter().flatten().cloned()))?;
            self.program.outputs().iter().zip(outputs).for_each(|(&slot, output)| frame.fill(slot, output));
            return Ok(());
        }
        if !self.runs_in_order(scope) {
            return dataflow::run(self, scope, frame);
        }
        let (mut position, end) = (0, self.program.instructions().len());
        while position < end {
            position = self.run_region(scope, position..end, frame)?;
            if position < end {
                let Frame { slots, filled, .. } = frame;
                filled.retain(|&slot| self.program.is_needed_from(slot, position) || slots[slot].take().is_none());
            }
        }
        Ok(())
    }

    /// Runs as many of the instructions at `positions` as one plan covers, and returns the position after those.
    pub(super) fn run_region(&self, scope: &Scope, positions: Range<usize>, frame: &mut Frame) -> Result<usize> {
        scope.check_cancellation()?;
        let (start, budget, mut rejected) = (positions.start, &scope.context.0.budget, Vec::new());
        loop {
            let known = self.known_plan(scope, start, frame, &rejected);
            let (is_fresh, entry) =
                (known.is_none(), known.map_or_else(|| self.compile(scope, positions.clone(), frame), Ok)?);
            let Some(compiled) = &entry.region.compiled else {
                return self.run_on_host(scope, start, frame).map(|()| entry.region.end);
            };
            match entry.plan.run(compiled, frame, budget) {
                Ok(true) => return Ok(entry.region.end),
                // A plan that was made for other data may fail on this, and has then changed nothing.
                Err(error) if is_fresh || !compiled.is_speculative => return Err(error),
                Ok(false) | Err(_) => rejected.push(entry),
            }
        }
    }

    fn known_plan(&self, scope: &Scope, start: usize, frame: &Frame, rejected: &[Arc<Entry>]) -> Option<Arc<Entry>> {
        let suits = |entry: &&Arc<Entry>| {
            entry.gpu.as_ref() == scope.gpu()
                && entry.region.admits(&frame.slots)
                && !rejected.iter().any(|other| Arc::ptr_eq(entry, other))
        };
        self.plans.read().get(&start)?.iter().rfind(suits).cloned()
    }

    fn compile(&self, scope: &Scope, positions: Range<usize>, frame: &Frame) -> Result<Arc<Entry>> {
        let _span = timeline::span("plan", || format!("plan from instruction {}", positions.start));
        let region = Region::trace(&self.program, positions.clone(), &frame.slots, scope)?;
        // After an op on the host, lengths that changed once may well change with every batch.
        let is_unsteady = positions.start > 0 && self.plans.read().contains_key(&positions.start);
        let compile = |compiled| match is_unsteady && Plan::suits_evaluation(compiled) {
            true => Ok(Plan::EMPTY),
            false => Plan::compile(compiled, scope, self.replicas),
        };
        let plan = region.compiled.as_ref().map_or(Ok(Plan::EMPTY), compile)?;
        if (positions.start, region.end) == (0, self.program.instructions().len()) {
            let mut shortcuts = self.shortcuts.write();
            let has_room = shortcuts.len() < SHORTCUTS;
            shortcuts.extend(Shortcut::of(&self.program, &region).filter(|_| has_room));
        }
        let entry = Arc::new(Entry { gpu: scope.gpu().cloned(), region, plan });
        let mut plans = self.plans.write();
        let entries = plans.entry(positions.start).or_default();
        if entries.len() == PLANS_PER_POSITION {
            entries.remove(0);
        }
        entries.push(entry.clone());
        Ok(entry)
    }

    fn run_on_host(&self, scope: &Scope, position: usize, frame: &mut Frame) -> Result<()> {
        let instruction = &self.program.instructions()[position];
        let _span = timeline::span("host", || instruction.site.origin.clone());
        if is_run_by_runtime(instruction) {
            let inputs = frame.inputs_of(instruction);
            // An input that nothing else holds can be reduced in place.
            for &slot in instruction.inputs.iter().filter(|_| self.runs_in_order(scope)) {
                frame.slots[slot].take_if(|_| !self.program.is_needed_from(slot, position + 1));
            }
            let outputs = host::run(scope, instruction, inputs)?;
            frame.fill_outputs(&self.program, instruction, outputs);
            return Ok(());
        }
        let computed = Region::immediate(&self.program, position, &frame.slots, scope)?;
        Plan::EMPTY.run(&computed, frame, &scope.context.0.budget).map(drop)
    }

    pub fn explain(&self) -> Vec<PlanReport> {
        let plans = self.plans.read();
        let mut positions: Vec<_> = plans.iter().collect();
        positions.sort_by_key(|(position, _)| **position);
        let entries = positions.into_iter().flat_map(|(_, entries)| entries);
        entries.filter_map(|entry| entry.plan.report(entry.region.compiled.as_ref()?)).collect()
    }
}

fn is_run_by_runtime(instruction: &Instruction) -> bool {
    instruction.op().is_some_and(|op| matches!(op.kernel, Kernel::Runtime | Kernel::Waiting | Kernel::Control(_)))
}
