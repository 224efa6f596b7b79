//! Image codecs, colours and patches, and the less common layers of networks.

use crate::registry::Registry;

pub(super) fn declare(_ops: &mut Registry) {}
