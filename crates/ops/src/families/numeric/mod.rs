//! Complex numbers, spectra, factorizations and special functions.

mod audio;
mod banded;
pub(super) mod complex;
mod factorizations;
mod fourier;
mod matrices;
mod sequences;
pub(super) mod special;
mod systems;

use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    audio::declare(ops);
    banded::declare(ops);
    complex::declare(ops);
    factorizations::declare(ops);
    fourier::declare(ops);
    sequences::declare(ops);
    special::declare(ops);
    systems::declare(ops);
}
