//! Weights that are packed once, values that are derived once, and what products do to their sums in registers.

mod common;

use common::Path;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ringstep_cpu::{Executable, Isa, Settings, Threads, Workspace};
use ringstep_ir::{
    BinaryOp, Builder, Conv, ConvPass, Expr, Graph, Loop, Node, Pool, PoolPass, Prim, Type, Window, gradients, hoist,
    skip_unread_pixels, slice_batches,
};
use ringstep_tensor::{DType, Tensor};

fn param<'b>(builder: &'b Builder, shape: &[usize]) -> Expr<'b> {
    builder.param(Type::new(DType::F32, shape))
}

fn random(types: &[Type], seed: u64) -> Vec<Tensor> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut floats = |count| Vec::from_iter((0..count).map(|_| random.random_range(-1f32..1.0)));
    types.iter().map(|ty| Tensor::new(&ty.shape, &floats(ty.count())).unwrap()).collect()
}

#[track_caller]
fn assert_close(got: &[Tensor], want: &[Tensor]) {
    assert_eq!(got.len(), want.len());
    for (got, want) in got.iter().zip(want) {
        let (got, want) = (got.values::<f32>().unwrap(), want.values::<f32>().unwrap());
        let largest = want.iter().fold(1f32, |largest, value| largest.max(value.abs()));
        let is_close =
            |(got, want): (&f32, &f32)| (got - want).abs() <= 1e-5 * largest || (got.is_nan() && want.is_nan());
        assert!(got.len() == want.len() && got.iter().zip(want).all(is_close), "{got:?} is not {want:?}");
    }
}

fn window(size: usize, stride: usize, padding: usize) -> Window {
    let [size, strides, dilations] = [size, stride, 1].map(|step| [step; 2].into_iter().collect());
    Window { size, strides, dilations, padding: vec![[padding; 2]; 2] }
}

fn convolved<'b>(x: Expr<'b>, features: usize, groups: usize, window: Window) -> Expr<'b> {
    let conv = Conv { pass: ConvPass::Forward, window, input: x.shape(), features, groups };
    x.conv(param(x.builder(), &conv.shapes().unwrap()[1]), conv).unwrap()
}

fn normalized(x: Expr) -> Expr {
    let [mean, variance, scale, shift] = [(); 4].map(|()| param(x.builder(), &x.shape()[x.rank() - 1..]));
    (x - mean) * ((variance.abs() + 0.5).rsqrt() * scale) + shift
}

fn padded(x: Expr) -> Expr {
    let &[batch, height, width, channels] = &x.shape()[..] else { panic!("an image has four axes") };
    let spans = [0..batch, 1..height + 1, 0..width, 0..channels].map(Into::into).into();
    x.pad(spans, [batch, height + 2, width + 1, channels], x.literal(0.0).reshape([]).unwrap()).unwrap()
}

/// Three convolutions with dense filters, one depthwise, and a loop with a product in it.
fn network() -> Graph {
    let builder = Builder::default();
    let x = normalized(convolved(padded(param(&builder, &[2, 33, 33, 3])), 40, 1, window(3, 2, 0))).relu();
    let wide = normalized(convolved(x, 250, 1, window(1, 1, 0)));
    let wide = normalized(convolved(wide.relu().unless(wide.greater_equal(6.0), 6.0), 250, 250, window(3, 1, 1)));
    let x = normalized(convolved(wide * wide.sigmoid(), 40, 1, window(1, 1, 0))) + x;
    let (rows, weights) = (x.reshape([x.count() / 272, 272]).unwrap(), param(&builder, &[272, 272]));
    let mut steps = Loop::open(&builder, 3);
    let state = steps.carry(rows);
    let (finals, _) = steps.close(&[(state.dot(weights).unwrap() * 0.01).tanh()], &[]).unwrap();
    builder.finish(vec![finals[0].output()]).unwrap()
}

#[test]
fn a_weight_is_packed_once_for_all_plans_and_again_when_it_changes() {
    let graph = network();
    let steady = Vec::from_iter((0..graph.params.len()).map(|param| param > 0));
    let settings = Settings { isa: Isa::best(), threads: 2, profile: false };
    let [first, second] =
        [(); 2].map(|()| Executable::compile_steady(std::slice::from_ref(&graph), &steady, settings).unwrap());
    let run = |executable: &Executable, params: &mut [Tensor], versions: &[u64]| {
        let (mut outputs, threads) = (Vec::new(), &mut Threads::new(2));
        executable.run_versions(params, versions, &mut outputs, &mut Workspace::default(), threads).unwrap();
        (Vec::from_iter(outputs.into_iter().flatten()), executable.packings())
    };
    let (mut params, mut versions) = (random(&graph.params, 1), vec![1; graph.params.len()]);
    let (result, packings) = run(&first, &mut params, &versions);
    assert_close(&result, &graph.evaluate(&params).unwrap());
    assert_eq!(packings, 0, "a single call packs nothing to keep");
    let (again, packed) = run(&first, &mut params, &versions);
    assert!(again == result && (3..=4).contains(&packed), "{packed}");
    assert_eq!(run(&first, &mut params, &versions), (result.clone(), packed));
    (0..2).for_each(|_| assert_eq!(run(&second, &mut params, &versions), (result.clone(), 0)));

    let last = params.len() - 1;
    for version in 2..5 {
        params[last].values_mut::<f32>().unwrap().rotate_left(7);
        versions[last] = version;
        let (changed, packings) = run(&first, &mut params, &versions);
        assert_close(&changed, &graph.evaluate(&params).unwrap());
        assert_eq!(packings, packed, "a weight that changes at each call is not kept");
    }
    let (changed, packings) = run(&first, &mut params, &versions);
    assert_close(&changed, &graph.evaluate(&params).unwrap());
    assert_eq!(packings, packed + 1);
}

#[test]
fn what_only_steady_parameters_decide_is_hoisted() {
    let graph = network();
    let hoisted = hoist(&graph, &Vec::from_iter((0..graph.params.len()).map(|param| param > 0))).unwrap().unwrap();
    hoisted.before.verify().and(hoisted.rest.verify()).unwrap();
    assert_eq!((hoisted.before.outputs.len(), hoisted.sources.len()), (4, 8));
    assert_eq!(Path::single().compile(&hoisted.rest).0.schedules()[0].steps.len(), 5);

    let params = random(&graph.params, 2);
    let derived =
        hoisted.before.evaluate(&Vec::from_iter(hoisted.sources.iter().map(|&at| params[at].clone()))).unwrap();
    let all = [params.clone(), derived].concat();
    assert_close(&Path::single().run(&hoisted.rest, &all).unwrap(), &graph.evaluate(&params).unwrap());
    assert!(hoist(&graph, &vec![false; params.len()]).unwrap().is_none());
}

#[test]
fn any_chain_after_a_product_gives_what_the_evaluator_gives() {
    let mut choices = ChaCha8Rng::seed_from_u64(3);
    for seed in 0..300 {
        let (builder, width) = (Builder::default(), [1, 7, 16, 35][choices.random_range(0..4)]);
        let image = param(&builder, &[1, 5, 7, width]);
        let mut values = vec![match seed % 3 {
            0 => convolved(image, width, 1, window(1, 1, 0)),
            1 => convolved(image, width, 1, window(3, 1, 1)),
            _ => convolved(image, width, width, window(3, 1, 1)),
        }];
        for step in 0..12 {
            let (x, column) = (values[values.len() - 1], param(&builder, &[width]));
            let next = match step {
                0 | 5 => x + column,
                1 => x - column,
                2 => column - x,
                3 => column * x,
                4 => x + param(&builder, &[7, 1]),
                6 => image + x,
                7 => x.relu().unless(x.greater_equal(0.5), [0.5, 0.25][seed as usize % 2]),
                8 => x.relu(),
                9 => x.max(-0.25),
                10 => x.min(0.75),
                _ => x * values[choices.random_range(0..values.len())],
            };
            values.extend(choices.random_bool(0.4).then_some(next));
        }
        let also = values[choices.random_range(0..values.len())];
        let outputs = [values[values.len() - 1], also];
        let outputs = outputs.map(|value| value.move_axis(1, 2).unwrap().output());
        let graph = builder.finish(outputs[..choices.random_range(1..=2)].into()).unwrap();
        let mut params = random(&graph.params, seed);
        params[0].values_mut().unwrap()[3] = f32::NAN;
        assert_close(&Path::single().run(&graph, &params).unwrap(), &graph.evaluate(&params).unwrap());
    }
}

#[test]
fn zero_padding_becomes_part_of_windows_and_their_gradients() {
    let graph = |is_folded: bool| {
        let builder = Builder::default();
        let pad = |x| if is_folded { padded(x) } else { padded(x).watched() };
        let x = param(&builder, &[2, 9, 8, 5]);
        let rectified = convolved(pad(x), 6, 1, window(3, 2, 0)).relu();
        let pool = |pass| {
            pad(rectified).pool(None, Pool { pass, window: window(3, 2, 0), input: pad(rectified).shape() }).unwrap()
        };
        let loss = (pool(PoolPass::Max) * pool(PoolPass::Sum)).reduce_all(BinaryOp::Add).unwrap();
        let slope = gradients(&[(loss, loss.literal(1.0))], &[x]).unwrap()[0].unwrap();
        builder.finish(vec![loss.output(), slope.output()]).unwrap()
    };
    let (folded, apart) = (graph(true), graph(false));
    assert!(!folded.nodes.iter().any(|node| matches!(node.prim, Prim::Pad(..) | Prim::Slice(_))));
    let params = random(&folded.params, 4);
    assert_close(&Path::single().run(&folded, &params).unwrap(), &apart.evaluate(&params).unwrap());
}

#[test]
fn pixels_that_nothing_reads_are_not_computed() {
    let (mut choices, mut thinned) = (ChaCha8Rng::seed_from_u64(6), 0);
    for seed in 0..300 {
        let builder = Builder::default();
        let mut values = vec![param(&builder, &[2, choices.random_range(1..14), choices.random_range(1..14), 3])];
        for _ in 0..6 {
            let (x, other) = (values[values.len() - 1], values[choices.random_range(0..values.len())]);
            values.push(match choices.random_range(0..7) {
                0 => convolved(x, 3, 1, window(1, choices.random_range(1..=2), 0)),
                1 => convolved(x, 3, 3, window(3, choices.random_range(1..=2), 1)),
                2 => convolved(x, 3, 1, window(1, 1, 1)),
                3 => x * param(&builder, &[x.shape()[2], 1]),
                4 | 5 if other.shape() == x.shape() => x + other,
                _ => normalized(x).relu(),
            });
        }
        let read = |back: usize| convolved(values[6 - back], 2, 1, window(1, choices.random_range(1..=4), 0)).output();
        let graph = builder.finish([0, seed as usize % 3].map(read).into()).unwrap();
        let Some(thin) = skip_unread_pixels(&graph).unwrap() else { continue };
        thin.verify().unwrap();
        let params = random(&graph.params, seed);
        let path = Path { batch: 2, replicas: 1 + seed as usize % 2, ..Path::single() };
        assert_close(&path.run(&thin, &params).unwrap(), &graph.evaluate(&params).unwrap());
        thinned += 1;
    }
    assert!(thinned > 100, "{thinned}");

    let builder = Builder::default();
    let x = param(&builder, &[1, 8, 8, 3]);
    let block = normalized(convolved(convolved(x, 5, 1, window(3, 1, 1)).relu(), 3, 1, window(1, 1, 0))) + x;
    let graph = builder.finish(vec![convolved(block.relu(), 2, 1, window(1, 2, 0)).output()]).unwrap();
    let thin = skip_unread_pixels(&graph).unwrap().unwrap();
    assert_eq!(thin.nodes.iter().filter(|node| node.ty.shape.contains(&8)).count(), 1, "{thin}");
}

#[test]
fn large_activations_are_made_a_few_examples_at_a_time() {
    let builder = Builder::default();
    let x = param(&builder, &[6, 64, 64, 2]);
    let wide = normalized(convolved(x, 96, 1, window(1, 1, 0))).relu();
    let gate = wide.mean(&[1, 2]).unwrap().reshape([6, 96]).unwrap().dot(param(&builder, &[96, 96])).unwrap();
    let gated = wide * gate.reshape([6, 1, 1, 96]).unwrap() * param(&builder, &[6, 1, 1, 1]);
    let narrow = Expr::concat(&[convolved(gated, 2, 1, window(1, 1, 0)) + x, x], 3).unwrap();
    let centred = convolved(narrow - narrow.mean(&[0]).unwrap(), 3, 1, window(3, 2, 1));
    let graph = builder.finish(vec![centred.output(), gate.output()]).unwrap();

    let sliced = slice_batches(&graph).unwrap().unwrap();
    sliced.verify().unwrap();
    let length = |node: &Node| if let Prim::Scan(scan) = &node.prim { Some(scan.length) } else { None };
    assert_eq!(Vec::from_iter(sliced.nodes.iter().filter_map(length)), [3]);
    let [whole_arena, arena] =
        [&graph, &sliced].map(|graph| Path::single().compile(graph).0.schedules()[0].arena_bytes);
    assert!(2 * arena < whole_arena, "{arena} of {whole_arena}");
    let params = random(&graph.params, 5);
    assert_close(&Path::single().run(&sliced, &params).unwrap(), &Path::single().run(&graph, &params).unwrap());
}
