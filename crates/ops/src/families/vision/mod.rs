//! Image codecs, colours and patches, and the less common layers of networks.

mod codecs;
mod colours;
mod ctc_decoders;
mod ctc_loss;
mod data_formats;
mod debugging;
mod fake_quantization;
mod fractional_pools;
mod orchestration;
mod outlines;
mod patches;
mod quantization;
mod random_crops;
mod ranking;
mod recurrent;
mod support;
mod warps;

use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    codecs::declare(ops);
    colours::declare(ops);
    ctc_decoders::declare(ops);
    ctc_loss::declare(ops);
    data_formats::declare(ops);
    debugging::declare(ops);
    fake_quantization::declare(ops);
    fractional_pools::declare(ops);
    orchestration::declare(ops);
    outlines::declare(ops);
    patches::declare(ops);
    quantization::declare(ops);
    random_crops::declare(ops);
    ranking::declare(ops);
    recurrent::declare(ops);
    warps::declare(ops);
}
