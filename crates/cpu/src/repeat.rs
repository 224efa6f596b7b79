//! Counted loops: one plan that runs again and again, with bases that move along the sequences and stacks.
#![allow(unsafe_code)]

use std::slice;

use ringstep_ir::schedule::{self, Access};
use ringstep_tensor::Result;
use ringstep_threads::Team;

use crate::Settings;
use crate::plan::Plan;
use crate::view::{Bases, Locator, Pointer, View};

pub(crate) struct Repeat {
    pub body: Plan,
    length: usize,
    /// For each of the body's parameters and outputs, all its steps, and the bytes to the first and between two.
    bases: Vec<(View, usize, isize)>,
    memory: View,
    arena_bytes: usize,
}

impl Repeat {
    pub fn new(repeat: &schedule::Repeat, outer: &Locator, settings: Settings, threads: usize) -> Result<Self> {
        let (params, outputs) = (repeat.params.len(), repeat.outputs.len());
        let steady = |(access, stride): &(Access, isize)| {
            outer.steady(access).filter(|_| *stride == 0 && access.layout.is_contiguous())
        };
        let steady_params = &Vec::from_iter(repeat.params.iter().map(steady));
        let inner =
            Locator { schedules: slice::from_ref(&repeat.body), replica: 0, params, outputs, steady_params, ..*outer };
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
        })
    }

    /// # Safety
    /// This is the next task of a run with the bases `outer`.
    pub unsafe fn run(&self, outer: Bases, packed: &[Pointer], scratch: &mut [f32], team: &mut Team) -> Result<()> {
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
