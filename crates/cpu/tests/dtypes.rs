//! The kernels for every dtype give what the plain evaluator gives, at sizes that are chunked and shared by threads.

mod common;

use common::Path;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use ringstep_cpu::Isa;
use ringstep_ir::{
    BinaryOp, Builder, CompareOp, Conv, ConvPass, Expr, Indexing, Prim, Routine, Span, Type, UnaryOp, Window,
};
use ringstep_tensor::{Code, DType, Result, Tensor};

const REAL: [DType; 10] = {
    use DType::*;
    [F32, F64, F16, BF16, I32, I64, U8, U32, U64, I16]
};

/// Whole numbers up to `limit` in size, with one in a hundred drawn from `rare`.
fn numbers(seed: u64, dtype: DType, shape: &[usize], limit: i32, rare: &[f64]) -> Tensor {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let number = |_| match rare.choose(&mut rng).filter(|_| rng.random_bool(0.01)) {
        Some(&rare) => rare,
        None => rng.random_range(-limit..=limit).into(),
    };
    Tensor::new(shape, &Vec::from_iter((0..shape.iter().product()).map(number))).unwrap().cast(dtype).unwrap()
}

/// Compares every result that `build` can make of the parameters, within a relative tolerance.
fn check(params: &[Tensor], tolerance: f64, build: impl for<'b> Fn(&[Expr<'b>]) -> Result<Vec<Expr<'b>>>) {
    let builder = Builder::default();
    let inputs = Vec::from_iter(params.iter().map(|param| builder.param(Type::of(param))));
    let graph = builder.finish(build(&inputs).unwrap().iter().map(|result| result.output()).collect()).unwrap();
    let expected = graph.evaluate(params).unwrap();
    for (isa, threads) in Isa::available().into_iter().zip([3, 1, 2]) {
        let results = Path { isa, threads, ..Path::single() }.run(&graph, params).unwrap();
        for (index, (got, expected)) in results.iter().zip(&expected).enumerate().filter(|(_, pair)| pair.0 != pair.1) {
            assert!(got.dtype().is_float(), "output {index} with {isa:?}\n{graph}");
            for (got, expected) in got.to_vec::<f64>().unwrap().into_iter().zip(expected.to_vec::<f64>().unwrap()) {
                let is_close = (got - expected).abs() <= tolerance * expected.abs() + 1e-37 * tolerance.ceil();
                let agrees =
                    got == expected || (got.is_nan() && expected.is_nan()) || (is_close && expected.is_finite());
                assert!(agrees, "output {index} with {isa:?}: {got:e} for {expected:e}\n{graph}");
            }
        }
    }
}

/// Those of the results whose dtypes have the primitive.
fn possible<'b, T>(
    x: Expr<'b>,
    all: impl IntoIterator<Item = T>,
    make: impl Fn(T) -> Result<Expr<'b>>,
) -> Vec<Expr<'b>> {
    all.into_iter().filter_map(|each| x.builder().attempt(|| make(each)).ok()).collect()
}

#[test]
fn arithmetic_is_exact() {
    use {BinaryOp::*, CompareOp::*, UnaryOp::*};
    let rare = [f64::NAN, f64::INFINITY, 0.5, -2.5, 3e9, i32::MIN.into(), i64::MIN as f64];
    for dtype in REAL.into_iter().chain([DType::Bool, DType::C64]) {
        let rare = if dtype.is_complex() { &[][..] } else { &rare };
        check(
            &[&[67, 45][..], &[45], &[45, 67]].map(|shape| numbers(shape[0] as u64, dtype, shape, 70, rare)),
            0.0,
            |inputs| {
                let (x, row, y) = (inputs[0], inputs[1], inputs[2].matrix_transpose()?);
                let ops = [Add, Sub, Mul, Div, Rem, FloorRem, Max, Min, And, Or, Xor, ShiftLeft, ShiftRight];
                let ops = ops.into_iter().filter(|&op| op != Div || !dtype.is_complex());
                let results = [
                    possible(x, ops, |op| Ok(x.binary(op, y).binary(op, row))),
                    possible(x, [Neg, Abs, Relu, Not, Floor, Ceil, Round], |op| Ok(x.unary(op))),
                    possible(x, [Equal, NotEqual, Less, LessEqual], |op| Ok(x.when(x.compare(op, row), y))),
                    possible(x, REAL, |to| Ok(x.cast(to))),
                ];
                Ok(results.concat())
            },
        );
    }
}

#[test]
fn functions_are_right_to_rounding() {
    use UnaryOp::*;
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let special =
        [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 709.5, -708.0, -750.0, 3e38, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let mut column = || {
        let value = |_| match special.choose(&mut rng).filter(|_| rng.random_bool(0.1)) {
            Some(&special) => special,
            None => rng.random_range(-1.0..1.0) * 2f64.powi(rng.random_range(-8..8) * rng.random_range(1..4)),
        };
        Tensor::vector(&Vec::from_iter((0..20_011).map(value)))
    };
    let columns = [column(), column()];
    for (dtype, tolerance) in [(DType::F64, 1e-15), (DType::F32, 1e-6), (DType::F16, 1e-3)] {
        check(&columns.each_ref().map(|column| column.cast(dtype).unwrap()), tolerance, |inputs| {
            let binary = [BinaryOp::Pow, BinaryOp::Atan2].map(|op| inputs[0].binary(op, inputs[1]));
            let unary = [Exp, Expm1, Log, Log1p, Sigmoid, Tanh, Atan, Sqrt, Rsqrt].map(|op| inputs[0].unary(op));
            Ok([&binary[..], &unary].concat())
        });
    }
}

#[test]
fn folds_and_ranks_along_every_axis() {
    use BinaryOp::*;
    for dtype in REAL.into_iter().chain([DType::Bool]) {
        check(
            &[numbers(1, dtype, &[3, 37, 1100], 90, if dtype == DType::F64 { &[f64::NAN] } else { &[] })],
            0.0,
            |inputs| {
                let (x, mut results) = (inputs[0], Vec::new());
                for axis in 0..3 {
                    results.extend(possible(x, [Add, Max, Or], |op| x.reduce(op, &[axis])));
                    results.extend(possible(x, [Min], |op| x.reduce(op, &[axis, (axis + 1) % 3])));
                    results.extend(possible(x, [Max, Min], |op| x.apply(Prim::ArgReduce(op, axis), &[])));
                    results.extend(possible(x, [Add], |op| x.apply(Prim::Cumulative(op, axis), &[])));
                }
                Ok(results)
            },
        );
    }
}

#[test]
fn the_first_of_a_sort_are_those_of_a_stable_sort() {
    for dtype in REAL {
        let x =
            numbers(2, dtype, &[40, 900], 90, if dtype.is_float() { &[f64::NAN, -0.0, f64::INFINITY] } else { &[] });
        for (op, kept) in [(BinaryOp::Max, 1), (BinaryOp::Max, 900), (BinaryOp::Min, 17), (BinaryOp::Min, 899)] {
            let builder = Builder::default();
            let order = builder.param(Type::of(&x)).apply(Prim::ArgSort(op, kept), &[]).unwrap();
            let (graph, path) = (builder.finish(vec![order.output()]).unwrap(), Path { threads: 2, ..Path::single() });
            let order = path.run(&graph, std::slice::from_ref(&x)).unwrap()[0].to_vec::<u64>().unwrap();
            // The largest unsigned numbers are apart only as integers.
            let values =
                if dtype == DType::U64 { x.cast(DType::U32).unwrap() } else { x.clone() }.to_vec::<f64>().unwrap();
            for (order, values) in order.chunks(kept).zip(values.chunks(900)) {
                let mut expected = Vec::from_iter(0..900u64);
                let key = |at: u64| if op == BinaryOp::Max { -values[at as usize] } else { values[at as usize] };
                expected.sort_by(|&a, &b| key(a).partial_cmp(&key(b)).unwrap_or(key(a).is_nan().cmp(&key(b).is_nan())));
                assert_eq!(order, &expected[..kept], "{op:?} of {dtype}");
            }
        }
    }
}

#[test]
fn elements_of_every_size_are_moved() {
    for (dtype, last) in
        [(DType::U8, 3), (DType::F16, 2), (DType::F32, 1), (DType::F32, 19), (DType::I64, 4), (DType::C128, 1)]
    {
        let shape = [5, 9000 / (37 * last) + 17, 37, last];
        let indices = numbers(4, if last == 1 { DType::I32 } else { DType::I64 }, &[5, 41], 40, &[]);
        check(&[numbers(3, dtype, &shape, 99, &[]), indices], 0.0, |inputs| {
            let (x, indices, mut results) = (inputs[0], inputs[1], Vec::new());
            for axis in 0..4 {
                let mut spans = Span::whole(&x.shape());
                spans[axis] = Span { start: 1, len: shape[axis], step: 1 + axis as isize % 2 };
                let padded = x.pad(spans, x.shape().with(axis, 2 * shape[axis] + 1), x.literal(7.0))?;
                results.extend([x.move_axis(axis, 3)?, x.move_axis(3, axis)?, x.reverse(axis)?, padded]);
                results.push(Expr::concat(&[x, padded, x.slice_axis(axis, 0..1)?], axis)?);
                let at = Indexing { axis, batch: axis.min(1) };
                let indices = if axis == 0 { indices.slice_axis(1, 0..2)? } else { indices };
                let rows = x.gather(indices, at)?;
                let updates = rows.reverse(0)?;
                let ops = [None, Some(BinaryOp::Add), Some(BinaryOp::Max)];
                results.extend(possible(x, ops, |op| x.scatter(indices, updates, at, op)).into_iter().chain([rows]));
            }
            Ok(results)
        });
    }
}

#[test]
fn integers_are_divided() {
    for dtype in [DType::I32, DType::I64, DType::U32] {
        let rare = [i32::MIN.into(), -1.0, (1u64 << 50) as f64 - 1.0];
        let operands = [1 << 30, 1 << 12].map(|limit| numbers(limit as u64, dtype, &[9001], limit, &rare));
        check(&operands, 0.0, |inputs| {
            Ok([BinaryOp::Div, BinaryOp::Rem, BinaryOp::FloorRem].map(|op| inputs[0].binary(op, inputs[1])).into())
        });
    }
}

#[test]
fn float64_is_convolved() {
    let [size, strides, dilations] = [[3, 4], [2, 1], [1, 3]].map(|steps| steps[..].into());
    let (window, input) = (Window { size, strides, dilations, padding: vec![[1, 2], [4, 0]] }, [3, 41, 30, 7]);
    let conv = Conv { pass: ConvPass::Forward, window, input: input.into(), features: 5, groups: 1 };
    let operands = [input, [3, 4, 7, 5]].map(|shape| numbers(5, DType::F64, &shape, 99, &[]));
    check(&operands, 0.0, |inputs| Ok(vec![inputs[0].conv(inputs[1], conv.clone())?]));
}

#[test]
fn integers_are_multiplied() {
    for dtype in [DType::I32, DType::I64] {
        let matrices = [[2, 51, 70], [2, 70, 43]].map(|shape| numbers(shape[1] as u64, dtype, &shape, 1 << 30, &[]));
        check(&matrices, 0.0, |inputs| Ok(vec![inputs[0].dot(inputs[1])?]));
    }
}

#[test]
fn a_routine_runs_along_every_axis() {
    for (dtype, shape) in [(DType::C64, [3, 70, 33]), (DType::C128, [17, 40, 16]), (DType::F32, [2, 300, 3])] {
        let x = numbers(6, dtype, &shape, 99, &[]);
        for (axis, len) in shape.into_iter().enumerate() {
            let size = dtype.size();
            let reverse = move |x: &[&[u8]], result: &mut [u8]| {
                let reversed = x[0].chunks(size * len).flat_map(|vector| vector.rchunks(size));
                result.chunks_mut(size).zip(reversed).for_each(|(to, from)| to.copy_from_slice(from));
            };
            let routine = || Routine::new("reverse", Type::new(dtype, [len]), reverse).taking_many().costing(1000);
            check(std::slice::from_ref(&x), 0.0, |inputs| {
                let reversed = routine().along(axis, inputs[0])?;
                let is_same = reversed.equal(inputs[0].reverse(axis)?);
                reversed.builder().check(is_same, reversed, Code::Internal, "{} is misplaced")?;
                Ok(vec![reversed])
            });
        }
    }
}
