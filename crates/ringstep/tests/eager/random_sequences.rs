//! Seeded random ops on nested parallel devices give what each component gives alone.

use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use ringstep::{
    Context, DType, Device, Executor, GraphBuilder, ParallelDevice, ResourceVariable, Result, Tensor, TensorHandle,
};

#[derive(Clone)]
enum Tree {
    Leaf(Device),
    Parallel(ParallelDevice, Vec<Tree>),
}

impl Tree {
    fn random(context: &Context, rng: &mut ChaCha8Rng, depth: usize) -> Self {
        if depth == 0 {
            return Self::Leaf(context.cpus().choose(rng).unwrap().clone());
        }
        let mut children: Vec<Self> = Vec::new();
        for _ in 0..rng.random_range(1..=3) {
            let (alias, depth) =
                (children.last().filter(|_| rng.random_bool(0.3)).cloned(), rng.random_range(0..depth));
            children.push(alias.unwrap_or_else(|| Self::random(context, rng, depth)));
        }
        let names: Vec<_> = children.iter().map(|child| child.device().name()).collect();
        Self::Parallel(ParallelDevice::new(context, &names).unwrap(), children)
    }

    fn device(&self) -> &Device {
        match self {
            Self::Leaf(device) => device,
            Self::Parallel(device, _) => device,
        }
    }

    fn leaves(&self) -> Vec<&Device> {
        match self {
            Self::Leaf(device) => vec![device],
            Self::Parallel(_, children) => children.iter().flat_map(Self::leaves).collect(),
        }
    }

    fn pack(&self, leaves: &mut dyn Iterator<Item = TensorHandle>) -> TensorHandle {
        match self {
            Self::Leaf(_) => leaves.next().unwrap(),
            Self::Parallel(device, children) => {
                device.pack(&children.iter().map(|child| child.pack(leaves)).collect::<Vec<_>>()).unwrap()
            }
        }
    }

    fn unpack(&self, tensor: &TensorHandle) -> Vec<TensorHandle> {
        match self {
            Self::Leaf(_) => vec![tensor.clone()],
            Self::Parallel(device, children) => children
                .iter()
                .zip(device.unpack(tensor).unwrap())
                .flat_map(|(child, part)| child.unpack(&part))
                .collect(),
        }
    }
}

/// One device's values and variable.
struct World<'a> {
    context: &'a Context,
    device: &'a Device,
    values: Vec<TensorHandle>,
    variable: ResourceVariable,
}

impl<'a> World<'a> {
    fn new(context: &'a Context, device: &'a Device, values: Vec<TensorHandle>) -> Self {
        Self { context, device, variable: ResourceVariable::new(context, device, &values[0]).unwrap(), values }
    }

    /// Runs the step that `rng` draws, which is the same in every world.
    fn step(&self, mut rng: ChaCha8Rng) -> Result<TensorHandle> {
        let [x, y] = [(); 2].map(|()| self.values.choose(&mut rng).unwrap());
        let (zero, scalar) = (self.context.tensor(0), self.context.tensor(rng.random_range(-2.0..2f32)));
        let op = |name| self.context.op(name).on(self.device).input(x);
        let result = match rng.random_range(0..9) {
            0 => op(["Neg", "Tanh", "Relu", "Identity"].choose(&mut rng).unwrap()).run_one(),
            1 | 2 => op(["AddV2", "Mul", "Maximum", "Blend"].choose(&mut rng).unwrap()).input(y).run_one(),
            3 => op("Sub").input(&scalar).run_one(),
            4 => op("Sum").input(&zero).attr("keep_dims", true).run_one(),
            5 => op("ConcatV2").input(y).input(&zero).run_one(),
            6 => op("Cast").attr("DstT", DType::F16).run_one(),
            7 => self.variable.assign(x).and_then(|()| self.variable.read()),
            _ => self
                .variable
                .read()
                .and_then(|held| self.variable.assign_add(&held))
                .and_then(|()| self.variable.read()),
        };
        let result = result.and_then(|handle| handle.wait().map(|()| handle));
        self.context.executor().clear_error();
        result
    }
}

#[test]
fn nested_devices_give_what_each_component_gives_alone() {
    let context = Context::with_cpus(4).unwrap();
    let body = GraphBuilder::new().node("gate", "Sigmoid", &["x"]).node("gated", "Mul", &["gate:y:0", "y"]);
    context.add_function(body.function("Blend(x: T, y: T) -> (z: T) {T: type}", &["gated:z:0"]).unwrap()).unwrap();
    let (mut successes, mut failures) = (0, 0);
    for seed in 0..60 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        context.set_executor(rng.random_bool(0.3).then(Executor::asynchronous));
        let tree = Tree::random(&context, &mut rng, 4);
        let start = |device| {
            let len = *[1, 3, 8, 9000].choose(&mut rng).unwrap();
            let mut vector = || Tensor::vector(&(0..len).map(|_| rng.random_range(-2.0..2f32)).collect::<Vec<_>>());
            World::new(&context, device, vec![context.tensor(vector()), context.tensor(vector())])
        };
        let mut alone: Vec<_> = tree.leaves().into_iter().map(start).collect();
        let packed = (0..2).map(|index| tree.pack(&mut alone.iter().map(|world| world.values[index].clone())));
        let mut together = World::new(&context, tree.device(), packed.collect());
        for step in 0..20 {
            let draws = ChaCha8Rng::seed_from_u64(rng.random());
            let expected: Result<Vec<_>> =
                alone.iter().map(|world| world.step(draws.clone())).collect::<Vec<_>>().into_iter().collect();
            match (together.step(draws), expected) {
                (Ok(result), Ok(expected)) => {
                    for ((part, expected), world) in tree.unpack(&result).iter().zip(expected).zip(&mut alone) {
                        assert_eq!(
                            (part.device(), part.value()),
                            (world.device, expected.value()),
                            "seed {seed}, step {step}"
                        );
                        world.values.push(expected);
                    }
                    together.values.push(result);
                    successes += 1;
                }
                (got, expected) => {
                    assert_eq!(got.unwrap_err().code(), expected.unwrap_err().code(), "seed {seed}, step {step}");
                    failures += 1;
                }
            }
        }
    }
    assert!(successes > 800 && failures > 30, "{successes} steps worked and {failures} failed");
}
