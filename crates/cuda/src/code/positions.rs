//! The primitives whose every element can be computed on its own, so that a pass can go on with it at once.

use ringstep_ir::{Indexing, Layout, Prim, Span, Type};
use ringstep_tensor::{DType, Shape};

use super::element::{cast, narrow, wide, widen};
use super::pass::Term;
pub(crate) use super::windows::filter_gradient;
use super::{Part, address, windows};
use crate::view::View;

/// With more parts than this, each is copied on its own.
pub(crate) const MAX_PARTS: usize = 16;

pub(crate) type Operand = (View, Type);

/// The elements of a primitive's result. Its operands are contiguous, apart from a product's.
pub(crate) fn term<'a>(prim: &'a Prim, operands: &'a [Operand], ty: &'a Type) -> Term<'a> {
    let statements = move |part: &mut Part| match (prim, operands) {
        (Prim::Iota(..), []) => format!("value = {};\n", cast(DType::I64, ty.dtype, "(i64)at")),
        (Prim::RandomBits(_, offset), [key, counter]) => {
            let (key, counter, place) = (part.reads(&key.0), part.reads(&counter.0), format!("(at + {})", offset % 4));
            format!("value = philox({key}, {counter}, {}ull + {place} / 4, {place} % 4);\n", offset / 4)
        }
        (Prim::Pad(spans, _), [x, fill]) => {
            let fill = part.reads(&fill.0) + "[0]";
            pad(part, spans, &ty.shape, &x.0, &fill)
        }
        (&Prim::Concat(axis), _) => concat(part, axis, &ty.shape, operands),
        (&Prim::Gather(indexing), [table, indices]) => gather(part, indexing, table, indices),
        (Prim::Dot, [lhs, rhs]) => dot(part, lhs, rhs, ty),
        (Prim::Conv(conv), [first, second]) => windows::conv(part, conv, first, second, ty),
        (Prim::Pool(pool), _) => windows::pool(part, pool, operands, ty),
        _ => unreachable!("{prim} is not computed position by position"),
    };
    Term::Computed(ty.dtype, Box::new(statements))
}

/// The elements of a contiguous view at `spans` of a tensor of zeros.
pub(crate) fn amid_zeros<'a>(x: &'a View, spans: &'a [Span], shape: &'a Shape) -> Term<'a> {
    Term::Computed(x.dtype, Box::new(move |part| pad(part, spans, shape, x, "0")))
}

fn pad(part: &mut Part, spans: &[Span], shape: &Shape, x: &View, fill: &str) -> String {
    let mut text = String::from("bool inside = true;\nI source = 0;\n");
    for ((span, &size), inner) in spans.iter().zip(shape.iter()).zip(shape.strides()) {
        let (Span { start, len, .. }, step) = (span, if span.len > 1 { span.step } else { 1 });
        text += &format!(
            "{{ const I along = (I)(at / {inner} % {size}) - {start}, place = along / {step};
inside &= along % {step} == 0 && place >= 0 && place < {len};
source = inside ? source * {len} + place : 0; }}\n"
        );
    }
    text + &format!("value = inside ? {}[source] : {fill};\n", part.reads(x))
}

fn concat(part: &mut Part, axis: usize, shape: &Shape, operands: &[Operand]) -> String {
    let [_, len, inner] = shape.around(axis);
    let (mut text, mut start) = (format!("const U row = at / {0}, column = at % {0};\n", len * inner), 0);
    for (view, ty) in operands.iter().filter(|(_, ty)| ty.count() > 0) {
        let (width, source) = (ty.shape[axis] * inner, part.reads(view));
        text += &format!("if (column < {}) return {source}[row * {width} + column - {start}];\n", start + width);
        start += width;
    }
    text + "value = {};\n"
}

/// The sizes that [`Indexing`] divides a table and its rows by.
pub(super) struct Rows {
    /// The table is `[blocks, len, inner]`, and the rows are `[blocks, picks, inner]`.
    pub blocks: usize,
    pub len: usize,
    pub inner: usize,
    pub picks: usize,
    /// How many blocks in a row share their indices.
    pub per_batch: usize,
}

impl Rows {
    pub fn new(Indexing { axis, batch }: Indexing, table: &Shape, indices: &Shape) -> Self {
        let [blocks, len, inner] = table.around(axis);
        let (picks, per_batch) = (indices[batch..].iter().product(), table[batch..axis].iter().product());
        Self { blocks, len, inner, picks, per_batch }
    }
}

fn gather(part: &mut Part, indexing: Indexing, table: &Operand, indices: &Operand) -> String {
    let Rows { len, inner, picks, per_batch, .. } = Rows::new(indexing, &table.1.shape, &indices.1.shape);
    let (table, indices) = (part.reads(&table.0), part.reads(&indices.0));
    format!(
        "const U row = at / {inner}, outer = row / {picks};
const u64 index = {indices}[outer / {per_batch} * {picks} + row % {picks}];
value = {{}};
if (index < {len}) value = {table}[(outer * {len} + (U)index) * {inner} + at % {inner}];\n"
    )
}

fn dot(part: &mut Part, lhs: &Operand, rhs: &Operand, ty: &Type) -> String {
    let (rank, dtype) = (ty.shape.rank(), ty.dtype);
    let mut factor = |(view, own): &Operand, summed: usize| {
        let mut layout: Layout = view.layout.reshaped(&own.shape).expect("a product's operand has a stride per axis");
        let step = std::mem::replace(&mut layout.axes[summed], (ty.shape[summed], 0)).1;
        widen(dtype, &format!("{}[{} + term * {step}]", part.reads(view), address(&layout, "at")))
    };
    let (x, y, depth) = (factor(lhs, rank - 1), factor(rhs, rank - 2), lhs.1.shape[rank - 1]);
    part.counts_to(depth);
    format!(
        "{} sum = 0;\nfor (I term = 0; term < {depth}; ++term) sum = MulAdd({x}, {y}, sum);\nvalue = {};\n",
        wide(dtype),
        narrow(dtype, "sum")
    )
}
