//! Every gradient rule against central differences, in float64 and on seeded inputs.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ringstep_ir::{
    BinaryOp, Builder, Conv, ConvPass, Expr, Indexing, Loop, Marker, Pool, PoolPass, Prim, Span, Type, UnaryOp, Window,
    gradients,
};
use ringstep_tensor::{DType, Result, Shape, Tensor};

const STEP: f64 = 1e-6;
const TOLERANCE: f64 = 1e-6;

type Function<'f> = &'f dyn for<'b> Fn(&[Expr<'b>]) -> Result<Expr<'b>>;

fn random(shape: &[usize], range: std::ops::Range<f64>, seed: usize) -> Tensor {
    let mut rng = ChaCha8Rng::seed_from_u64(seed as u64);
    let values: Vec<f64> = (0..shape.iter().product()).map(|_| rng.random_range(range.clone())).collect();
    Tensor::new(shape, &values).unwrap()
}

fn inputs(shapes: &[&[usize]]) -> Vec<Tensor> {
    shapes.iter().enumerate().map(|(seed, shape)| random(shape, -2.0..2.0, seed)).collect()
}

/// A scalar to which every element contributes differently.
fn weighted(y: Expr<'_>, seed: usize) -> Result<Expr<'_>> {
    (y * y.builder().constant(random(&y.shape(), 0.5..1.5, 100 + seed))).reduce_all(BinaryOp::Add)
}

fn derivatives<'b>(loss: Expr<'b>, inputs: &[Expr<'b>]) -> Result<Vec<Expr<'b>>> {
    let found = gradients(&[(loss, loss.literal(1.0))], inputs)?;
    inputs.iter().zip(found).map(|(x, dx)| dx.map_or_else(|| x.builder().zeros(&x.ty()), Ok)).collect()
}

/// A graph whose outputs are a loss over the function's result and its gradient for each input.
fn differentiated(inputs: &[Tensor], function: Function) -> Result<ringstep_ir::Graph> {
    let builder = Builder::default();
    let params: Vec<_> = inputs.iter().map(|input| builder.param(Type::of(input))).collect();
    let loss = weighted(function(&params)?, 0)?;
    builder.finish([loss].into_iter().chain(derivatives(loss, &params)?).map(Expr::output).collect())
}

fn check_first_order(name: &str, inputs: &[Tensor], function: Function) {
    let graph = differentiated(inputs, function).unwrap_or_else(|error| panic!("{name}: {error}"));
    for (operand, gradient) in graph.evaluate(inputs).unwrap()[1..].iter().enumerate() {
        assert_eq!(gradient.shape(), inputs[operand].shape(), "{name}, operand {operand}");
        for (at, &computed) in gradient.values::<f64>().unwrap().iter().enumerate() {
            let loss_after = |step: f64| {
                let mut moved = inputs.to_vec();
                moved[operand].values_mut::<f64>().unwrap()[at] += step;
                graph.evaluate(&moved).unwrap()[0].item::<f64>().unwrap()
            };
            let measured = (loss_after(STEP) - loss_after(-STEP)) / (2.0 * STEP);
            let close = (computed - measured).abs() <= TOLERANCE * measured.abs().max(1.0);
            assert!(close, "{name}, operand {operand}, element {at}: computed {computed}, measured {measured}");
        }
    }
}

/// Checks the function's gradient, and the gradient of the gradient of a curved function of it.
fn check(name: impl std::fmt::Debug, inputs: &[Tensor], function: Function) {
    check_first_order(&format!("{name:?}"), inputs, function);
    check_first_order(&format!("{name:?}, second order"), inputs, &|x| {
        let first = derivatives(weighted((function(x)? * 0.1).sin(), 1)?, x)?;
        first.into_iter().zip(2..).try_fold(x[0].literal(0.0), |sum, (dx, seed)| Ok(sum + weighted(dx, seed)?))
    });
}

/// The gradient of the sum of the function's result with respect to a vector.
fn gradient_at(values: &[f64], function: Function) -> Result<Vec<f64>> {
    let builder = Builder::default();
    let x = builder.param(Type::new(DType::F64, [values.len()]));
    let dx = derivatives(function(&[x])?.reduce_all(BinaryOp::Add)?, &[x])?[0];
    builder.finish(vec![dx.output()])?.evaluate(&[Tensor::vector(values)])?[0].to_vec()
}

fn indices<'b>(like: Expr<'b>, shape: &[usize], values: &[i32]) -> Expr<'b> {
    like.builder().constant(Tensor::new(shape, values).unwrap())
}

#[test]
fn unary_ops() {
    use UnaryOp::*;
    let anywhere = [Neg, Abs, Sign, Relu, Floor, Ceil, Round, Exp, Expm1, Sigmoid, Tanh, Erf, Erfc];
    let domains: [(&[UnaryOp], _); 4] = [
        (&anywhere, -2.0..2.0),
        (&[Sin, Cos, Atan, Sinh, Cosh, Asinh], -3.0..3.0),
        (&[Tan, Asin, Acos, Atanh, Log1p], -0.9..0.9),
        (&[Sqrt, Rsqrt, Log, Acosh], 1.1..4.0),
    ];
    for (ops, domain) in domains {
        ops.iter().for_each(|&op| check(op, &[random(&[8], domain.clone(), 0)], &|x| Ok(x[0].unary(op))));
    }
}

#[test]
fn binary_ops() {
    use BinaryOp::*;
    for op in [Add, Sub, Mul, Div, Rem, Max, Min, Atan2] {
        for divisors in [0.3..2.0, -2.0..-0.3] {
            check(op, &[random(&[2, 4], -3.0..3.0, 0), random(&[4], divisors, 1)], &|x| Ok(x[0].binary(op, x[1])));
        }
    }
    check(Pow, &[random(&[6], 0.3..2.0, 0), random(&[6], -2.0..2.0, 1)], &|x| Ok(x[0].pow(x[1])));
    check("cube", &inputs(&[&[6]]), &|x| Ok(x[0].pow(3.0)));
    check("select", &inputs(&[&[2, 3], &[3], &[2, 1]]), &|x| Ok(x[1].when(x[0].less(0.0), x[2])));
}

#[test]
fn layouts() {
    let spans = || vec![Span { start: 2, len: 2, step: -2 }, Span { start: 1, len: 2, step: 1 }];
    check("reshape", &inputs(&[&[2, 3]]), &|x| x[0].reshape([3, 2]));
    check("transpose", &inputs(&[&[2, 3, 2]]), &|x| x[0].transpose(&[1, 2, 0]));
    check("broadcast", &inputs(&[&[3, 1]]), &|x| x[0].broadcast_to([2, 3, 2]));
    check("slice", &inputs(&[&[3, 4]]), &|x| x[0].slice(spans()));
    check("pad", &inputs(&[&[2, 2], &[]]), &|x| x[0].pad(spans(), [3, 4], x[1]));
    check("concat", &inputs(&[&[2, 1], &[2, 3]]), &|x| Expr::concat(&[x[0], x[1], x[0]], 1));
}

#[test]
fn gathers_and_scatters() {
    use BinaryOp::*;
    // Repeated and out of range.
    const PICKS: [i32; 6] = [2, 0, 2, 7, 1, -1];
    for at in [Indexing { axis: 1, batch: 0 }, Indexing { axis: 1, batch: 1 }] {
        check(("gather", at), &inputs(&[&[2, 3, 2]]), &|x| x[0].gather(indices(x[0], &[2, 3], &PICKS), at));
        let rows = at.rows(&Type::new(DType::F64, [2, 3, 2]), &Type::new(DType::I32, [2, 3])).unwrap();
        for op in [None, Some(Add), Some(Mul), Some(Max), Some(Min)] {
            let scatter: Function = &|x| x[0].scatter(indices(x[0], &[2, 3], &PICKS), x[1], at, op);
            check(("scatter", at, op), &inputs(&[&[2, 3, 2], &rows]), scatter);
        }
    }
}

#[test]
fn reductions() {
    use BinaryOp::*;
    for op in [Add, Mul, Max, Min] {
        for axes in [&[1][..], &[0, 2], &[0, 1, 2]] {
            check((op, axes), &[random(&[2, 3, 2], -1.5..1.5, 0)], &|x| x[0].reduce(op, axes));
        }
    }
    for (op, axis) in [(Add, 0), (Add, 1), (Mul, 0), (Mul, 1)] {
        check(("cumulative", op, axis), &inputs(&[&[3, 4]]), &|x| x[0].apply(Prim::Cumulative(op, axis), &[]));
    }
    check("softmax", &inputs(&[&[2, 4]]), &|x| x[0].softmax());
    check("log softmax", &inputs(&[&[2, 4]]), &|x| x[0].log_softmax());
}

#[test]
fn products_with_zeros() {
    let rows = [Tensor::new([3, 3], &[2.0, 0.0, 3.0, 0.0, 0.0, 5.0, 1.0, 2.0, 3.0]).unwrap()];
    check_first_order("product", &rows, &|x| x[0].reduce(BinaryOp::Mul, &[1]));
    check_first_order("scattered product", &rows, &|x| {
        let base = x[0].slice_axis(0, 0..2)?;
        base.scatter(indices(base, &[3], &[0, 1, 0]), x[0], Indexing::default(), Some(BinaryOp::Mul))
    });
}

#[test]
fn matrix_products() {
    for shapes in [[&[2, 3][..], &[3, 4]], [&[2, 2, 3], &[3, 2]], [&[2, 3], &[2, 3, 2]], [&[2, 1, 2, 3], &[2, 3, 1]]] {
        check(shapes, &inputs(&shapes), &|x| x[0].dot(x[1]));
    }
}

#[test]
fn loops() {
    check("a recurrence", &inputs(&[&[2, 3], &[3, 3], &[3]]), &|x| {
        let mut steps = Loop::open(x[0].builder(), 4);
        let (state, total) = (steps.carry(x[0]), steps.carry(x[2]));
        let next = (state.dot(x[1])? + x[2] * steps.index().cast(x[2].dtype())).tanh();
        let (last, stacked) = steps.close(&[next, total * next.sum(&[0])?.reshape([3])?], &[state * next])?;
        Ok(last[0] * last[1] + stacked[0])
    });
}

fn window(size: &[usize], strides: &[usize], dilations: &[usize], padding: &[[usize; 2]]) -> Window {
    Window { size: size.into(), strides: strides.into(), dilations: dilations.into(), padding: padding.into() }
}

#[test]
fn convolutions() {
    let cases = [
        (window(&[2], &[1], &[2], &[[1, 0]]), Shape::from([2, 4, 2]), 3, 1),
        (window(&[2, 2], &[2, 1], &[1, 1], &[[0, 1], [0, 0]]), Shape::from([1, 3, 3, 2]), 4, 2),
    ];
    for (window, input, features, groups) in cases {
        let conv = Conv { pass: ConvPass::Forward, window, input, features, groups };
        let [input, filter, output] = &conv.shapes().unwrap();
        let passes = [
            (ConvPass::Forward, input, filter),
            (ConvPass::InputGrad, output, filter),
            (ConvPass::FilterGrad, input, output),
        ];
        for (pass, first, second) in passes {
            check(pass, &inputs(&[first, second]), &|x| x[0].conv(x[1], Conv { pass, ..conv.clone() }));
        }
    }
}

#[test]
fn pools() {
    use PoolPass::*;
    for padding in [[0, 0], [1, 1]] {
        let window = window(&[2, 3], &[1, 2], &[1, 1], &[[0, 0], padding]);
        let pool = Pool { pass: Max, window, input: [1, 3, 5, 2].into() };
        let (input, output) = (&pool.input[..], &pool.output().unwrap()[..]);
        let passes: [(_, &[_]); 5] = [
            (Max, &[input]),
            (Sum, &[input]),
            (SumGrad, &[output]),
            (MaxGrad, &[input, output]),
            (MaxPick, &[input, input]),
        ];
        for (pass, shapes) in passes {
            check(pass, &inputs(shapes), &|x| x[0].pool(x.get(1).copied(), Pool { pass, ..pool.clone() }));
        }
        check("pooled rectifier", &inputs(&[input, &[2]]), &|x| (x[0] + x[1]).relu().pool(None, pool.clone()));
    }
}

#[test]
fn ties_follow_tensorflow() -> Result<()> {
    assert_eq!(gradient_at(&[0.0], &|x| Ok(x[0].relu() + x[0].abs()))?, [0.0]);
    assert_eq!(gradient_at(&[1.0], &|x| Ok(x[0].max(1.0) + x[0].literal(1.0).min(x[0]) * 2.0))?, [1.0]);
    assert_eq!(gradient_at(&[3.0, 1.0, 3.0], &|x| x[0].reduce_all(BinaryOp::Max))?, [0.5, 0.0, 0.5]);
    let pool = Pool { pass: PoolPass::Max, window: window(&[3], &[1], &[1], &[[0, 0]]), input: [1, 3, 1].into() };
    assert_eq!(gradient_at(&[1.0, 3.0, 3.0], &|x| x[0].reshape([1, 3, 1])?.pool(None, pool.clone()))?, [0.0, 1.0, 0.0]);
    Ok(())
}

#[test]
fn casts_and_markers() -> Result<()> {
    assert_eq!(gradient_at(&[1.5], &|x| Ok(x[0].cast(DType::F32).square().cast(DType::F64)))?, [3.0]);
    assert_eq!(gradient_at(&[1.5], &|x| Ok(x[0].cast(DType::I32).cast(DType::F64)))?, [0.0]);
    assert_eq!(gradient_at(&[1.5], &|x| Ok(x[0].watched() * x[0].stop_gradient()))?, [1.5]);
    let refused = gradient_at(&[1.5], &|x| Ok(x[0].marked(Marker::Refuse("not here".into()))));
    assert_eq!(refused.unwrap_err().message(), "not here");
    Ok(())
}

#[test]
fn an_override_replaces_the_gradient() -> Result<()> {
    let body = Builder::default();
    let [dy, x] = [(); 2].map(|()| body.param(Type::new(DType::F64, [2])));
    let replacement = std::sync::Arc::new(body.finish(vec![(dy * (x + 10.0)).output()])?);
    let overridden: Function = &|x| {
        let y = x[0].exp();
        Ok(y.apply(Prim::Override(replacement.clone(), 1), x)?.apply(Prim::Result(0), &[y])? * 2.0)
    };
    assert_eq!(gradient_at(&[1.0, 2.0], overridden)?, [22.0, 24.0]);
    Ok(())
}
