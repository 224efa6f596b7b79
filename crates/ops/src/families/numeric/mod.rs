//! Complex numbers, spectra, factorizations, special functions and random distributions.

use crate::registry::Registry;

pub(super) fn declare(_ops: &mut Registry) {}
