//! Trains a linear model by hand on a parallel device: `cargo run --release -p ringstep --example parallel_device`.
//!
//! Each component holds half of the examples and its own copy of the weights. An all-reduce sums the gradients.

use ringstep::{Context, DType, ParallelDevice, ResourceVariable, Result, Tensor, TensorHandle};

const TRUE_WEIGHTS: [f32; 2] = [2.0, -3.0];
const EXAMPLES_EACH: usize = 32;

/// One component's examples, which have a feature and a constant 1, and their targets.
fn shard(context: &Context, index: usize) -> Result<[TensorHandle; 2]> {
    let features = (0..EXAMPLES_EACH).map(|row| [(row * 2 + index) as f32 / EXAMPLES_EACH as f32 - 1.0, 1.0]);
    let targets: Vec<_> = features.clone().map(|[x, one]| x * TRUE_WEIGHTS[0] + one * TRUE_WEIGHTS[1]).collect();
    let features = Tensor::new([EXAMPLES_EACH, 2], features.collect::<Vec<_>>().as_flattened())?;
    Ok([features, Tensor::new([EXAMPLES_EACH, 1], &targets)?].map(|tensor| context.tensor(tensor)))
}

fn train() -> Result<Vec<Tensor>> {
    let context = Context::with_cpus(2)?;
    let device = ParallelDevice::new(&context, &["CPU:0", "CPU:1"])?;
    let ([x0, y0], [x1, y1]) = (shard(&context, 0)?, shard(&context, 1)?);
    let (x, y) = (device.pack(&[x0, x1])?, device.pack(&[y0, y1])?);

    // An ordinary tensor goes to every component.
    let weights = ResourceVariable::new(&context, &device, &context.tensor(Tensor::zeros(DType::F32, [2, 1])?))?;
    let rate = context.tensor(0.5 / EXAMPLES_EACH as f32);
    // The group's size and key, and the key of this collective.
    let keys = [2, 1, 100].map(|key| context.tensor(key));
    for _ in 0..100 {
        let prediction = device.op("MatMul").input(&x).input(&weights.read()?).run_one()?;
        let error = device.op("Sub").input(&prediction).input(&y).run_one()?;
        let gradient = device.op("MatMul").attr("transpose_a", true).input(&x).input(&error).run_one()?;
        let total = device.op("CollectiveReduceV2").attr("merge_op", "Add").attr("final_op", "Id");
        let total = total.input(&gradient).input_list(&keys).run_one()?;
        weights.assign_sub(&device.op("Mul").input(&total).input(&rate).run_one()?)?;
    }
    println!("weights: {}", weights.read()?.summary()?);
    device.unpack(&weights.read()?)?.iter().map(TensorHandle::value).collect()
}

fn main() -> Result<()> {
    train().map(drop)
}

#[test]
fn every_component_learns_the_true_weights() {
    let copies = train().unwrap();
    assert_eq!(copies[0], copies[1]);
    let learnt = copies[0].values::<f32>().unwrap();
    assert!(learnt.iter().zip(TRUE_WEIGHTS).all(|(learnt, truth)| (learnt - truth).abs() < 1e-4), "{learnt:?}");
}
