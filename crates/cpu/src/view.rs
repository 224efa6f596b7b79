//! Where a kernel finds its operands: places that are fixed when it is compiled, relative to bases given per run.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::slice;

use bytemuck::Pod;
use ringstep_ir::Layout;
use ringstep_ir::schedule::{Access, Memory, Schedule};
use ringstep_tensor::Tensor;

use crate::kept::Weight;

/// The start of a parameter, an output or an arena.
#[derive(Clone, Copy)]
pub(crate) struct Pointer(pub *mut u8);

// SAFETY: a pointer is only an address. The schedule decides which thread may touch what, and when.
unsafe impl Send for Pointer {}
// SAFETY: as above.
unsafe impl Sync for Pointer {}

/// The bases of one run: the parameters, then the outputs, then each replica's arena.
pub(crate) type Bases<'a> = &'a [Pointer];

#[derive(Clone)]
enum Base {
    Listed(usize),
    Constant(Tensor),
}

/// The smallest stretch of memory that holds a strided view.
#[derive(Clone)]
pub(crate) struct View {
    base: Base,
    start: usize,
    bytes: usize,
    /// Collapsed, with addresses counted from the start of the stretch.
    pub layout: Layout,
}

impl View {
    /// The index of its base, unless it is in a constant. For a [steady](Locator::steady) view that is a parameter's.
    pub fn param(&self) -> Option<usize> {
        if let Base::Listed(index) = self.base { Some(index) } else { None }
    }

    /// The start of a parameter.
    pub fn of_param(index: usize) -> Self {
        Self { base: Base::Listed(index), start: 0, bytes: 0, layout: Layout { offset: 0, axes: Default::default() } }
    }

    #[inline]
    pub fn pointer(&self, bases: Bases) -> *mut u8 {
        match &self.base {
            Base::Listed(index) => bases[*index].0,
            Base::Constant(tensor) => tensor.bytes().as_ptr().cast_mut(),
        }
        .wrapping_add(self.start)
    }

    /// # Safety
    /// `bases` are those of a run that is in progress, and the view's step is the one being run.
    pub unsafe fn read<'a, T: Pod>(&self, bases: Bases<'a>) -> &'a [T] {
        // SAFETY: the schedule keeps a step's operands inside their buffers and unwritten while it runs.
        bytemuck::cast_slice(unsafe { slice::from_raw_parts(self.pointer(bases), self.bytes) })
    }

    /// # Safety
    /// As for `read`; the step writes the view, and makes no other slice of it meanwhile.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn write<'a, T: Pod>(&self, bases: Bases<'a>) -> &'a mut [T] {
        // SAFETY: the schedule keeps a step's result inside its buffer and apart from all that is in use.
        bytemuck::cast_slice_mut(unsafe { slice::from_raw_parts_mut(self.pointer(bases), self.bytes) })
    }
}

/// Turns one replica's accesses into views.
pub(crate) struct Locator<'a> {
    pub schedules: &'a [Schedule],
    pub replica: usize,
    pub params: usize,
    pub outputs: usize,
    /// For each parameter that stays the same from run to run, where it starts among the bases of the whole run.
    pub steady_params: &'a [Option<View>],
    /// The weights that kernels would have packed, in the order of their numbers.
    pub weights: &'a RefCell<Vec<Weight>>,
}

impl Locator<'_> {
    /// A view of a constant or a steady parameter, among the bases of the whole run even inside a loop.
    pub fn steady(&self, access: &Access) -> Option<View> {
        let view = self.view(access);
        let Some(index) = view.param() else { return Some(view) };
        let whole = self.steady_params.get(index)?.as_ref()?;
        Some(View { base: whole.base.clone(), start: whole.start + view.start, ..view })
    }

    pub fn view(&self, access: &Access) -> View {
        let buffer = &self.schedules[self.replica].buffers[access.buffer];
        let (base, offset) = match buffer.memory {
            Memory::Param(index) => (Base::Listed(index), 0),
            Memory::Output(index) => (Base::Listed(self.params + index), 0),
            Memory::Constant(ref tensor) => (Base::Constant(tensor.clone()), 0),
            Memory::Arena(offset) => (Base::Listed(self.params + self.outputs + self.replica), offset),
            Memory::Peer { replica, slot } => {
                let shared = Access { buffer: self.schedules[replica].shared[slot], ..access.clone() };
                return Self { replica, ..*self }.view(&shared);
            }
        };
        let (mut layout, size) = (access.layout.collapsed(), access.dtype.size());
        if layout.count() == 0 {
            return View { base, start: offset, bytes: 0, layout };
        }
        let reaches = || layout.axes.iter().map(|&(len, stride)| (len as isize - 1) * stride);
        let first = layout.offset.wrapping_add_signed(reaches().filter(|&reach| reach < 0).sum());
        let last = layout.offset.wrapping_add_signed(reaches().filter(|&reach| reach > 0).sum());
        assert!(first <= last && (last + 1) * size <= buffer.bytes, "a view reaches outside its buffer");
        layout.offset -= first;
        View { base, start: offset + first * size, bytes: (last + 1 - first) * size, layout }
    }
}
