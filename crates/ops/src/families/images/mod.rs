//! Images: their files, colours, sizes, boxes and patches.

mod codecs;
mod colours;
mod crops;
mod data_formats;
mod fractional_pools;
mod outlines;
mod patches;
mod random_crops;
mod resampling;
pub(super) mod resize;
mod suppression;
mod warps;

use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    codecs::declare(ops);
    colours::declare(ops);
    crops::declare(ops);
    data_formats::declare(ops);
    fractional_pools::declare(ops);
    outlines::declare(ops);
    patches::declare(ops);
    random_crops::declare(ops);
    resampling::declare(ops);
    resize::declare(ops);
    suppression::declare(ops);
    warps::declare(ops);
}
