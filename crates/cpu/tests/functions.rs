//! The vector functions of fused kernels against their plain definitions, on each instruction set.

mod common;

use common::Path;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use ringstep_cpu::Isa;
use ringstep_ir::{BinaryOp, Builder, CompareOp, Expr, Type, UnaryOp};
use ringstep_tensor::{DType, Tensor};

const SPECIAL: [f32; 12] =
    [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 88.5, -86.0, f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];

/// Checks an expression of two vectors. Results too small for a normal float are flushed to zero, as in TensorFlow.
fn check(name: &str, inputs: &[Tensor; 2], tolerance: f64, build: impl for<'b> Fn(Expr<'b>, Expr<'b>) -> Expr<'b>) {
    let builder = Builder::default();
    let [x, y] = inputs.each_ref().map(|input| builder.param(Type::of(input)));
    let graph = builder.finish(vec![build(x, y).output()]).unwrap();
    let expected: Vec<f64> = graph.evaluate(inputs).unwrap()[0].to_vec().unwrap();
    let arguments: Vec<f64> = inputs[0].to_vec().unwrap();
    for isa in Isa::available() {
        let got: Vec<f64> = Path { isa, ..Path::single() }.run(&graph, inputs).unwrap()[0].to_vec().unwrap();
        for ((got, expected), argument) in got.into_iter().zip(&expected).zip(&arguments) {
            let close = (got - expected).abs() <= tolerance * expected.abs() + 3.0 * f64::from(f32::MIN_POSITIVE)
                && expected.is_finite();
            let same = got == *expected || (got.is_nan() && expected.is_nan());
            assert!(close || same, "{name} of {argument} on {}: {got}, not {expected}", isa.name());
        }
    }
}

/// Every pair of special values, then random ones of all magnitudes.
fn floats() -> [Tensor; 2] {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    [1, SPECIAL.len()].map(|stride| {
        let special = (0..SPECIAL.len().pow(2)).map(|index| SPECIAL[index / stride % SPECIAL.len()]);
        let random = (0..60_000).map(|index| match index % 3 {
            0 => rng.random_range(-3.0..3.0),
            1 => rng.random_range(-110.0..110.0),
            _ => rng.random_range(-1.0..1.0) * 10f32.powi(rng.random_range(-15..15)),
        });
        Tensor::vector(&special.chain(random).collect::<Vec<_>>())
    })
}

#[test]
fn functions_of_one_float_are_within_a_millionth() {
    use UnaryOp::*;
    let inputs = floats();
    for op in [Neg, Abs, Sign, Relu, Floor, Ceil, Round, Sqrt] {
        check(&format!("{op:?}"), &inputs, 0.0, |x, _| x.unary(op));
    }
    for op in [
        Rsqrt, Exp, Expm1, Log, Log1p, Sigmoid, Tanh, Erf, Erfc, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh,
        Acosh, Atanh,
    ] {
        check(&format!("{op:?}"), &inputs, 1e-6, |x, _| x.unary(op));
    }
}

#[test]
fn functions_of_two_are_exact_with_either_in_the_accumulator() {
    use {BinaryOp::*, CompareOp::*};
    let floats = floats();
    let integers = floats.each_ref().map(|input| input.cast(DType::I32).unwrap());
    for (inputs, ops) in [(&floats, [Add, Sub, Mul, Div, Max, Min]), (&integers, [Add, Sub, Mul, And, Or, Xor])] {
        for op in ops {
            check(&format!("{op:?}"), inputs, 0.0, |x, y| (x + x).binary(op, y));
            check(&format!("reversed {op:?}"), inputs, 0.0, |x, y| y.binary(op, x + x));
        }
        for op in [Equal, NotEqual, Less, LessEqual] {
            check(&format!("{op:?}"), inputs, 0.0, |x, y| (x + x).compare(op, y));
            check(&format!("reversed {op:?}"), inputs, 0.0, |x, y| y.compare(op, x + x).cast(DType::F32));
        }
    }
}

#[test]
fn remainders_are_exact() {
    check("Rem", &floats(), 0.0, |x, y| x % y);
    check("Rem of a near multiple", &floats(), 0.0, |x, y| (y * x.floor()) % y);
}

#[test]
fn reductions_propagate_nan_and_long_sums_stay_accurate() {
    let floats = floats();
    for (op, shape, axis) in [BinaryOp::Max, BinaryOp::Min]
        .into_iter()
        .flat_map(|op| [(op, [1253, 48], 0), (op, [1253, 48], 1), (op, [15_036, 4], 0)])
    {
        check(&format!("{op:?} over {axis}"), &floats, 0.0, |x, _| {
            x.reshape(shape).unwrap().reduce(op, &[axis]).unwrap()
        });
    }
    let tenths = [0.1f32, 0.0].map(|value| Tensor::vector(&vec![value; 4_000_000]));
    for columns in [1, 16] {
        check("a long sum", &tenths, 2e-5, |x, _| {
            x.reshape([4_000_000 / columns, columns]).unwrap().sum(&[0]).unwrap()
        });
    }
}
