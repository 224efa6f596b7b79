//! Compares a GPU with the plain evaluator on seeded graphs: `check_kernels [ROUNDS [FAMILY]]`.
//!
//! It needs a GPU, or the simulator in `tests/gpu/`.

mod families;
mod programs;

use std::process::ExitCode;

use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use ringstep_cuda::{Executable, Gpu, Precision};
use ringstep_ir::{Builder, Expr, Graph, Output, Type};
use ringstep_tensor::{Complex64, DType, Result, Shape, Tensor, bail};

/// A graph in the making, with a value for each parameter.
struct Case<'b> {
    rng: ChaCha8Rng,
    builder: &'b Builder,
    params: Vec<Tensor>,
    outputs: Vec<Output>,
}

impl<'b> Case<'b> {
    fn given(&mut self, tensor: Tensor) -> Expr<'b> {
        self.params.push(tensor);
        self.builder.param(Type::of(&self.params[self.params.len() - 1]))
    }

    /// Whole numbers. Sums and products of small ones are exact in any order.
    fn drawn(&mut self, dtype: DType, shape: impl Into<Shape>, range: std::ops::Range<i64>) -> Expr<'b> {
        let shape = shape.into();
        let values = Vec::from_iter((0..shape.count()).map(|_| self.rng.random_range(range.clone())));
        self.given(Tensor::new(shape, &values).and_then(|tensor| tensor.cast(dtype)).expect("it is small"))
    }

    fn small(&mut self, dtype: DType, shape: impl Into<Shape>) -> Expr<'b> {
        self.drawn(dtype, shape, -2..3)
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).expect("there are choices").clone()
    }

    /// Adds a result, unless its primitives refuse their operands.
    fn expect(&mut self, build: impl FnOnce(&mut Self) -> Result<Expr<'b>>) {
        let built = self.builder.attempt(|| build(self));
        self.outputs.extend(built.ok().map(Expr::output));
    }
}

type Family = fn(&mut Case) -> Result<()>;

/// Each with the error that it may have, in units of the last place. With 0, results must be equal.
const FAMILIES: [(&str, Family, f64); 11] = [
    ("elements", families::elements, 8.0),
    ("casts", families::casts, 0.0),
    ("reductions", families::reductions, 0.0),
    ("movement", families::movement, 0.0),
    ("indexing", families::indexing, 0.0),
    ("ordering", families::ordering, 0.0),
    ("products", families::products, 0.0),
    ("windows", families::windows, 0.0),
    ("rows", programs::rows, 0.0),
    ("steps", programs::steps, 0.0),
    ("checks", programs::checks, 0.0),
];

/// The first position at which two tensors of one type differ.
fn difference(got: &Tensor, expected: &Tensor, last_places: f64) -> Result<Option<usize>> {
    let (unit, least_normal) = match got.dtype() {
        DType::F16 => (1e-3, 6.2e-5),
        DType::BF16 => (8e-3, f32::MIN_POSITIVE.into()),
        DType::F32 | DType::C64 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        DType::F64 | DType::C128 => (f64::EPSILON, f64::MIN_POSITIVE),
        _ => return Ok(got.to_vec::<i64>()?.iter().zip(expected.to_vec::<i64>()?).position(|(x, y)| *x != y)),
    };
    // Subnormal results may have been flushed.
    let allowed = |y: Complex64| if last_places > 0.0 { last_places * unit * y.norm() + least_normal } else { 0.0 };
    let agree = |x: Complex64, y: Complex64| {
        x == y || (x.is_nan() && y.is_nan()) || (y.is_finite() && (x - y).norm() <= allowed(y))
    };
    Ok(got.to_vec()?.into_iter().zip(expected.to_vec()?).position(|(x, y)| !agree(x, y)))
}

/// The first run launches each task, the second records a graph, and the third replays it.
fn compare(executable: &Executable, graph: &Graph, params: &[Tensor], last_places: f64) -> Result<()> {
    let (expected, mut held, mut outputs) = (graph.evaluate(params), params.to_vec(), Vec::new());
    for run in 0..3 {
        held.clone_from_slice(params);
        let outcome = executable.run(&mut held, &mut outputs, None);
        let (Ok(()), Ok(expected)) = (&outcome, &expected) else {
            if outcome.as_ref().err() != expected.as_ref().err() || held != params {
                bail!(Internal, "run {run} gave {outcome:?}, not {expected:?}, or changed a variable");
            }
            continue;
        };
        for (index, (output, expected)) in graph.outputs.iter().zip(expected).enumerate() {
            let got = output.overwrites.map_or(outputs[index].as_ref(), |param| Some(&held[param])).expect("it ran");
            if let Some(at) = difference(got, expected, last_places)? {
                let [got, expected] = [got, expected].map(|it| it.reshape([it.count()])?.rows(at..at + 1));
                bail!(
                    Internal,
                    "run {run}, output {index} ({}), element {at}: {:?} for {:?}",
                    output.value,
                    got?,
                    expected?
                );
            }
        }
    }
    Ok(())
}

fn check(rounds: u64, only: Option<&str>) -> Result<bool> {
    let (gpu, mut failures) = (Gpu::open(0, Precision::Float32)?, 0);
    for (name, family, last_places) in FAMILIES.into_iter().filter(|family| only.is_none_or(|name| name == family.0)) {
        let mut cases = Vec::new();
        for seed in 0..rounds {
            let (builder, rng) = (&Builder::default(), ChaCha8Rng::seed_from_u64(seed));
            let mut case = Case { rng, builder, params: Vec::new(), outputs: Vec::new() };
            family(&mut case)?;
            let graph = builder.finish(case.outputs)?;
            cases.push((Executable::compile(&graph, &vec![false; graph.params.len()], &gpu)?, graph, case.params));
        }
        for (seed, (executable, graph, params)) in cases.iter().enumerate() {
            if let Err(error) = compare(executable, graph, params, last_places) {
                eprintln!("{graph}\n{}\nFAIL {name}, seed {seed}: {error}", executable.describe());
                failures += 1;
            }
        }
        let results: usize = cases.iter().map(|(_, graph, _)| graph.outputs.len()).sum();
        println!("{name}: {rounds} graphs, {results} results");
    }
    println!("{failures} graphs failed");
    Ok(failures == 0)
}

fn main() -> Result<ExitCode> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let Ok(rounds) = arguments.first().map_or(Ok(20), |text| text.parse()) else {
        bail!(InvalidArgument, "usage: check_kernels [ROUNDS [FAMILY]]")
    };
    Ok(if check(rounds, arguments.get(1).map(String::as_str))? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
