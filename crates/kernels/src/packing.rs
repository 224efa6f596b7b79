//! Copies of a whole second operand in the layout that a kernel reads, which a caller can keep between runs.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use ringstep_threads::Team;

use crate::Isa;
use crate::conv::winograd::POINTS;
use crate::pack::Pack;
use crate::product::Right;
use crate::split::{share, useful_threads};

/// A layout of a kernel's second operand. Kernels with equal packings can share one copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    /// The operand as a matrix.
    pub(crate) strides: [usize; 2],
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// The copy holds one panel of this many columns after another.
    pub(crate) width: usize,
    /// Whether the operand is nine such matrices, and the copy has a plane of panels for each of Winograd's points.
    pub(crate) is_transformed: bool,
}

impl Packing {
    /// Floats in the copy.
    pub fn floats(&self) -> usize {
        if self.is_transformed { POINTS * self.plane_stride() } else { self.panels() * self.panel_len() }
    }

    pub(crate) fn panel_len(&self) -> usize {
        self.rows * self.width
    }

    /// Fills `copy` from `operand`.
    ///
    /// # Panics
    /// If either is too short.
    pub fn fill(&self, isa: Isa, team: &mut Team, operand: &[f32], copy: &mut [f32]) {
        let Packing { strides, rows, columns, is_transformed, .. } = *self;
        let last =
            (rows - 1) * strides[0] + (columns - 1) * strides[1] + if is_transformed { 8 * rows * columns } else { 0 };
        assert!(last < operand.len(), "the operand is too short");
        let parts = useful_threads(self.floats(), team.size()).min(self.panels());
        let copy = AtomicPtr::new(copy[..self.floats()].as_mut_ptr());
        team.share(parts, &|part, _| {
            let (panels, copy) = (share(self.panels(), parts, part), copy.load(Relaxed));
            // SAFETY: both were checked, and these panels belong to this part.
            unsafe {
                match is_transformed {
                    true => self.transform_into(isa, operand.as_ptr(), panels, copy),
                    false => {
                        self.pack(isa, operand.as_ptr(), panels.clone(), copy.add(panels.start * self.panel_len()))
                    }
                }
            }
        });
    }

    /// Packs some panels to `to`.
    ///
    /// # Safety
    /// `operand` is whole, and `to` has room for the panels.
    pub(crate) unsafe fn pack(&self, isa: Isa, operand: *const f32, panels: Range<usize>, to: *mut f32) {
        let (Packing { strides, rows, width, .. }, panel) = (*self, self.panel_len());
        let columns = self.columns_of(&panels);
        let from = operand.wrapping_add(columns.start * strides[1]);
        // SAFETY: the caller's promise.
        unsafe { Pack { from, strides, rows, columns: columns.len(), to, width, panel }.run_on(isa) };
    }

    pub(crate) fn panels(&self) -> usize {
        self.columns.div_ceil(self.width)
    }

    pub(crate) fn columns_of(&self, panels: &Range<usize>) -> Range<usize> {
        panels.start * self.width..self.columns.min(panels.end * self.width)
    }

    /// The copy from this row and this panel on.
    pub(crate) fn right(&self, copy: *const f32, row: usize, panel: usize) -> Right {
        let data = copy.wrapping_add(panel * self.panel_len() + row * self.width);
        Right { data, step: self.width, panel: self.panel_len(), next: 0 }
    }
}
