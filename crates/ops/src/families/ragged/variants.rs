//! Ragged and other composite tensors inside variants, as `tf.map_fn` and lists hold them.

use std::sync::Arc;

use ringstep_tensor::{DType, Result, Shape, Tensor, ensure, error};

use super::{Splits, check_nesting};
use crate::Kernel::Host;
use crate::families::common::natural;
use crate::registry::Registry;
use crate::{Lowering, variants};

pub(super) fn declare(ops: &mut Registry) {
    let mut op = |declaration, lower| ops.declare(declaration, Host(lower));
    op(
        "RaggedTensorToVariant(rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: Tvalues) \
         -> (encoded_ragged: variant) {RAGGED_RANK: int, Tvalues: type, Tsplits: type = int64, batched_input: bool}",
        encode,
    );
    op(
        "RaggedTensorFromVariant(encoded_ragged: variant) -> (output_nested_splits: output_ragged_rank*Tsplits, \
         output_dense_values: Tvalues) {input_ragged_rank: int, output_ragged_rank: int, Tvalues: type, \
         Tsplits: type = int64}",
        decode,
    );
    op(
        "RaggedTensorToVariantGradient(encoded_ragged_grad: variant, row_splits: Tsplits, dense_values_shape: int32) \
         -> (dense_values_grad: Tvalues) {Tvalues: type, Tsplits: type = int64}",
        |cx| {
            let ((_, rows), shape) = (variants::unpack(&cx.opaque(0)?), cx.shape_input(2)?);
            let flat = |row| Ragged::of(row).and_then(|row| row.values.reshape([row.values.count()]));
            let (none, parts) = (Tensor::zeros(cx.attr("Tvalues")?, [0]), rows.iter().map(flat));
            cx.output_constant(Tensor::concat_rows(&parts.chain([none]).collect::<Result<Vec<_>>>()?)?.reshape(shape)?)
        },
    );
    op(
        "CompositeTensorVariantFromComponents(components: Tcomponents) -> (encoded: variant) {metadata: string, \
         Tcomponents: list(type)}",
        |cx| {
            let components = (0..cx.input_count()).map(|index| cx.opaque(index)).collect::<Result<_>>()?;
            cx.output_constant(Tensor::variant(Arc::new(Composite {
                metadata: cx.bytes_attr("metadata")?,
                components,
            })))
        },
    );
    op(
        "CompositeTensorVariantToComponents(encoded: variant) -> (components: Tcomponents) {metadata: string, \
         Tcomponents: list(type)}",
        |cx| {
            let encoded = cx.opaque(0)?;
            let composite: &Composite =
                encoded.object().ok_or_else(|| error!(InvalidArgument, "it holds no composite tensor"))?;
            ensure!(composite.metadata == cx.bytes_attr("metadata")?, "it holds a value of another type");
            composite.components.iter().try_for_each(|component| cx.output_constant(component.clone()))
        },
    );
}

struct Composite {
    metadata: Vec<u8>,
    components: Vec<Tensor>,
}

/// Without levels it is a dense tensor.
struct Ragged {
    levels: Vec<Splits>,
    values: Tensor,
}

impl Ragged {
    fn of(variant: &Tensor) -> Result<&Self> {
        variant.object().ok_or_else(|| error!(InvalidArgument, "a variant holds no ragged tensor"))
    }

    fn row_count(&self) -> Result<usize> {
        let dense =
            || self.values.shape().first().copied().ok_or_else(|| error!(InvalidArgument, "a scalar has no rows"));
        self.levels.first().map_or_else(dense, |level| Ok(level.rows().len()))
    }

    fn row(&self, row: usize) -> Result<Self> {
        let Some((Splits(outer), inner)) = self.levels.split_first() else {
            return Ok(Self {
                levels: Vec::new(),
                values: self.values.rows(row..row + 1)?.reshape(&self.values.shape()[1..])?,
            });
        };
        let (mut span, mut levels) = (outer[row]..outer[row + 1], Vec::new());
        for Splits(level) in inner {
            levels.push(Splits(level[span.start..=span.end].iter().map(|split| split - level[span.start]).collect()));
            span = level[span.start]..level[span.end];
        }
        Ok(Self { levels, values: self.values.rows(span)? })
    }

    /// The parts as the rows of one tensor, in which they lie in this shape.
    fn stacked(shape: &Shape, parts: &[&Self], depth: usize, dtype: DType) -> Result<Self> {
        let mut levels = Splits::uniform(shape)?;
        levels.push(Splits::of_lengths(parts.iter().map(|part| part.row_count()).collect::<Result<Vec<_>>>()?)?);
        for level in 0..depth {
            levels.push(Splits::of_lengths(
                parts.iter().flat_map(|part| part.levels[level].rows()).map(|row| row.len()),
            )?);
        }
        // A part without values may not know the shape of one.
        let values =
            Vec::from_iter(parts.iter().map(|part| part.values.clone()).filter(|values| values.shape()[0] > 0));
        let values = match (&values[..], parts) {
            ([], [first, ..]) => first.values.clone(),
            ([], []) => Tensor::zeros(dtype, [0])?,
            _ => Tensor::concat_rows(&values)?,
        };
        Ok(Self { levels, values })
    }

    fn output(&self, cx: &mut Lowering) -> Result<()> {
        self.levels.iter().try_for_each(|level| level.output(cx))?;
        cx.output_constant(self.values.clone())
    }
}

fn encode(cx: &mut Lowering) -> Result<()> {
    let depth = cx.attr("RAGGED_RANK")?;
    let whole = Ragged {
        levels: (0..depth).map(|index| Splits::input(cx, index)).collect::<Result<_>>()?,
        values: cx.known(depth)?,
    };
    if depth > 0 {
        check_nesting(&whole.levels, cx.input(depth)?.size(0)?)?;
    }
    let variant = |ragged: Ragged| Tensor::variant(Arc::new(ragged));
    if !cx.attr("batched_input")? {
        return cx.output_constant(variant(whole));
    }
    let rows = whole.row_count()?;
    ensure!(rows <= crate::list::MAX_LENGTH, "{rows} rows are too many to become variants");
    cx.output_constant(variants::pack(
        [rows].into(),
        (0..rows).map(|row| whole.row(row).map(variant)).collect::<Result<_>>()?,
    ))
}

fn decode(cx: &mut Lowering) -> Result<()> {
    let ((shape, parts), dtype) = (variants::unpack(&cx.opaque(0)?), cx.attr("Tvalues")?);
    let (parts, total) =
        (parts.iter().map(Ragged::of).collect::<Result<Vec<_>>>()?, cx.attr::<usize>("output_ragged_rank")?);
    let depth = match cx.attr::<i64>("input_ragged_rank")? {
        -1 => total.saturating_sub(shape.rank()),
        given => natural(given, "input_ragged_rank")?,
    };
    ensure!(
        total == depth + shape.rank() || (total, depth, shape.rank()) == (0, 0, 1),
        "the ragged ranks do not fit the shape {shape}"
    );
    let fits = |part: &&Ragged| part.levels.len() == depth && part.values.dtype() == dtype;
    ensure!(parts.iter().all(fits), "each variant must hold {dtype} with the ragged rank {depth}");
    match (shape.rank(), total, &parts[..]) {
        (0, _, [only]) => only.output(cx),
        (_, 0, [_, ..]) => {
            let rows = parts.iter().map(|part| part.values.reshape([&[1], &part.values.shape()[..]].concat()));
            cx.output_constant(Tensor::concat_rows(&rows.collect::<Result<Vec<_>>>()?)?)
        }
        (_, 0, []) => cx.output_constant(Tensor::zeros(dtype, [0])?),
        _ => Ragged::stacked(&shape, &parts, depth, dtype)?.output(cx),
    }
}
