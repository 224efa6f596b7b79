//! Complex numbers, spectra, factorizations, special functions and random distributions.

mod audio;
mod banded;
mod candidates;
pub(super) mod complex;
mod distributions;
pub(super) mod draws;
mod factorizations;
mod fourier;
mod matrices;
mod sequences;
mod shuffles;
mod special;
pub(super) mod stream;
mod systems;
mod truncated;

use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    audio::declare(ops);
    banded::declare(ops);
    candidates::declare(ops);
    complex::declare(ops);
    distributions::declare(ops);
    factorizations::declare(ops);
    fourier::declare(ops);
    sequences::declare(ops);
    shuffles::declare(ops);
    special::declare(ops);
    systems::declare(ops);
    truncated::declare(ops);
}
