//! Strings, lookup tables, records, and sparse and ragged features.

use crate::registry::Registry;

pub(super) fn declare(_ops: &mut Registry) {}
