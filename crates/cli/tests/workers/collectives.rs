//! Collective ops among the devices of several tasks.

use rand::{Rng, SeedableRng};
use ringstep::{Attr, Code, Context, DType, Executor, ParallelDevice, Tensor, TensorHandle};

use crate::*;

/// A node that multiplies `inputs[0]` over a group of two.
pub fn product(body: GraphBuilder, name: &str, inputs: &[&str]) -> GraphBuilder {
    let body = body.node(name, "CollectiveReduce", inputs).attr("merge_op", "Mul").attr("final_op", "Id");
    body.attr("subdiv_offsets", vec![0]).attr("group_size", 2).attr("group_key", 1).attr("instance_key", 1)
}

fn values(device: &ParallelDevice, tensor: &TensorHandle) -> Vec<Tensor> {
    device.unpack(tensor).unwrap().iter().map(|part| part.value().unwrap()).collect()
}

#[test]
fn a_failed_assertion_on_one_task_ends_the_wait_on_the_other() {
    let (_workers, context) = start::<2>();
    let device = ParallelDevice::new(&context, &[ONE, TWO]).unwrap();
    let checked = product(body().node("check", "Assert", &["ok", "x"]), "all", &["x", "^check"]);
    define(&context, checked, "Product(ok: bool, x: float32) -> (y: float32)", &["all:data:0"]);
    let x = device.pack(&[7f32, 9.0].map(|part| context.tensor(part))).unwrap();
    let call = |flags: [bool; 2]| {
        device.op("Product").input(&device.pack(&flags.map(|ok| context.tensor(ok)))?).input(&x).run_one()
    };
    for (flags, executor) in [([true, false], None), ([false, true], Some(Executor::asynchronous()))] {
        context.set_executor(executor);
        for _ in 0..10 {
            assert_fails(call(flags), Code::InvalidArgument, "check");
            assert_eq!(values(&device, &call([true, true]).unwrap()), [63f32.into(), 63f32.into()]);
        }
    }
    let twice = ParallelDevice::new(&context, &[ONE, ONE]).unwrap();
    let inputs = [context.tensor(true), context.tensor(1f32)];
    assert_fails(twice.op("Product").input_list(&inputs).run(), Code::InvalidArgument, "repeats");
}

#[test]
fn one_function_may_hold_both_tasks_halves() {
    let (_workers, context) = start::<2>();
    let halves = product(body().node("minus", "Neg", &["x"]).on(ONE), "a", &["x"]).on(ONE);
    let halves = product(halves, "b", &["minus:y:0"]).on(TWO).node("sum", "AddV2", &["a:data:0", "b:data:0"]);
    define(&context, halves, "Halves(x: float32) -> (y: float32)", &["sum:z:0"]);
    assert_eq!(context.op("Halves").input(&context.tensor(3f32)).run_one().unwrap().item::<f32>().unwrap(), -18.0);
}

#[test]
fn small_and_large_results_have_the_bits_of_one_process() {
    let (_workers, context) = start::<2>();
    let alone = Context::with_cpus(4).unwrap();
    let second = TWO.replace("CPU:0", "CPU:1");
    let spread = ParallelDevice::new(&context, &[TWO, CLIENT, &second, ONE]).unwrap();
    let local = ParallelDevice::new(&alone, &["CPU:2", "CPU:0", "CPU:3", "CPU:1"]).unwrap();
    let reduction = |merge: &str, finish: &str| vec![("merge_op", Attr::from(merge)), ("final_op", finish.into())];
    let cases = [
        ("CollectiveReduceV2", DType::F32, reduction("Add", "Id")),
        ("CollectiveReduceV2", DType::F16, reduction("Add", "Div")),
        ("CollectiveReduceV2", DType::I32, reduction("Add", "Div")),
        ("CollectiveReduceV2", DType::F64, reduction("Mul", "Id")),
        ("CollectiveReduceV2", DType::F32, reduction("Max", "Id")),
        ("CollectiveReduceScatterV2", DType::F32, reduction("Add", "Id")),
        ("CollectiveGatherV2", DType::I64, Vec::new()),
        ("CollectiveAllToAllV2", DType::F32, Vec::new()),
    ];
    let (mut random, mut instance) = (rand_chacha::ChaCha8Rng::seed_from_u64(3), 0);
    for (name, dtype, attrs) in cases {
        for count in [8, 33_004] {
            let mut draw = || Tensor::vector(&Vec::from_iter((0..count).map(|_| random.random_range(-99f32..99.0))));
            let parts = [(); 4].map(|()| draw().cast(dtype).unwrap());
            instance += 1;
            let run = |context: &Context, device: &ParallelDevice| {
                let x = device.pack(&parts.clone().map(|part| context.tensor(part))).unwrap();
                let keys = [4, 1, instance].map(|key| context.tensor(key));
                let op = attrs.iter().fold(device.op(name), |op, (name, value)| op.attr(name, value.clone()));
                values(device, &op.input(&x).input_list(&keys).run_one().unwrap())
            };
            assert!(run(&context, &spread) == run(&alone, &local), "{name} of {count} {dtype} with {attrs:?}");
        }
    }
}

#[test]
fn broadcasts_and_communicators_span_tasks() {
    let (_workers, context) = start::<2>();
    for (instance, count) in [(1, 4), (2, 40_000)] {
        let keyed = |body: GraphBuilder| {
            body.attr("group_size", 2).attr("group_key", 1).attr("instance_key", instance).attr("shape", [count])
        };
        let pair = keyed(body().node("send", "CollectiveBcastSend", &["x"])).on(TWO);
        let pair = keyed(pair.node("receive", "CollectiveBcastRecv", &[])).attr("T", DType::F32).on(ONE);
        let name = format!("Broadcast{count}");
        define(&context, pair, &format!("{name}(x: float32) -> (y: float32)"), &["receive:data:0", "^send"]);
        assert_eq!(
            context.op(&name).input(&context.tensor(ramp(count))).run_one().unwrap().value().unwrap(),
            ramp(count)
        );
    }

    let device = ParallelDevice::new(&context, &[ONE, TWO]).unwrap();
    let (two, ranks) = (context.tensor(2), device.pack(&[1, 0].map(|rank| context.tensor(rank))).unwrap());
    let communicator =
        device.op("CollectiveInitializeCommunicator").input_list([&two, &ranks, &two]).run_one().unwrap();
    let nothing = context.tensor(Tensor::zeros(DType::I32, [0]).unwrap());
    for half in [1, 20_000] {
        let block = |index: usize| ramp(4 * half).rows(index * half..(index + 1) * half).unwrap();
        let joined = |blocks: [usize; 2]| Tensor::concat_rows(&blocks.map(block)).unwrap();
        let x = device.pack(&[[0, 1], [2, 3]].map(|blocks| context.tensor(joined(blocks)))).unwrap();
        let swapped = device.op("CollectiveAllToAllV3").input_list([&x, &communicator, &nothing]).run_one().unwrap();
        assert_eq!(values(&device, &swapped), [[2, 0], [3, 1]].map(joined));
    }
}

#[test]
fn members_that_disagree_are_refused() {
    let (_workers, context) = start::<2>();
    for (group, count) in [(1, 4), (2, 40_000)] {
        let reduce = |on: &str, merge: &str| {
            let (on, inputs) = (
                device(&context, on),
                [ramp(count), 2.into(), group.into(), 1.into()].map(|input| context.tensor(input)),
            );
            let op = context.op("CollectiveReduceV2").attr("merge_op", merge).attr("final_op", "Id");
            assert_fails(op.input_list(&inputs).on(&on).run(), Code::InvalidArgument, "task:2");
        };
        std::thread::scope(|threads| {
            threads.spawn(|| reduce(ONE, "Add"));
            reduce(TWO, "Max");
        });
    }
}
