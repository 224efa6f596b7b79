//! Parsing `tf.train.Example` and `tf.train.SequenceExample` records.

use ringstep_tensor::{ByteString, DType, PartialShape, Result, Tensor, ensure, error};
use ringstep_text::example::{self, Found, Layout, Wanted};
use ringstep_text::parts::Share;

use crate::Kernel::Host;
use crate::Lowering;
use crate::families::common::{expect_rank, sizes_tensor};
use crate::families::ragged::as_coordinates;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    let mut op = |declaration, lower| ops.declare(declaration, Host(lower));
    op("DecodeJSONExample(json_examples: string) -> (binary_examples: string)", |cx| {
        cx.map_strings(example::from_json)
    });
    op(
        "ParseExample(serialized: string, names: string, sparse_keys: Nsparse*string, dense_keys: Ndense*string, \
         dense_defaults: Tdense) -> (sparse_indices: Nsparse*int64, sparse_values: sparse_types, \
         sparse_shapes: Nsparse*int64, dense_values: Tdense) {Nsparse: int, Ndense: int, sparse_types: list(type), \
         Tdense: list(type), dense_shapes: list(shape)}",
        |cx| {
            expect_rank(cx.input(0)?, 1, "the input")?;
            let ([sparse, dense], defaults) = keys_one_by_one(cx, 2, ["Nsparse", "Ndense"])?;
            features(cx, &EXAMPLE, [sparse, dense, Vec::new()], defaults)
        },
    );
    op(
        "ParseExampleV2(serialized: string, names: string, sparse_keys: string, dense_keys: string, \
         ragged_keys: string, dense_defaults: Tdense) -> (sparse_indices: num_sparse*int64, \
         sparse_values: sparse_types, sparse_shapes: num_sparse*int64, dense_values: Tdense, \
         ragged_values: ragged_value_types, ragged_row_splits: ragged_split_types) {Tdense: list(type), \
         num_sparse: int, sparse_types: list(type), ragged_value_types: list(type), ragged_split_types: list(type), \
         dense_shapes: list(shape)}",
        |cx| keys_in_vectors(cx, 2).and_then(|keys| features(cx, &EXAMPLE, keys, 5)),
    );
    op(
        "ParseSingleExample(serialized: string, dense_defaults: Tdense) -> (sparse_indices: num_sparse*int64, \
         sparse_values: sparse_types, sparse_shapes: num_sparse*int64, dense_values: Tdense) {num_sparse: int, \
         sparse_keys: list(string), dense_keys: list(string), sparse_types: list(type), Tdense: list(type), \
         dense_shapes: list(shape)}",
        |cx| {
            expect_rank(cx.input(0)?, 0, "the input")?;
            features(cx, &EXAMPLE, keys_in_attributes(cx, "")?, 1)
        },
    );
    op(
        "ParseSequenceExample(serialized: string, debug_name: string, context_dense_defaults: Tcontext_dense) \
         -> (context_sparse_indices: Ncontext_sparse*int64, context_sparse_values: context_sparse_types, \
         context_sparse_shapes: Ncontext_sparse*int64, context_dense_values: Tcontext_dense, \
         feature_list_sparse_indices: Nfeature_list_sparse*int64, \
         feature_list_sparse_values: feature_list_sparse_types, \
         feature_list_sparse_shapes: Nfeature_list_sparse*int64, \
         feature_list_dense_values: feature_list_dense_types, feature_list_dense_lengths: Nfeature_list_dense*int64) \
         {feature_list_dense_missing_assumed_empty: list(string), context_sparse_keys: list(string), \
         context_dense_keys: list(string), feature_list_sparse_keys: list(string), \
         feature_list_dense_keys: list(string), Ncontext_sparse: int = 0, Ncontext_dense: int = 0, \
         Nfeature_list_sparse: int = 0, Nfeature_list_dense: int = 0, context_sparse_types: list(type) = [], \
         Tcontext_dense: list(type) = [], feature_list_dense_types: list(type) = [], \
         context_dense_shapes: list(shape) = [], feature_list_sparse_types: list(type) = [], \
         feature_list_dense_shapes: list(shape) = []}",
        |cx| {
            features(cx, &CONTEXT, keys_in_attributes(cx, "context_")?, 2)?;
            let (keys, optional) =
                (keys_in_attributes(cx, "feature_list_")?, names(cx, "feature_list_dense_missing_assumed_empty")?);
            let may_be_absent = Vec::from_iter(keys[1].iter().map(|key| optional.contains(key)));
            sequences(cx, keys, &may_be_absent, true)
        },
    );
    op(
        "ParseSequenceExampleV2(serialized: string, debug_name: string, context_sparse_keys: string, \
         context_dense_keys: string, context_ragged_keys: string, feature_list_sparse_keys: string, \
         feature_list_dense_keys: string, feature_list_ragged_keys: string, \
         feature_list_dense_missing_assumed_empty: bool, context_dense_defaults: Tcontext_dense) \
         -> (context_sparse_indices: Ncontext_sparse*int64, context_sparse_values: context_sparse_types, \
         context_sparse_shapes: Ncontext_sparse*int64, context_dense_values: Tcontext_dense, \
         context_ragged_values: context_ragged_value_types, context_ragged_row_splits: context_ragged_split_types, \
         feature_list_sparse_indices: Nfeature_list_sparse*int64, \
         feature_list_sparse_values: feature_list_sparse_types, \
         feature_list_sparse_shapes: Nfeature_list_sparse*int64, \
         feature_list_dense_values: feature_list_dense_types, feature_list_dense_lengths: Nfeature_list_dense*int64, \
         feature_list_ragged_values: feature_list_ragged_value_types, \
         feature_list_ragged_outer_splits: feature_list_ragged_split_types, \
         feature_list_ragged_inner_splits: feature_list_ragged_split_types) {Ncontext_sparse: int = 0, \
         Tcontext_dense: list(type) = [], context_sparse_types: list(type) = [], \
         context_ragged_value_types: list(type) = [], context_ragged_split_types: list(type) = [], \
         context_dense_shapes: list(shape) = [], Nfeature_list_sparse: int = 0, Nfeature_list_dense: int = 0, \
         feature_list_dense_types: list(type) = [], feature_list_sparse_types: list(type) = [], \
         feature_list_ragged_value_types: list(type) = [], feature_list_ragged_split_types: list(type) = [], \
         feature_list_dense_shapes: list(shape) = []}",
        |cx| {
            keys_in_vectors(cx, 2).and_then(|keys| features(cx, &CONTEXT, keys, 9))?;
            let (keys, flags) = (keys_in_vectors(cx, 5)?, cx.known(8)?.to_vec::<u8>()?);
            sequences(cx, keys, &Vec::from_iter(flags.into_iter().map(|flag| flag != 0)), true)
        },
    );
    op(
        "ParseSingleSequenceExample(serialized: string, feature_list_dense_missing_assumed_empty: string, \
         context_sparse_keys: Ncontext_sparse*string, context_dense_keys: Ncontext_dense*string, \
         feature_list_sparse_keys: Nfeature_list_sparse*string, feature_list_dense_keys: Nfeature_list_dense*string, \
         context_dense_defaults: Tcontext_dense, debug_name: string) \
         -> (context_sparse_indices: Ncontext_sparse*int64, context_sparse_values: context_sparse_types, \
         context_sparse_shapes: Ncontext_sparse*int64, context_dense_values: Tcontext_dense, \
         feature_list_sparse_indices: Nfeature_list_sparse*int64, \
         feature_list_sparse_values: feature_list_sparse_types, \
         feature_list_sparse_shapes: Nfeature_list_sparse*int64, \
         feature_list_dense_values: feature_list_dense_types) {Ncontext_sparse: int = 0, Ncontext_dense: int = 0, \
         Nfeature_list_sparse: int = 0, Nfeature_list_dense: int = 0, context_sparse_types: list(type) = [], \
         Tcontext_dense: list(type) = [], feature_list_dense_types: list(type) = [], \
         context_dense_shapes: list(shape) = [], feature_list_sparse_types: list(type) = [], \
         feature_list_dense_shapes: list(shape) = []}",
        |cx| {
            expect_rank(cx.input(0)?, 0, "the input")?;
            let counts = ["Ncontext_sparse", "Ncontext_dense", "Nfeature_list_sparse", "Nfeature_list_dense"];
            let (([sparse, dense, sparse_lists, dense_lists], defaults), optional) =
                (keys_one_by_one(cx, 2, counts)?, cx.known(1)?);
            features(cx, &CONTEXT, [sparse, dense, Vec::new()], defaults)?;
            let optional = optional.strings()?;
            let may_be_absent = Vec::from_iter(dense_lists.iter().map(|key| optional.contains(key)));
            sequences(cx, [sparse_lists, dense_lists, Vec::new()], &may_be_absent, false)
        },
    );
}

type Names = Vec<ByteString>;

/// The attributes that describe one part of a record.
struct Part {
    /// Of the sparse, the dense and the ragged features.
    dtypes: [&'static str; 3],
    shapes: &'static str,
    split_dtypes: &'static str,
}

const EXAMPLE: Part = Part {
    dtypes: ["sparse_types", "Tdense", "ragged_value_types"],
    shapes: "dense_shapes",
    split_dtypes: "ragged_split_types",
};
const CONTEXT: Part = Part {
    dtypes: ["context_sparse_types", "Tcontext_dense", "context_ragged_value_types"],
    shapes: "context_dense_shapes",
    split_dtypes: "context_ragged_split_types",
};
const LISTS: Part = Part {
    dtypes: ["feature_list_sparse_types", "feature_list_dense_types", "feature_list_ragged_value_types"],
    shapes: "feature_list_dense_shapes",
    split_dtypes: "feature_list_ragged_split_types",
};

/// Lists of scalar inputs whose lengths are attributes, and the position of the input after them.
fn keys_one_by_one<const N: usize>(
    cx: &mut Lowering,
    mut next: usize,
    counts: [&str; N],
) -> Result<([Names; N], usize)> {
    let mut lists = counts.map(|_| Vec::new());
    for (list, count) in lists.iter_mut().zip(counts) {
        *list = (next..next + cx.attr::<usize>(count)?)
            .map(|index| cx.string(index).map(Into::into))
            .collect::<Result<_>>()?;
        next += list.len();
    }
    Ok((lists, next))
}

fn keys_in_vectors(cx: &mut Lowering, first: usize) -> Result<[Names; 3]> {
    let mut keys = |index| Ok::<_, ringstep_tensor::Error>(cx.known(index)?.strings()?.to_vec());
    Ok([keys(first)?, keys(first + 1)?, keys(first + 2)?])
}

fn names(cx: &Lowering, attribute: &str) -> Result<Names> {
    Ok(cx.attr::<Vec<String>>(attribute)?.into_iter().map(Into::into).collect())
}

fn keys_in_attributes(cx: &Lowering, prefix: &str) -> Result<[Names; 3]> {
    Ok([names(cx, &format!("{prefix}sparse_keys"))?, names(cx, &format!("{prefix}dense_keys"))?, Vec::new()])
}

/// What was found for the sparse, the dense and the ragged features of a part.
struct Parsed {
    found: [Vec<Found>; 3],
    split_dtypes: Vec<DType>,
    /// Whether the input is one record, so that the results have no axis for records.
    is_single: bool,
}

impl Part {
    fn read(
        &self,
        cx: &mut Lowering,
        keys: [Names; 3],
        dense_layout: impl Fn(&mut Lowering, usize, PartialShape) -> Result<Layout>,
        read: impl FnOnce(&[ByteString], &[Wanted], Share) -> Result<Vec<Found>>,
    ) -> Result<Parsed> {
        let (records, counts) = (cx.known(0)?, keys.each_ref().map(Vec::len));
        ensure!(
            records.shape().rank() <= 1,
            "the input must be a scalar or a vector, not of shape {}",
            records.shape()
        );
        let (shapes, split_dtypes): (Vec<PartialShape>, Vec<DType>) =
            (cx.attr(self.shapes)?, cx.attr_or(self.split_dtypes, Vec::new())?);
        ensure!(
            [shapes.len(), split_dtypes.len()] == counts[1..],
            "the keys do not fit {} or {}",
            self.shapes,
            self.split_dtypes
        );
        let mut wanted = Vec::new();
        for (kind, (keys, attribute)) in keys.into_iter().zip(self.dtypes).enumerate() {
            let dtypes: Vec<DType> = cx.attr_or(attribute, Vec::new())?;
            ensure!(dtypes.len() == keys.len(), "{} keys do not fit {attribute}", keys.len());
            for (at, (name, dtype)) in keys.into_iter().zip(dtypes).enumerate() {
                let layout = if kind == 1 { dense_layout(cx, at, shapes[at].clone())? } else { Layout::Ragged };
                wanted.push(Wanted { name: name.to_vec(), dtype, layout });
            }
        }
        let mut found =
            read(records.strings()?, &wanted, &|times, job| cx.tracer.environment.share(times, job))?.into_iter();
        let found = counts.map(|count| found.by_ref().take(count).collect());
        Ok(Parsed { found, split_dtypes, is_single: records.shape().rank() == 0 })
    }
}

impl Parsed {
    /// Outputs all indices, all values and all shapes of the sparse features, and then the dense ones.
    fn output_sparse_and_dense(&self, cx: &mut Lowering, has_steps: bool) -> Result<()> {
        let (skipped, mut parts) = (usize::from(self.is_single), [const { Vec::new() }; 3]);
        for Found { values, splits, steps } in &self.found[0] {
            let [indices, shape] = as_coordinates(&[&steps[..], splits][usize::from(!has_steps)..])?;
            let rank = shape.count();
            parts[0].push(cx.builder().constant(indices).slice_axis(1, skipped..rank)?);
            parts[1].push(cx.builder().constant(values.clone()));
            parts[2].push(cx.builder().constant(shape.rows(skipped..rank)?));
        }
        cx.output_all(parts.concat())?;
        self.found[1]
            .iter()
            .try_for_each(|Found { values, .. }| cx.output_constant(values.reshape(&values.shape()[skipped..])?))
    }

    /// Outputs all values of the ragged features, and then each level of their splits. One record has no outer
    /// splits, and `unused` is the shape of what stands in their place.
    fn output_ragged(&self, cx: &mut Lowering, has_steps: bool, unused: &[usize]) -> Result<()> {
        let ragged = || self.found[2].iter().zip(&self.split_dtypes);
        ragged().try_for_each(|(found, _)| cx.output_constant(found.values.clone()))?;
        for (Found { steps, splits, .. }, &dtype) in ragged() {
            let outer = if has_steps { steps } else { splits };
            cx.output_constant(if self.is_single {
                Tensor::zeros(dtype, unused)?
            } else {
                sizes_tensor(outer, dtype)?
            })?;
        }
        ragged()
            .filter(|_| has_steps)
            .try_for_each(|(found, &dtype)| cx.output_constant(sizes_tensor(&found.splits, dtype)?))
    }
}

fn features(cx: &mut Lowering, part: &Part, keys: [Names; 3], first_default: usize) -> Result<()> {
    let dense = |cx: &mut Lowering, at, shape| Ok(Layout::Dense { shape, default: cx.known(first_default + at)? });
    let is_context = part.shapes == CONTEXT.shapes;
    let parsed = part
        .read(cx, keys, dense, |records, wanted, share| example::read_features(records, wanted, is_context, share))?;
    parsed.output_sparse_and_dense(cx, false)?;
    parsed.output_ragged(cx, false, if is_context { &[] } else { &[0] })
}

fn sequences(cx: &mut Lowering, keys: [Names; 3], may_be_absent: &[bool], gives_lengths: bool) -> Result<()> {
    ensure!(may_be_absent.len() == keys[1].len(), "each dense feature list needs a flag for whether it may be missing");
    let dense = |_: &mut Lowering, at: usize, shape: PartialShape| {
        let shape =
            shape.known().ok_or_else(|| error!(InvalidArgument, "the shape {shape} of a step must be known"))?;
        Ok(Layout::DenseSteps { shape, may_be_absent: may_be_absent[at] })
    };
    let parsed = LISTS.read(cx, keys, dense, example::read_sequences)?;
    parsed.output_sparse_and_dense(cx, true)?;
    for Found { steps, .. } in parsed.found[1].iter().filter(|_| gives_lengths) {
        let lengths = Vec::from_iter(steps.windows(2).map(|pair| (pair[1] - pair[0]) as i64));
        cx.output_constant(Tensor::new(&[lengths.len()][usize::from(parsed.is_single)..], &lengths)?)?;
    }
    parsed.output_ragged(cx, true, &[])
}
