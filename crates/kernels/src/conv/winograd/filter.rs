//! Transforms the filter into one plane of packed panels for each point.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::tiles::{Convert, Planes, odd_lines};
use super::transform::Filter;
use crate::pack::Pack;
use crate::plan::Carver;
use crate::split::chunks;
use crate::{Isa, Packing};

/// Rows of a panel that are transformed at once, so that their nine taps stay in L1.
const ROWS: usize = 16;

impl Packing {
    /// Floats between the planes of a whole copy.
    pub(crate) fn plane_stride(&self) -> usize {
        odd_lines(self.panels() * self.panel_len())
    }

    pub(super) fn carve_taps(&self, scratch: &mut Carver) -> Planes {
        Planes::carve(scratch, 9, ROWS, self.width)
    }

    /// Puts some panels at the start of each of the planes `to`.
    ///
    /// # Safety
    /// `filter` is whole, the planes have room, and `taps` are [carved](Self::carve_taps).
    pub(super) unsafe fn transform(
        &self,
        isa: Isa,
        filter: *const f32,
        panels: Range<usize>,
        to: Planes,
        taps: Planes,
    ) {
        let Packing { strides, rows: depth, width, .. } = *self;
        for rows in chunks(0..depth, ROWS) {
            for (panel, columns) in chunks(self.columns_of(&panels), width).enumerate() {
                // SAFETY: a piece of each tap, and its place in the planes.
                unsafe {
                    let first = filter.add(rows.start * strides[0] + columns.start * strides[1]);
                    for tap in 0..9 {
                        let (from, to) = (first.add(tap * depth * self.columns), taps.plane(tap));
                        Pack { from, strides, rows: rows.len(), columns: columns.len(), to, width, panel: 0 }
                            .run_on(isa);
                    }
                    let to = to.shifted((panel * depth + rows.start) * width);
                    isa.execute(&Convert::<Filter> { from: taps, to, len: rows.len() * width, transform: PhantomData });
                }
            }
        }
    }

    /// Puts some panels in their places in a whole copy.
    ///
    /// # Safety
    /// `filter` and `copy` are whole, and nobody else uses these panels.
    pub(crate) unsafe fn transform_into(&self, isa: Isa, filter: *const f32, panels: Range<usize>, copy: *mut f32) {
        let mut scratch = vec![0.0; Carver::measure(|scratch| self.carve_taps(scratch))];
        let taps = self.carve_taps(&mut Carver::new(scratch.as_mut_ptr()));
        let to = Planes { data: copy, pitch: self.width, stride: self.plane_stride() };
        // SAFETY: the caller's promise.
        unsafe { self.transform(isa, filter, panels.clone(), to.shifted(panels.start * self.panel_len()), taps) };
    }
}
