//! Each kind of primitive, on dtypes and sizes that reach all of its kernels.

use rand::prelude::*;
use ringstep_ir::BinaryOp::{self, *};
use ringstep_ir::UnaryOp::*;
use ringstep_ir::{CompareOp, Conv, ConvPass, Expr, Indexing, Pool, PoolPass, Prim, Span, Window};
use ringstep_tensor::DType::{self, *};
use ringstep_tensor::{Dims, Result, Shape, Tensor};

use crate::Case;

const REAL: [DType; 13] = [F32, F64, F16, BF16, I8, I16, I32, I64, U8, U16, U32, U64, Bool];

impl<'b> Case<'b> {
    /// Ordinary numbers among those at which arithmetic has its edges.
    fn edgy(&mut self, dtype: DType) -> Result<Expr<'b>> {
        let floats =
            [0.0, -0.0, 0.5, 1.0, -1.0, 2.5, -3.5, 1e-6, 65519.0, 65520.0, 3e9, -1e19, 1e30, f64::INFINITY, f64::NAN];
        let integers = [0, 1, -1, 2, 7, 64, -128, 1 << 15, i32::MIN.into(), i64::MIN, i64::MAX];
        let tensor = if dtype.is_float() {
            let mut draw =
                |_| if self.rng.random_bool(0.5) { self.one_of(&floats) } else { self.rng.random_range(-4.0..4.0) };
            Tensor::vector(&Vec::from_iter((0..300).map(&mut draw)))
        } else {
            let mut draw = |_| if self.rng.random_bool(0.7) { self.one_of(&integers) } else { self.rng.random() };
            Tensor::vector(&Vec::from_iter((0..300).map(&mut draw)))
        };
        Ok(self.given(tensor.cast(dtype)?))
    }

    fn shape(&mut self, rank: usize, most: usize) -> Shape {
        loop {
            let shape: Shape =
                (0..rank).map(|_| self.one_of(&[1, 2, 3, 4, 7, 8, 16, 33, 64, 100, 300, 1028, 20_000])).collect();
            if shape.iter().fold(1, |count, &size| size.saturating_mul(count)) <= most {
                return shape;
            }
        }
    }

    fn axis(&mut self, x: Expr) -> usize {
        self.rng.random_range(0..x.rank())
    }

    /// A value of this shape that lies in memory in another order, or among other elements.
    fn strided(&mut self, dtype: DType, shape: &Shape) -> Result<Expr<'b>> {
        let (axis, last) = (self.rng.random_range(0..shape.rank()), shape.rank() - 1);
        match self.rng.random_range(0..6) {
            0 => {
                let mut moved = shape.clone();
                moved.0.remove(axis);
                moved.0.push(shape[axis]);
                self.small(dtype, moved).move_axis(last, axis)
            }
            1 => self.small(dtype, shape.with(axis, shape[axis] + 4)).slice_axis(axis, 1..shape[axis] + 1),
            2 => self.small(dtype, shape.with(axis, 1)).broadcast_to(shape),
            3 => self.small(dtype, shape).reverse(axis),
            _ => Ok(self.small(dtype, shape)),
        }
    }
}

pub fn elements(case: &mut Case) -> Result<()> {
    let dtype = case.one_of(&REAL);
    for dtype in [dtype, case.one_of(&[F32, F64, I32])] {
        let (x, y) = (case.edgy(dtype)?, case.edgy(dtype)?);
        #[rustfmt::skip]
        let unary = [
            Neg, Abs, Sign, Relu, Not, Floor, Ceil, Round, Sqrt, Rsqrt, Exp, Expm1, Log, Log1p, Sigmoid, Tanh, Erf,
            Erfc, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh,
        ];
        unary.into_iter().for_each(|op| case.expect(|_| x.apply(Prim::Unary(op), &[])));
        for op in [Add, Sub, Mul, Div, Rem, FloorRem, Pow, Max, Min, Atan2, And, Or, Xor, ShiftLeft, ShiftRight] {
            case.expect(|_| x.apply(Prim::Binary(op), &[y]));
        }
        for op in [CompareOp::Equal, CompareOp::NotEqual, CompareOp::Less, CompareOp::LessEqual] {
            case.expect(|_| Ok(x.when(x.apply(Prim::Compare(op), &[y])?, y)));
        }
    }
    let z = case.small(C64, [5]);
    case.expect(|_| Ok((z * z).cast(F32) + 1.0));
    Ok(())
}

pub fn casts(case: &mut Case) -> Result<()> {
    for from in [case.one_of(&REAL), case.one_of(&[F32, F64, I64])] {
        let x = case.edgy(from)?;
        REAL.into_iter().for_each(|to| case.expect(|_| Ok(x.cast(to))));
        for to in [U8, I16, I32, U64] {
            case.expect(|_| {
                Ok(x.reshape([300 / (to.size() / from.size()).max(1), (to.size() / from.size()).max(1)])?
                    .bitcast(to)?
                    + 1.0)
            });
        }
    }
    Ok(())
}

pub fn reductions(case: &mut Case) -> Result<()> {
    for (most, dtype) in
        [(3000, case.one_of(&REAL)), (300_000, F32), (300_000, case.one_of(&[F16, F64, I32, U8, Bool]))]
    {
        let rank = case.rng.random_range(1..=4);
        let shape = (0..6).map(|_| case.shape(rank, most)).max_by_key(Shape::count).expect("there are some");
        let (x, y) = (case.strided(dtype, &shape)?, case.strided(dtype, &shape)?);
        let z = if dtype == Bool { x | y } else { x * y };
        case.expect(|_| Ok(z));
        for op in [Add, Add, case.one_of(&[Max, Min, And, Or]), if dtype.is_float() { Max } else { Mul }] {
            let axes = Dims::from_iter((0..rank).filter(|_| case.rng.random_bool(0.6)));
            case.expect(|_| z.reduce(op, &axes));
        }
    }
    let empty = case.small(F32, [3, 0]);
    case.expect(|_| empty.reduce(Max, &[1]));
    Ok(())
}

pub fn movement(case: &mut Case) -> Result<()> {
    for dtype in [F32, case.one_of(&[Bool, F16, I64, C64, C128])] {
        let shape = case.shape(3, 100_000);
        let (x, fill) = (case.strided(dtype, &shape)?, case.small(dtype, []));
        let (axis, len) = (case.axis(x), case.one_of(&[2, 3, 20]));
        case.expect(|_| x.transpose(&[2, 0, 1]));
        case.expect(|case| {
            let (mut spans, size, step) = (Span::whole(&shape), 2 * shape[axis] + 3, case.one_of(&[1, 2, -2]));
            spans[axis] = Span { start: if step < 0 { size - 2 } else { 1 }, len: shape[axis], step };
            x.pad(spans, shape.with(axis, size), fill)
        });
        case.expect(|case| {
            let mut parts = vec![if dtype == F32 { x + 1.0 } else { x }];
            parts.extend((1..len).map(|at| case.small(dtype, shape.with(axis, at % 3))));
            Expr::concat(&parts, axis)
        });
    }
    let (count, offset) = (case.one_of(&[5, 1001, 70_000]), case.one_of(&[0, 3, 6 << 32]));
    let [key, counter] = [2, 4].map(|words| case.drawn(U32, [words], -3..1));
    case.expect(|_| Ok(key.apply(Prim::RandomBits([count].into(), offset), &[counter])? & 1023.0));
    let steps = case.small(F32, [count]);
    case.expect(|case| Ok(case.builder.iota(F32, count)? + steps));
    Ok(())
}

pub fn indexing(case: &mut Case) -> Result<()> {
    for picks in [case.one_of(&[1, 5, 17]), case.one_of(&[100, 700, 5000, 20_000])] {
        let (dtype, shape) = (case.one_of(&[F32, F32, F64, I32, U8, C128]), case.shape(3, 200));
        let axis = case.rng.random_range(0..3);
        let at = Indexing { axis, batch: case.rng.random_range(0..=axis.min(1)) };
        let shape = shape.with(axis, case.one_of(&[2, 40]));
        let picks = picks.min(400_000 * shape[axis] / shape.count());
        let (table, index_type) = (case.small(dtype, &shape), case.one_of(&[I32, I64]));
        let indices = case.drawn(index_type, [&shape[..at.batch], &[picks]].concat(), -1..shape[axis] as i64 + 1);
        let rows = table.gather(indices, at)?;
        let updates = case.small(dtype, rows.shape());
        case.expect(|_| Ok(rows + updates));
        for op in [None, Some(Add), Some(Max)] {
            case.expect(|_| table.scatter(indices, updates, at, op));
        }
    }
    Ok(())
}

pub fn ordering(case: &mut Case) -> Result<()> {
    let dtype = case.one_of(&REAL);
    let (shape, edgy) = (case.shape(2, 60_000), case.edgy(dtype)?.reshape([3, 100])?);
    let many = case.drawn(F32, shape, -50..50);
    for x in [edgy, many] {
        let (op, axis, len) = (case.one_of(&[Max, Min]), case.axis(x), x.size(1)?);
        case.expect(|_| x.apply(Prim::ArgReduce(op, axis), &[]));
        case.expect(|case| x.apply(Prim::ArgSort(op, case.one_of(&[1, len.div_ceil(2), len])), &[]));
        let fold: BinaryOp = if x == many || dtype.is_integer() { Add } else { op };
        case.expect(|_| x.apply(Prim::Cumulative(fold, axis), &[]));
    }
    Ok(())
}

pub fn products(case: &mut Case) -> Result<()> {
    for dtype in [F32, F32, F32, case.one_of(&[F64, F16, BF16, I32, C64])] {
        let batch = case.one_of(&[&[][..], &[], &[3], &[11], &[2, 3]]);
        let ([rows, columns], depth) =
            ([(); 2].map(|()| case.one_of(&[1, 2, 8, 33])), case.one_of(&[1, 5, 17, 32, 40]));
        let lhs = case.strided(dtype, &[batch, &[rows, depth]].concat().into())?;
        let product = lhs.dot(case.strided(dtype, &[batch, &[depth, columns]].concat().into())?)?;
        let bias = case.small(dtype, [columns]);
        case.expect(|case| if case.rng.random_bool(0.3) { product.matrix_transpose() } else { Ok(product + bias) });
    }
    // With any fewer bits than float32's, these factors would be rounded.
    let (lhs, rhs) = (case.drawn(F32, [8, 32], 8000..16_000), case.small(F32, [32, 8]));
    case.expect(|_| lhs.dot(rhs));
    Ok(())
}

pub fn windows(case: &mut Case) -> Result<()> {
    for dtype in [F32, F32, case.one_of(&[F64, F16, I32])] {
        let rank = case.one_of(&[1, 2, 2, 2, 3]);
        let [size, strides, dilations] =
            [1..4, 1..3, 1..3].map(|range| Dims::from_iter((0..rank).map(|_| case.rng.random_range(range.clone()))));
        let padding = Vec::from_iter(size.iter().map(|&size| [(); 2].map(|()| case.rng.random_range(0..size))));
        let window = Window { size, strides, dilations, padding };
        let (groups, depth, width) = (case.one_of(&[1, 1, 2, 3]), case.one_of(&[1, 2, 4]), case.one_of(&[1, 3, 8]));
        let spatial = Dims::from_iter((0..rank).map(|_| case.rng.random_range(5..[200, 20, 8][rank - 1])));
        let input = Shape::from([&[2], &spatial[..], &[groups * depth]].concat());
        let conv = Conv {
            pass: ConvPass::Forward,
            window: window.clone(),
            input: input.clone(),
            features: groups * width,
            groups,
        };
        let [x, filter, slope] = conv.shapes()?.map(|shape| case.small(dtype, shape));
        // cuDNN may go through transforms that round, which rounding to whole numbers undoes.
        for (pass, first, second) in
            [(ConvPass::Forward, x, filter), (ConvPass::InputGrad, slope, filter), (ConvPass::FilterGrad, x, slope)]
        {
            case.expect(|_| Ok(first.conv(second, Conv { pass, ..conv.clone() })?.unary(Round)));
        }
        let pool = Pool { pass: PoolPass::Max, window, input };
        let (slope, other) = (case.small(dtype, pool.output()?), case.small(dtype, &pool.input));
        use PoolPass::{MaxGrad, MaxPick, Sum, SumGrad};
        let passes = [
            (PoolPass::Max, x, None),
            (Sum, x, None),
            (MaxGrad, x, Some(slope)),
            (SumGrad, slope, None),
            (MaxPick, x, Some(other)),
        ];
        for (pass, first, second) in passes {
            case.expect(|_| first.pool(second, Pool { pass, ..pool.clone() }));
        }
    }
    Ok(())
}
