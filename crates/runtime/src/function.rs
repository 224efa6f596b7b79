//! Runs a program region by region, and keeps the plans.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use ringstep_ops::{Kernel, Library, Program, Region};
use ringstep_tensor::{Result, Tensor, ensure};
use rustc_hash::FxHashMap;

use crate::plan::{Frame, Plan};
use crate::{PlanReport, Replicas, host};

/// Plans kept for one position of a program. The oldest makes room for a new one.
const PLANS_PER_POSITION: usize = 64;

struct Entry {
    region: Region,
    plan: Plan,
}

/// A program that can be called, from any number of threads at once.
///
/// It is compiled for the shapes that it meets. Once a plan exists, a call allocates nothing but large results.
pub struct Function {
    program: Arc<Program>,
    library: Arc<Library>,
    replicas: Arc<Replicas>,
    /// By the position that they start at, newest last.
    plans: RwLock<FxHashMap<usize, Vec<Arc<Entry>>>>,
    idle_frames: Mutex<Vec<Box<Frame>>>,
}

impl Function {
    /// A function that runs `program` on `replicas`.
    pub fn new(program: Arc<Program>, library: Arc<Library>, replicas: Arc<Replicas>) -> Self {
        Self { program, library, replicas, plans: RwLock::default(), idle_frames: Mutex::default() }
    }

    /// The program that it runs.
    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }

    /// The functions that the program may call.
    pub fn library(&self) -> &Arc<Library> {
        &self.library
    }

    /// Runs the program.
    pub fn call(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut outputs = Vec::new();
        self.call_into(inputs, &mut outputs)?;
        Ok(outputs)
    }

    /// Runs the program, and replaces the content of `outputs` by its results.
    pub fn call_into(&self, inputs: &[Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
        outputs.clear();
        let expected = self.program.input_dtypes();
        ensure!(inputs.len() == expected.len(), "expected {} inputs but got {}", expected.len(), inputs.len());
        for (index, (input, &dtype)) in inputs.iter().zip(expected).enumerate() {
            // A reference variable is a handle where the graph expects the dtype of its value.
            let is_reference = input.dtype() == ringstep_tensor::DType::Resource;
            ensure!(input.dtype() == dtype || is_reference, "input {index} must be {dtype} but is {}", input.dtype());
        }
        let mut frame = self.idle_frames.lock().pop().unwrap_or_default();
        frame.slots.resize(self.program.dtypes().len(), None);
        inputs.iter().enumerate().for_each(|(slot, input)| frame.fill(slot, input.clone()));
        let result = self.run(&mut frame).and_then(|()| self.collect(&frame, outputs));
        let Frame { slots, filled, .. } = &mut *frame;
        filled.drain(..).for_each(|slot| slots[slot] = None);
        self.idle_frames.lock().push(frame);
        result
    }

    fn collect(&self, frame: &Frame, outputs: &mut Vec<Tensor>) -> Result<()> {
        for &slot in self.program.outputs() {
            let tensor = frame.tensor(slot);
            let is_reference = tensor.dtype() != self.program.dtypes()[slot];
            outputs.push(if is_reference { ringstep_ops::Variable::of(tensor)?.read()? } else { tensor.clone() });
        }
        Ok(())
    }

    fn run(&self, frame: &mut Frame) -> Result<()> {
        let mut position = 0;
        while position < self.program.instructions().len() {
            position = self.run_region(position, frame)?;
            let Frame { slots, filled, .. } = frame;
            filled.retain(|&slot| self.program.is_needed_from(slot, position) || slots[slot].take().is_none());
        }
        Ok(())
    }

    /// Runs from `start` as far as one plan goes, and returns the position after that.
    fn run_region(&self, start: usize, frame: &mut Frame) -> Result<usize> {
        let mut rejected = Vec::new();
        loop {
            let suits = |entry: &&Arc<Entry>| {
                entry.region.admits(&frame.slots) && !rejected.iter().any(|other| Arc::ptr_eq(entry, other))
            };
            let known = self.plans.read().get(&start).and_then(|entries| entries.iter().rfind(suits)).cloned();
            let entry = known.map_or_else(|| self.compile(start, frame), Ok)?;
            match &entry.region.compiled {
                None => self.run_on_host(start, frame)?,
                Some(compiled) if entry.plan.run(compiled, frame, &self.replicas)? => {}
                Some(_) => {
                    rejected.push(entry);
                    continue;
                }
            }
            return Ok(entry.region.end);
        }
    }

    fn compile(&self, start: usize, frame: &Frame) -> Result<Arc<Entry>> {
        let region = Region::trace(&self.program, start, &frame.slots)?;
        let plan =
            region.compiled.as_ref().map_or(Ok(Plan::EMPTY), |compiled| Plan::compile(compiled, &self.replicas))?;
        let entry = Arc::new(Entry { region, plan });
        let mut plans = self.plans.write();
        let entries = plans.entry(start).or_default();
        if entries.len() == PLANS_PER_POSITION {
            entries.remove(0);
        }
        entries.push(entry.clone());
        Ok(entry)
    }

    fn run_on_host(&self, position: usize, frame: &mut Frame) -> Result<()> {
        let instruction = &self.program.instructions()[position];
        if instruction.op().is_some_and(|op| matches!(op.kernel, Kernel::Runtime)) {
            let inputs: Vec<_> = instruction.inputs.iter().map(|&slot| frame.tensor(slot).clone()).collect();
            instruction
                .outputs
                .clone()
                .zip(host::run(instruction, &inputs)?)
                .for_each(|(slot, tensor)| frame.fill(slot, tensor));
            return Ok(());
        }
        let computed = Region::immediate(&self.program, position, &frame.slots)?;
        Plan::EMPTY.run(&computed, frame, &self.replicas).map(drop)
    }

    /// Describes the plans that have been made so far, in the order of the program.
    pub fn explain(&self) -> Result<Vec<PlanReport>> {
        let plans = self.plans.read();
        let mut positions: Vec<_> = plans.iter().collect();
        positions.sort_by_key(|(position, _)| **position);
        let entries = positions.into_iter().flat_map(|(_, entries)| entries);
        Ok(entries.filter_map(|entry| entry.plan.report(entry.region.compiled.as_ref()?)).collect())
    }
}
