//! Copies of a whole second operand in the layout that a kernel reads, which a caller can keep between runs.
#![allow(unsafe_code)]

use parking_lot::Mutex;
use ringstep_threads::Team;

use crate::Isa;
use crate::pack::Pack;
use crate::product::Right;
use crate::split::useful_threads;

/// A layout of a kernel's second operand. Kernels with equal packings can share one copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    /// The operand as a matrix.
    pub(crate) strides: [usize; 2],
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// The copy holds one panel of this many columns after another.
    pub(crate) width: usize,
}

impl Packing {
    /// Floats in the copy.
    pub fn floats(&self) -> usize {
        self.columns.div_ceil(self.width) * self.panel_len()
    }

    fn panel_len(&self) -> usize {
        self.rows * self.width
    }

    /// Fills `copy` from `operand`.
    ///
    /// # Panics
    /// If either is too short.
    pub fn fill(&self, isa: Isa, team: &mut Team, operand: &[f32], copy: &mut [f32]) {
        let (Packing { strides, rows, columns, width }, panel) = (*self, self.panel_len());
        assert!((rows - 1) * strides[0] + (columns - 1) * strides[1] < operand.len(), "the operand is too short");
        let panels = columns.div_ceil(width).div_ceil(useful_threads(self.floats(), team.size()));
        let pieces: Vec<_> = copy[..self.floats()].chunks_mut(panels * panel).map(Mutex::new).collect();
        team.share(pieces.len(), &|piece, _| {
            let first = piece * panels * width;
            let (from, to) = (operand[first * strides[1]..].as_ptr(), pieces[piece].lock().as_mut_ptr());
            let columns = (columns - first).min(panels * width);
            // SAFETY: the columns are inside the operand, and their panels inside this piece.
            unsafe { Pack { from, strides, rows, columns, to, width, panel }.run_on(isa) };
        });
    }

    /// The copy from this row and this panel on.
    pub(crate) fn right(&self, copy: *const f32, row: usize, panel: usize) -> Right {
        let data = copy.wrapping_add(panel * self.panel_len() + row * self.width);
        Right { data, step: self.width, panel: self.panel_len() }
    }
}
