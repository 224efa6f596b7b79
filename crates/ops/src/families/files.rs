//! Reading and writing files and checkpoints. The runtime runs these, as it knows which paths are allowed.

use ringstep_tensor::{Result, Tensor, ensure};

use crate::Kernel::{Host, Runtime};
use crate::Lowering;
use crate::registry::Registry;

/// Whether ops of this type read or write files, be they supported or not.
pub fn touches_files(op: &str) -> bool {
    const NAMES: [&str; 7] = [
        "MergeV2Checkpoints",
        "ImmutableConst",
        "GenerateVocabRemapping",
        "LoadAndRemapMatrix",
        "FixedUnigramCandidateSampler",
        "Save",
        "Restore",
    ];
    const PARTS: [&str; 6] = ["File", "SaveV2", "RestoreV2", "SaveSlices", "RestoreSlice", "Reader"];
    !op.starts_with("Sharded") && (NAMES.contains(&op) || PARTS.iter().any(|part| op.contains(part)))
}

pub(super) fn declare(ops: &mut Registry) {
    for declaration in [
        "ReadFile(filename: string) -> (contents: string)",
        "WriteFile(filename: string, contents: string)",
        "MatchingFiles(pattern: string) -> (filenames: string)",
        "SaveV2(prefix: string, tensor_names: string, shape_and_slices: string, tensors: dtypes) {dtypes: list(type)}",
        "RestoreV2(prefix: string, tensor_names: string, shape_and_slices: string) -> (tensors: dtypes) \
         {dtypes: list(type)}",
        "MergeV2Checkpoints(checkpoint_prefixes: string, destination_prefix: string) {delete_old_dirs: bool = true, \
         allow_missing_files: bool = false}",
    ] {
        ops.declare(declaration, Runtime);
    }
    ops.declare(
        "ShardedFilename(basename: string, shard: int32, num_shards: int32) -> (filename: string)",
        Host(|cx| {
            let shard = format!("{:05}", cx.int(1)?);
            shard_name(cx, &shard)
        }),
    );
    ops.declare(
        "ShardedFilespec(basename: string, num_shards: int32) -> (filename: string)",
        Host(|cx| shard_name(cx, "?????")),
    );
}

fn shard_name(cx: &mut Lowering, shard: &str) -> Result<()> {
    let (base, count) = (cx.known(0)?, cx.int(cx.input_count() - 1)?);
    ensure!(base.shape().rank() == 0, "the base name must be a scalar");
    cx.output_constant(Tensor::string([&base.strings()?[0][..], format!("-{shard}-of-{count:05}").as_bytes()].concat()))
}
