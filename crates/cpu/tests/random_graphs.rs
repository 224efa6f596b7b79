//! Seeded random graphs give what the plain evaluator gives, however they are fused, partitioned and threaded.

mod common;

use common::Path;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use ringstep_cpu::Isa;
use ringstep_ir::{
    BinaryOp, Builder, Conv, ConvPass, Expr, Graph, Indexing, Loop, Pool, PoolPass, Prim, Span, Type, Window, gradients,
};
use ringstep_tensor::{DType, Result, Shape, Tensor};

/// Builds graphs over small integers. Their sums and products are exact in any order, so results must be equal.
struct Generator<'b> {
    rng: ChaCha8Rng,
    builder: &'b Builder,
    batch: usize,
    params: Vec<Tensor>,
    /// The parameters that are not split, with their indices.
    variables: Vec<(usize, Expr<'b>)>,
    values: Vec<Expr<'b>>,
    /// How many loops are open.
    depth: usize,
}

impl<'b> Generator<'b> {
    fn param(&mut self, shape: impl Into<Shape>) -> Expr<'b> {
        let shape = shape.into();
        let values: Vec<f32> = (0..shape.count()).map(|_| self.rng.random_range(-2..=2) as f32).collect();
        self.params.push(Tensor::new(&shape, &values).unwrap());
        let param = self.builder.param(Type::new(DType::F32, &shape));
        if shape.first() != Some(&self.batch) {
            self.variables.push((self.params.len() - 1, param));
        }
        param
    }

    fn size(&mut self) -> usize {
        *[1, 2, 3, 4, 5, 8, 16, 33].choose(&mut self.rng).unwrap()
    }

    fn pick(&mut self) -> Expr<'b> {
        let recent = self.values.len().saturating_sub(if self.rng.random_bool(0.7) { 2 } else { 99 });
        *self.values[recent..].choose(&mut self.rng).unwrap()
    }

    /// Something that broadcasts to the shape of `x`.
    fn partner(&mut self, x: Expr<'b>) -> Expr<'b> {
        let fitting = self.values.iter().filter(|y| x.shape().broadcast(&y.shape()) == Ok(x.shape()));
        if let Some(&y) = fitting.choose(&mut self.rng).filter(|_| self.rng.random_bool(0.6)) {
            return y;
        }
        let shape: Shape = x.shape().iter().map(|&size| if self.rng.random_bool(0.4) { 1 } else { size }).collect();
        self.param(shape)
    }

    fn indices(&mut self, shape: impl Into<Shape>, limit: usize) -> Expr<'b> {
        (self.param(shape) * (limit as f64 / 4.0) + limit as f64 / 2.0).floor().cast(DType::I32)
    }

    fn window(&mut self) -> Window {
        let [size, stride, padding] = [1..4, 1..3, 0..2].map(|range| self.rng.random_range(range));
        let padding = vec![[padding.min(size - 1); 2]];
        Window { size: [size][..].into(), strides: [stride][..].into(), dilations: [1][..].into(), padding }
    }

    /// A loop that reads a sequence, carries a state, sums, and writes a list.
    fn repeat(&mut self, x: Expr<'b>) -> Result<Expr<'b>> {
        let (length, outside, rows) = (self.rng.random_range(1..5), self.values.len(), Indexing::default());
        let sequence = Expr::stack(&[x, self.partner(x).broadcast_to(x.shape())?].repeat(2), 0)?;
        let mut open = Loop::open(self.builder, length);
        let (state, sum, list) = (open.carry(x), open.carry(self.builder.zeros(&x.ty())?), open.carry(sequence));
        let position = if self.rng.random_bool(0.5) { open.index() } else { 3.0 - open.index() };
        self.values.extend([sequence.gather(position, rows)?, state]);
        self.depth += 1;
        for _ in 0..3 {
            let made = self.builder.attempt(|| self.step()).ok().filter(|value| (1..20_000).contains(&value.count()));
            self.values.extend(made.map(bounded));
        }
        self.depth -= 1;
        let inside = self.values.split_off(outside);
        let [next, term] =
            [(); 2].map(|()| *inside.iter().filter(|value| value.ty() == x.ty()).choose(&mut self.rng).unwrap());
        let read_back = if self.rng.random_bool(0.3) { list.gather(open.index(), rows)? } else { inside[0] };
        let carries = [bounded(next + read_back), sum + term, list.scatter(position, term, rows, None)?];
        let (finals, stacks) = open.close(&carries, &inside[inside.len() - 1..])?;
        self.values.extend(stacks);
        Ok(finals[0] + finals[1] + finals[2].sum(&[0])?.squeeze(&[0])?)
    }

    fn step(&mut self) -> Result<Expr<'b>> {
        let x = self.pick();
        let (shape, axis) = (x.shape(), self.rng.random_range(0..x.rank().max(1)));
        let (size, fresh) = (x.size(axis).unwrap_or(1), self.size());
        Ok(match self.rng.random_range(0..25) {
            0 => x + self.partner(x),
            1 => self.partner(x) - x,
            2 => x * self.partner(x),
            3 => x.max(self.partner(x)).relu() - x.square().abs(),
            4 => x.when(self.partner(x).less(x) & !x.equal(1.0), self.partner(x)),
            5 => x.sum(&[axis])?,
            6 => x.reduce(BinaryOp::Max, &[axis])?.stop_gradient() + x.sum(&[0, axis])?,
            7 => x.move_axis(axis, self.rng.random_range(0..x.rank().max(1)))?,
            8 => x.reshape([
                shape[..axis].iter().product::<usize>() * size,
                x.count() / shape[..axis].iter().product::<usize>() / size,
            ])?,
            9 => x.reshape([x.count() / size, 1, size])?,
            10 => x.slice_axis(axis, Span { start: size / 3, len: size.div_ceil(3), step: 2 })?.reverse(axis)?,
            11 => Expr::concat(&[x, self.partner(x).broadcast_to(shape)?], axis)?,
            12 => x.dot(self.param([x.size(x.last_axis()?)?, fresh]))?,
            13 => x.matrix_transpose()?.dot(x)?,
            14 => x.gather(self.indices([fresh], size), Indexing { axis, batch: 0 })?,
            15 => self.param([40, fresh]).gather(self.indices([self.batch, 3], 40), Indexing::default())?,
            16 => x.gather(self.indices([x.size(0)?, 2], size), Indexing { axis, batch: 1 })?,
            17 => x.apply(Prim::Cumulative(BinaryOp::Add, axis), &[])?,
            18 => x.apply(Prim::ArgReduce(BinaryOp::Max, axis), &[])?.cast(DType::F32) + x,
            19 => {
                let key = self.builder.constant(Tensor::vector(&[self.rng.random::<u32>(), 2]));
                let counter = (self.param([4]) + 2.0).cast(DType::U32);
                x.when((key.apply(Prim::RandomBits(shape, 0), &[counter])? & 1.0).equal(0.0), 0.0)
            }
            21 => {
                // Weights that dwarf the activations.
                let wide = bounded(x.dot(self.param([x.size(x.last_axis()?)?, 200]))?);
                bounded(wide.dot(self.param([200, 150]))?).slice_axis(x.last_axis()?, 0..fresh)?
            }
            22 | 23 if self.depth < 2 => self.repeat(x)?,
            20 => {
                let conv =
                    Conv { pass: ConvPass::Forward, window: self.window(), input: shape, features: fresh, groups: 1 };
                x.conv(self.param(&conv.shapes()?[1]), conv)?
            }
            _ => x.relu().pool(None, Pool { pass: PoolPass::Max, window: self.window(), input: shape })?,
        })
    }
}

/// Keeps values small, in a way that gradients pass.
fn bounded(x: Expr<'_>) -> Expr<'_> {
    x.min(3.0).max(-3.0)
}

fn generate(seed: u64) -> (Graph, Vec<Tensor>, usize) {
    let (builder, mut rng) = (Builder::default(), ChaCha8Rng::seed_from_u64(seed));
    let batch = *[2, 3, 6, 7, 12, 64, 301].choose(&mut rng).unwrap();
    let mut generator = Generator {
        rng,
        builder: &builder,
        batch,
        params: Vec::new(),
        variables: Vec::new(),
        values: Vec::new(),
        depth: 0,
    };
    for rank in [2, 3] {
        let shape: Shape = (0..rank).map(|axis| if axis == 0 { batch } else { generator.size() }).collect();
        let input = generator.param(shape);
        generator.values.push(input);
    }
    for _ in 0..generator.rng.random_range(1..14) {
        if let Ok(value) = builder.attempt(|| generator.step())
            && (1..200_000).contains(&value.count())
        {
            generator.values.push(if generator.rng.random_bool(0.5) { bounded(value) } else { value });
        }
    }
    let results = [generator.pick(), generator.pick()];
    let mut outputs: Vec<_> = results.iter().map(|result| result.output()).collect();
    let variables: Vec<_> = generator.variables.iter().map(|variable| variable.1).collect();
    let slopes = gradients(&[(results[0], results[0].literal(1.0))], &variables).unwrap();
    for (&(param, value), slope) in generator.variables.iter().zip(slopes) {
        let other = variables
            .iter()
            .copied()
            .filter(|other| other.count() == 1 || other.ty() == value.ty())
            .choose(&mut generator.rng)
            .unwrap();
        let other = if other.count() == 1 { other.reshape([]).unwrap() } else { other };
        let rows = builder.constant(Tensor::vector(&[0, 2, 0]));
        let updated = match (slope, generator.rng.random_range(0..5)) {
            (_, 0) => other.broadcast_to(value.shape()),
            (_, 1) => value.reverse(0).map(|reversed| reversed + other),
            (_, 2) => other.broadcast_to(value.shape()).and_then(|all| {
                value.scatter(rows, all.gather(rows, Indexing::default())?, Indexing::default(), Some(BinaryOp::Add))
            }),
            (Some(slope), _) => Ok(value - slope * other),
            (None, _) => continue,
        };
        outputs.extend(updated.ok().map(|updated| updated.overwriting(param)));
    }
    (builder.finish(outputs).unwrap(), generator.params, batch)
}

/// Whether every value of the graph is small enough for any order of summation to be exact.
fn is_exact(graph: &Graph, params: &[Tensor]) -> bool {
    let all = graph
        .iter()
        .filter(|(_, node)| !matches!(node.prim, Prim::Scan(_)))
        .map(|(value, node)| ringstep_ir::Output { value, ty: node.ty.clone(), offset: 0, overwrites: None });
    let values = Graph { outputs: all.collect(), ..graph.clone() }.evaluate(params).unwrap();
    values.iter().filter_map(|tensor| tensor.values::<f32>().ok()).flatten().all(|value| value.abs() < 20_000.0)
}

/// Processes, replicas and threads.
const PATHS: [[usize; 3]; 8] = [[1, 1, 1], [1, 1, 3], [1, 2, 2], [1, 3, 1], [1, 7, 2], [1, 2, 4], [3, 1, 1], [2, 2, 2]];
const TURNS: [usize; 5] = [1, 2, 1, 3, 1];

#[test]
fn every_path_gives_what_the_plain_evaluator_gives() {
    let (isas, mut checked) = (Isa::available(), 0);
    let seeds = std::env::var("RINGSTEP_TEST_SEEDS").map_or(400, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (graph, params, batch) = generate(seed);
        graph.verify().unwrap();
        if !is_exact(&graph, &params) {
            continue;
        }
        checked += 1;
        let expected = graph.evaluate(&params).unwrap();
        for (variant, [processes, replicas, threads]) in (seed as usize..).zip(PATHS) {
            let turns = TURNS[variant % TURNS.len()].min(batch / replicas / processes).max(1);
            let path = Path { isa: isas[variant % isas.len()], batch, processes, replicas, threads, turns };
            for (index, (got, expected)) in path.run(&graph, &params).unwrap().iter().zip(&expected).enumerate() {
                let same = got.shape() == expected.shape() && got.values::<f32>() == expected.values::<f32>();
                assert!(
                    same,
                    "seed {seed}, {path:?}, output {index}: {got:?} for {expected:?}\n{graph}\n{}",
                    path.compile(&graph).0.describe()
                );
            }
        }
    }
    assert!(checked > seeds * 3 / 4, "only {checked} graphs were exact");
}
