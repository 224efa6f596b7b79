//! Hash buckets, fingerprints and feature crosses.

use ringstep_tensor::{DType, Result, Tensor, bail, ensure};
use ringstep_text::cross::{Crosses, Feature};
use ringstep_text::hash::{fingerprint, keyed, murmur};

use crate::Kernel::Host;
use crate::Lowering;
use crate::families::common::{expect_rank, natural, sizes_tensor};
use crate::families::ragged::{Splits, as_coordinates};
use crate::registry::Registry;

const SEPARATOR: &[u8] = b"_X_";

pub(super) fn declare(ops: &mut Registry) {
    let mut op = |declaration, lower| ops.declare(declaration, Host(lower));
    op("StringToHashBucket(string_tensor: string) -> (output: int64) {num_buckets: int}", |cx| buckets(cx, murmur));
    op("StringToHashBucketFast(input: string) -> (output: int64) {num_buckets: int}", |cx| buckets(cx, fingerprint));
    op("StringToHashBucketStrong(input: string) -> (output: int64) {num_buckets: int, key: list(int)}", |cx| {
        let key = key(&cx.attr::<Vec<i64>>("key")?)?;
        buckets(cx, |text| keyed(key, text))
    });
    op("Fingerprint(data: T, method: string) -> (fingerprint: uint8) {T: type}", fingerprints);
    op(
        "SparseCross(indices: N*int64, values: sparse_types, shapes: N*int64, dense_inputs: dense_types) \
         -> (output_indices: int64, output_values: out_type, output_shape: int64) {N: int, hashed_output: bool, \
         num_buckets: int, hash_key: int, sparse_types: list(type), dense_types: list(type), out_type: type, \
         internal_type: type}",
        |cx| {
            let features = sparse_and_dense(cx)?;
            cross_sparsely(cx, &features, |cx, crosses| by_attributes(cx, crosses, &features))
        },
    );
    op(
        "SparseCrossV2(indices: N*int64, values: sparse_types, shapes: N*int64, dense_inputs: dense_types, \
         sep: string) -> (output_indices: int64, output_values: string, output_shape: int64) {N: int, \
         sparse_types: list(type), dense_types: list(type)}",
        |cx| {
            let (features, separator) = (sparse_and_dense(cx)?, cx.string(cx.input_count() - 1)?);
            cross_sparsely(cx, &features, |_, crosses| crosses.joined(&separator))
        },
    );
    op(
        "SparseCrossHashed(indices: N*int64, values: sparse_types, shapes: N*int64, dense_inputs: dense_types, \
         num_buckets: int64, strong_hash: bool, salt: int64) -> (output_indices: int64, output_values: int64, \
         output_shape: int64) {N: int, sparse_types: list(type), dense_types: list(type)}",
        cross_salted,
    );
    op(
        "RaggedCross(ragged_values: ragged_values_types, ragged_row_splits: ragged_splits_types, \
         sparse_indices: Nsparse*int64, sparse_values: sparse_values_types, sparse_shape: Nsparse*int64, \
         dense_inputs: dense_types) -> (output_values: out_values_type, output_row_splits: out_row_splits_type) \
         {Nsparse: int, input_order: string, hashed_output: bool, num_buckets: int, hash_key: int, \
         ragged_values_types: list(type), ragged_splits_types: list(type), sparse_values_types: list(type), \
         dense_types: list(type), out_values_type: type, out_row_splits_type: type}",
        cross_ragged,
    );
}

fn key(numbers: &[i64]) -> Result<[u64; 2]> {
    let &[first, second] = numbers else { bail!(InvalidArgument, "a key has 2 numbers, not {}", numbers.len()) };
    Ok([first as u64, second as u64])
}

fn buckets(cx: &mut Lowering, hash: impl Fn(&[u8]) -> u64 + Sync) -> Result<()> {
    let count = cx.attr::<usize>("num_buckets")? as u64;
    ensure!(count > 0, "num_buckets cannot be 0");
    cx.measure_strings(|text| Ok((hash(text) % count) as i64))
}

fn fingerprints(cx: &mut Lowering) -> Result<()> {
    let (data, method, rows) = (cx.known(0)?, cx.string(1)?, cx.input(0)?.size(0)?);
    ensure!(method == b"farmhash64", "the only method is farmhash64");
    let of_strings =
        data.strings().map(|texts| Vec::from_iter(texts.iter().flat_map(|text| fingerprint(text).to_le_bytes())));
    let bytes = of_strings.as_deref().unwrap_or(data.bytes());
    let (width, is_done) = (bytes.len() / rows.max(1), of_strings.is_ok() && data.count() == rows);
    cx.output_constant(Tensor::filled_by(DType::U8, [rows, 8].into(), |result| {
        for (row, result) in result.chunks_exact_mut(8).enumerate() {
            let row = &bytes[row * width..][..width];
            let print = fingerprint(row).to_le_bytes();
            result.copy_from_slice(if is_done { row } else { &print });
        }
        Ok(())
    })?)
}

/// The sparse matrix whose indices, values and shape are these inputs.
fn sparse(cx: &mut Lowering, [indices, values, shape]: [usize; 3]) -> Result<Feature> {
    let (found, values, shape) = (cx.input(indices)?.shape(), cx.known(values)?, cx.ints(shape)?);
    let fits = shape.len() == 2 && values.shape().rank() == 1 && found[..] == [values.count(), 2];
    ensure!(fits, "indices of shape {found} and values of shape {} are no sparse matrix", values.shape());
    let rows = Vec::from_iter(cx.ints(indices)?.into_iter().step_by(2));
    Ok(Feature { values, splits: Splits::of_row_ids(&rows, natural(shape[0], "a size")?)?.0 })
}

fn dense(cx: &mut Lowering, index: usize) -> Result<Feature> {
    expect_rank(cx.input(index)?, 2, "a dense input")?;
    let values = cx.known(index)?;
    Ok(Feature { splits: Splits::of_lengths(std::iter::repeat_n(values.shape()[1], values.shape()[0]))?.0, values })
}

fn sparse_and_dense(cx: &mut Lowering) -> Result<Vec<Feature>> {
    let (count, dense_count) = (cx.attr::<usize>("N")?, cx.attr::<Vec<DType>>("dense_types")?.len());
    ensure!(cx.attr::<Vec<DType>>("sparse_types")?.len() == count, "there must be as many values as indices");
    let feature =
        |index| if index < count { sparse(cx, [index, count + index, 2 * count + index]) } else { dense(cx, index) };
    (0..count).chain(3 * count..3 * count + dense_count).map(feature).collect()
}

fn cross_sparsely(
    cx: &mut Lowering,
    features: &[Feature],
    make: impl FnOnce(&Lowering, &Crosses) -> Result<Tensor>,
) -> Result<()> {
    let crosses = Crosses::of(features)?;
    let ([indices, shape], values) = (as_coordinates(&[&crosses.splits])?, make(cx, &crosses)?);
    [indices, values, shape].into_iter().try_for_each(|part| cx.output_constant(part))
}

fn by_attributes(cx: &Lowering, crosses: &Crosses, features: &[Feature]) -> Result<Tensor> {
    if !cx.attr("hashed_output")? {
        return crosses.joined(SEPARATOR);
    }
    let hashes = features.iter().map(|feature| feature.hashes(fingerprint, |value| value as u64));
    Ok(crosses.hashed(
        &hashes.collect::<Result<Vec<_>>>()?,
        Some(cx.attr::<i64>("hash_key")? as u64),
        cx.attr("num_buckets")?,
    ))
}

fn cross_salted(cx: &mut Lowering) -> Result<()> {
    let (features, last, sparse_count) = (sparse_and_dense(cx)?, cx.input_count() - 1, cx.attr::<usize>("N")?);
    let (buckets, is_strong, salt) =
        (cx.int(last - 2)?, cx.known(last - 1)?.item::<i32>()? != 0, key(&cx.ints(last)?)?);
    let hash = |bytes: &[u8]| if is_strong { keyed(salt, bytes) } else { fingerprint(bytes) };
    // TensorFlow hashes only the low half of an integer, and takes a dense one as it is unless the hash is strong.
    let hashes = features.iter().enumerate().map(|(at, feature)| {
        feature.hashes(hash, |value| {
            if is_strong || at < sparse_count { hash(&(value as u32).to_le_bytes()) } else { value as u64 }
        })
    });
    let hashes = hashes.collect::<Result<Vec<_>>>()?;
    cross_sparsely(cx, &features, |_, crosses| Ok(crosses.hashed(&hashes, None, buckets)))
}

fn cross_ragged(cx: &mut Lowering) -> Result<()> {
    let count = |name| cx.attr::<Vec<DType>>(name).map(|dtypes| dtypes.len());
    let [ragged, sparse_count, dense_count] =
        [count("ragged_values_types")?, count("sparse_values_types")?, count("dense_types")?];
    let order = cx.bytes_attr("input_order")?;
    let letters = b"RSD".map(|kind| order.iter().filter(|&&letter| letter == kind).count());
    let fits = count("ragged_splits_types")? == ragged && cx.attr::<usize>("Nsparse")? == sparse_count;
    ensure!(fits && letters == [ragged, sparse_count, dense_count], "input_order does not fit the inputs");
    let (mut next, mut features) = ([0, 2 * ragged, 2 * ragged + 3 * sparse_count], Vec::new());
    for letter in order {
        let Some(kind) = b"RSD".iter().position(|&kind| kind == letter) else {
            bail!(InvalidArgument, "input_order may hold only R, S and D")
        };
        let at = next[kind];
        next[kind] += 1;
        features.push(match letter {
            b'R' => {
                let (values, splits) = (cx.known(at)?, Splits::input(cx, ragged + at)?);
                splits.check_total(values.count()).map(|()| Feature { values, splits: splits.0 })?
            }
            b'S' => sparse(cx, [at, at + sparse_count, at + 2 * sparse_count])?,
            _ => dense(cx, at)?,
        });
    }
    let crosses = Crosses::of(&features)?;
    cx.output_constant(by_attributes(cx, &crosses, &features)?)?;
    cx.output_constant(sizes_tensor(&crosses.splits, cx.attr("out_row_splits_type")?)?)
}
