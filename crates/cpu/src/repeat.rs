//! Counted loops: one plan that runs again and again, with bases that move along the sequences and stacks.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::slice;

use ringstep_ir::schedule::{self, Access};
use ringstep_kernels::Isa;
use ringstep_tensor::Result;
use ringstep_threads::Team;
use smallvec::SmallVec;

use crate::Settings;
use crate::kept::Weight;
use crate::plan::Plan;
use crate::view::{Bases, Locator, Pointer, View};

/// A loop of fewer steps gains too little from packing its weights first.
const MIN_STEPS: usize = 3;

pub(crate) struct Repeat {
    pub body: Plan,
    length: usize,
    /// For each of the body's parameters and outputs, all its steps, and the bytes to the first and between two.
    bases: Vec<(View, usize, isize)>,
    memory: View,
    arena_bytes: usize,
    /// The weights that it packs into its scratch before the first step, if its body uses no copies from outside.
    weights: Option<Vec<Weight>>,
    isa: Isa,
}

impl Repeat {
    pub fn new(repeat: &schedule::Repeat, outer: &Locator, settings: Settings, threads: usize) -> Result<Self> {
        let (params, outputs) = (repeat.params.len(), repeat.outputs.len());
        let is_invariant = |(access, stride): &&(Access, isize)| {
            *stride == 0
                && access.layout.is_contiguous()
                && repeat.outputs.iter().all(|output| output.0.buffer != access.buffer)
        };
        // Weights that change between runs, as in training, still stay the same from step to step.
        let largest = repeat.params.iter().filter(is_invariant).max_by_key(|(access, _)| access.layout.count());
        let packs = repeat.length >= MIN_STEPS && largest.is_some_and(|(access, _)| outer.steady(access).is_none());
        let steady = |param| {
            let (access, _) = Some(param).filter(is_invariant)?;
            if packs { Some(outer.view(access)) } else { outer.steady(access) }
        };
        let (steady_params, own) = (&Vec::from_iter(repeat.params.iter().map(steady)), RefCell::default());
        let weights = if packs { &own } else { outer.weights };
        let inner =
            Locator { schedules: slice::from_ref(&repeat.body), replica: 0, params, outputs, steady_params, weights };
        let base = |(access, stride): &(Access, isize)| {
            let (view, size) = (outer.view(access), access.dtype.size());
            let first = view.layout.offset * size;
            (view, first, stride * size as isize)
        };
        Ok(Self {
            body: Plan::new(&inner, settings, threads)?,
            length: repeat.length,
            bases: repeat.params.iter().chain(&repeat.outputs).map(base).collect(),
            memory: outer.view(&repeat.memory),
            arena_bytes: repeat.body.arena_bytes,
            weights: packs.then(|| own.take()),
            isa: settings.isa,
        })
    }

    pub fn scratch_len(&self) -> usize {
        self.weights.iter().flatten().map(Weight::copy_len).sum::<usize>() + self.body.scratch_len
    }

    /// # Safety
    /// This is the next task of a run with the bases `outer`.
    pub unsafe fn run(&self, outer: Bases, packed: &[Pointer], mut scratch: &mut [f32], team: &mut Team) -> Result<()> {
        let mut copies = SmallVec::<[Pointer; 16]>::new();
        for weight in self.weights.iter().flatten() {
            let copy = scratch.split_off_mut(..weight.copy_len()).expect("the scratch has room for the copies");
            // SAFETY: the weight is part of an operand of this task.
            weight.packing.fill(self.isa, team, unsafe { weight.view.read(outer) }, copy);
            copies.push(Pointer(copy.as_mut_ptr().cast()));
        }
        let packed = if self.weights.is_some() { &copies } else { packed };
        let arena = self.memory.pointer(outer);
        // SAFETY: the loop's memory has room for the pointers after its arena, whose size is whole cache lines.
        let bases = unsafe { slice::from_raw_parts_mut(arena.add(self.arena_bytes).cast(), self.bases.len() + 1) };
        bases[self.bases.len()] = Pointer(arena);
        for step in 0..self.length as isize {
            for (base, (view, first, stride)) in bases.iter_mut().zip(&self.bases) {
                *base = Pointer(view.pointer(outer).wrapping_add(*first).wrapping_offset(step * stride));
            }
            // SAFETY: each base is one step's element of a view that this task may use, and a body never stops early.
            unsafe { self.body.advance(&mut 0, bases, packed, scratch, team) }?;
        }
        Ok(())
    }
}
