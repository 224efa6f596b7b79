//! The collective ops, eagerly and inside functions.

use std::time::Duration;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use ringstep::Code::*;
use ringstep::{
    Cancellation, Context, ContextOptions, DType, Executor, GraphBuilder, Op, ParallelDevice, Result, Tensor,
    TensorHandle,
};

use crate::{code, homes, numbers, pack, pair};

fn keyed<'a>(op: Op<'a>, [size, group, instance]: [i64; 3]) -> Op<'a> {
    op.attr("group_size", size).attr("group_key", group).attr("instance_key", instance)
}

fn reduce<'a>(context: &'a Context, keys: [i64; 3], input: &'a TensorHandle) -> Op<'a> {
    let op = keyed(context.op("CollectiveReduce"), keys).input(input);
    op.attr("merge_op", "Add").attr("final_op", "Id").attr("subdiv_offsets", vec![0])
}

fn reduce_node(body: GraphBuilder, name: &str, inputs: &[&str], [size, group, instance]: [i64; 3]) -> GraphBuilder {
    let body = body.node(name, "CollectiveReduce", inputs).attr("merge_op", "Add").attr("final_op", "Id");
    body.attr("subdiv_offsets", vec![0])
        .attr("group_size", size)
        .attr("group_key", group)
        .attr("instance_key", instance)
}

/// Has each of the first `N` devices do something, on a thread of its own.
fn each<const N: usize, T: Send>(work: impl Fn(usize) -> T + Sync) -> [T; N] {
    let work = &work;
    std::thread::scope(|threads| {
        std::array::from_fn::<_, N, _>(|index| threads.spawn(move || work(index))).map(|thread| thread.join().unwrap())
    })
}

fn sum_on(context: &Context, cpu: usize, keys: [i64; 3], value: impl Into<Tensor>) -> Result<Tensor> {
    reduce(context, keys, &context.tensor(value)).on(&context.cpus()[cpu]).run_one()?.value()
}

fn packed<T: ringstep::Element>(context: &Context, device: &ParallelDevice, parts: &[&[T]]) -> TensorHandle {
    device.pack(&parts.iter().map(|part| context.tensor(Tensor::vector(part))).collect::<Vec<_>>()).unwrap()
}

fn lists(device: &ParallelDevice, op: Op) -> Vec<Vec<i32>> {
    device.unpack(&op.run_one().unwrap()).unwrap().iter().map(|part| part.value().unwrap().to_vec().unwrap()).collect()
}

#[test]
fn a_parallel_device_sums_under_either_executor() {
    for executor in [Executor::synchronous(), Executor::asynchronous()] {
        let (context, device) = pair();
        let x = pack(&context, &device, &[1.0, 2.0]);
        let sum = context.with_executor(&executor, || reduce(&context, [2, 1, 1], &x).on(&device).run_one()).unwrap();
        assert_eq!((numbers(&device, &sum), numbers(&device, &x)), (vec![3.0, 3.0], vec![1.0, 2.0]));
    }
}

#[test]
fn a_function_holds_a_collective_and_a_failed_assertion_leaves_its_group_usable() {
    let (context, device) = pair();
    let body = GraphBuilder::new().node("check", "Assert", &["ok", "x"]);
    let body = reduce_node(body, "all", &["x", "^check"], [2, 1, 1]).attr("merge_op", "Mul");
    context
        .add_function(body.function("Product(ok: bool, x: float32) -> (y: float32)", &["all:data:0"]).unwrap())
        .unwrap();
    let x = pack(&context, &device, &[7.0, 9.0]);
    let call = |flags: [bool; 2]| {
        device.op("Product").input(&device.pack(&flags.map(|ok| context.tensor(ok))).unwrap()).input(&x).run_one()
    };
    for flags in [[true, false], [false, true]].repeat(20) {
        assert_eq!(code(call(flags)), InvalidArgument);
        let product = call([true, true]).unwrap();
        assert_eq!(numbers(&device, &product), [63.0, 63.0]);
        assert_eq!(homes(&device, &product), ["CPU:0", "CPU:1"]);
    }
}

#[test]
fn members_that_repeat_a_device_are_refused() {
    let (context, inner) = pair();
    let x = context.tensor(1f32);
    for (components, size) in
        [(["CPU:0"; 2], 2), ([inner.name(); 2], 2), ([inner.name(); 2], 4), ([inner.name(), "CPU:1"], 3)]
    {
        let device = ParallelDevice::new(&context, &components).unwrap();
        assert_eq!(code(reduce(&context, [size, 1, 1], &x).on(&device).run()), InvalidArgument);
    }
    let twice = ParallelDevice::new(&context, &["CPU:0"; 2]).unwrap();
    reduce(&context, [1, 2, 1], &x).on(&twice).run().unwrap();
    let nested = ParallelDevice::new(&context, &[inner.name(), "CPU:2"]).unwrap();
    assert_eq!(
        reduce(&context, [3, 1, 1], &x).on(&nested).run_one().unwrap().summary().unwrap().matches(": 3").count(),
        3
    );
    assert_eq!(each(|_| code(sum_on(&context, 0, [2, 3, 1], 1))), [InvalidArgument; 2]);
}

#[test]
fn default_ranks_follow_the_parsed_names() {
    let context = Context::with_cpus(11).unwrap();
    let device = ParallelDevice::new(&context, &["CPU:10", "CPU:2"]).unwrap();
    let x = packed(&context, &device, &[&[10], &[2]]);
    assert_eq!(
        lists(&device, keyed(device.op("CollectiveGather"), [2, 1, 1]).attr("shape", []).input(&x)),
        [[2, 10]; 2]
    );
}

#[test]
fn the_second_versions_take_their_keys_as_inputs() {
    let (context, device) = pair();
    let (x, keys) = (packed(&context, &device, &[&[0, 1], &[2, -8]]), [2, 1, 1].map(|key| context.tensor(key)));
    let op = |name| device.op(name).input(&x).input_list(&keys);
    let reducing = |name, merge, finish| lists(&device, op(name).attr("merge_op", merge).attr("final_op", finish));
    assert_eq!(reducing("CollectiveReduceV2", "Add", "Div"), [[1, -3]; 2]);
    assert_eq!(reducing("CollectiveReduceV2", "Min", "Id"), [[0, -8]; 2]);
    assert_eq!(reducing("CollectiveReduceScatterV2", "Max", "Id"), [[2], [1]]);
    assert_eq!(lists(&device, op("CollectiveAllToAllV2")), [[0, 2], [1, -8]]);
    let token = ringstep::ResourceVariable::new(&context, &device, &context.tensor(0)).unwrap();
    assert_eq!(lists(&device, op("CollectiveGatherV2").input(token.handle())), [[0, 1, 2, -8]; 2]);
    let odd = context.tensor(Tensor::vector(&[1, 2, 3]));
    for wrong in [
        device.op("CollectiveGatherV2").input(&keys[0]).input_list(&keys),
        device.op("CollectiveAllToAllV2").input(&odd).input_list(&keys),
        device.op("CollectiveGatherV2").input(&x).input_list([&x, &keys[1], &keys[2]]),
        op("CollectiveReduceV2").attr("merge_op", "Sub").attr("final_op", "Id"),
    ] {
        assert_eq!(code(wrong.run()), InvalidArgument);
    }
    assert_eq!(lists(&device, op("CollectiveGatherV2")), [[0, 1, 2, -8]; 2]);
}

#[test]
fn a_broadcast_has_one_sender_which_also_gets_the_value() {
    let (context, _) = pair();
    let value = context.tensor(Tensor::vector(&[true, false].map(ringstep::Bool::from)));
    let (keys, shape) = ([3, 1, 1].map(|key| context.tensor(key)), context.tensor(Tensor::vector(&[2i64])));
    fn run(op: Op, cpu: usize) -> Result<Tensor> {
        let device = &op.context().cpus()[cpu];
        op.attr("T", DType::Bool).on(device).run_one()?.value()
    }
    let first = |name, group| keyed(context.op(name), [3, group, 1]).attr("shape", [2]);
    let results = each::<3, _>(|cpu| {
        match cpu {
            1 => [
                first("CollectiveBcastSend", 1).input(&value),
                context.op("CollectiveBcastSendV2").input(&value).input_list(&keys),
            ],
            _ => [first("CollectiveBcastRecv", 1), context.op("CollectiveBcastRecvV2").input_list(&keys).input(&shape)],
        }
        .map(|op| run(op, cpu))
    });
    assert!(results.as_flattened().iter().all(|result| *result == value.value()), "{results:?}");
    assert_eq!(each(|cpu| code(run(first("CollectiveBcastRecv", 2), cpu))), [InvalidArgument; 3]);
    assert_eq!(each(|cpu| code(run(first("CollectiveBcastSend", 3).input(&value), cpu))), [InvalidArgument; 3]);
}

#[test]
fn a_communicator_orders_received_blocks_by_its_ranks() {
    let (context, device) = pair();
    let initialize = |group: i32, ranks: [i32; 2]| {
        let ranks = device.pack(&ranks.map(|rank| context.tensor(rank))).unwrap();
        device
            .op("CollectiveInitializeCommunicator")
            .input_list([&context.tensor(group), &ranks, &context.tensor(2)])
            .run_one()
    };
    let (communicator, none) = (initialize(1, [1, 0]).unwrap(), context.tensor(Tensor::vector::<i32>(&[])));
    let (x, y) = (packed(&context, &device, &[&[1, 3], &[2, 4]]), packed(&context, &device, &[&[5], &[6]]));
    assert_eq!(
        lists(&device, device.op("CollectiveAllToAllV3").input_list([&x, &communicator, &none])),
        [[2, 1], [4, 3]]
    );
    let product =
        |groups| device.op("CollectiveReduceV3").attr("reduction", "Mul").input_list([&y, &communicator, groups]);
    assert_eq!(lists(&device, product(&none)), [[30]; 2]);
    assert_eq!(code(product(&y).run()), Unimplemented);
    assert_eq!([initialize(2, [1, 1]), initialize(3, [0, 2])].map(code), [InvalidArgument; 2]);
}

#[test]
fn cancellation_does_not_fail_the_group() {
    let ((context, _), cancellation) = (pair(), Cancellation::default());
    let x = context.tensor(100);
    let [cancelled, _] = each(|index| match index {
        0 => Some(code(reduce(&context, [2, 1, 1], &x).under(&cancellation).run())),
        _ => {
            std::thread::sleep(Duration::from_millis(20));
            cancellation.cancel();
            None
        }
    });
    assert_eq!(cancelled, Some(Cancelled));
    assert_eq!(each(|cpu| sum_on(&context, cpu, [2, 1, 1], 1).unwrap().item()), [Ok(2), Ok(2)]);
}

/// Checks that group 1 has failed for good with this code, and that another group works.
#[track_caller]
fn assert_failed(context: &Context, expected: ringstep::Code) {
    assert_eq!(code(sum_on(context, 1, [2, 1, 99], 1)), expected);
    assert_eq!(each(|cpu| sum_on(context, cpu, [2, 2, 99], 1).unwrap().item()), [Ok(2), Ok(2)]);
}

#[test]
fn a_timeout_names_the_absent_and_fails_pending_and_later_collectives_of_that_group() {
    let (context, _) = pair();
    each::<2, _>(|cpu| sum_on(&context, cpu, [2, 1, 0], 1).unwrap());
    let x = context.tensor(1);
    let errors = each::<2, _>(|index| {
        reduce(&context, [2, 1, index as i64 + 1], &x).attr("timeout_seconds", [0.02f32, 0.0][index]).run().unwrap_err()
    });
    for error in errors {
        assert!(error.code() == DeadlineExceeded && error.message().contains("for CPU:1 in instance 1 "), "{error:?}");
    }
    assert_failed(&context, DeadlineExceeded);
}

#[test]
fn the_context_limits_waits_that_have_no_timeout() {
    let mut options = ContextOptions::default();
    (options.collective_notice, options.collective_timeout) = (Some(Duration::ZERO), Some(Duration::from_millis(20)));
    let context = Context::new(&options).unwrap();
    let error = sum_on(&context, 0, [3, 1, 1], 1).unwrap_err();
    assert!(error.code() == DeadlineExceeded && error.message().contains("2 of 3 members"), "{error:?}");
    assert_eq!(code(reduce(&context, [1, 2, 1], &context.tensor(1)).attr("wait_for", vec![7]).run()), DeadlineExceeded);
}

#[test]
fn members_must_agree_with_each_other() {
    let (one, two, float) = (Tensor::vector(&[1]), Tensor::vector(&[1, 2]), Tensor::vector(&[1f32]));
    for (other, merge) in [(&two, "Add"), (&float, "Add"), (&one, "Mul")] {
        let (context, _) = pair();
        let inputs = [&one, other].map(|value| context.tensor(value.clone()));
        let op = |cpu: usize| reduce(&context, [2, 1, 1], &inputs[cpu]).attr("merge_op", ["Add", merge][cpu]);
        assert_eq!(each(|cpu| code(op(cpu).on(&context.cpus()[cpu]).run())), [InvalidArgument; 2]);
        assert_failed(&context, InvalidArgument);
    }
}

#[test]
fn an_instance_key_can_be_used_again_with_the_same_shape_only() {
    let (context, _) = pair();
    for value in 0..3 {
        assert_eq!(each(|cpu| sum_on(&context, cpu, [2, 1, 1], value).unwrap().item()), [Ok(2 * value), Ok(2 * value)]);
    }
    assert_eq!(each(|cpu| code(sum_on(&context, cpu, [2, 1, 1], Tensor::vector(&[1])))), [InvalidArgument; 2]);
    assert_failed(&context, InvalidArgument);
}

#[test]
fn a_group_keeps_its_size_and_its_members() {
    for (cpu, size) in [(0, 3), (2, 2)] {
        let (context, _) = pair();
        each::<2, _>(|cpu| sum_on(&context, cpu, [2, 1, 1], 1).unwrap());
        assert_eq!([0, -1].map(|size| code(sum_on(&context, 0, [size, 1, 2], 1))), [InvalidArgument; 2]);
        assert_eq!(code(sum_on(&context, cpu, [size, 1, 2], 1)), Internal);
        assert_failed(&context, Internal);
    }
}

#[test]
fn empty_tensors_and_groups_of_one_give_their_input() {
    let ((context, _), empty) = (pair(), Tensor::zeros(DType::F32, [0, 3]).unwrap());
    assert_eq!(each(|cpu| sum_on(&context, cpu, [2, 1, 1], empty.clone()).unwrap()), [empty.clone(), empty]);
    assert_eq!(sum_on(&context, 2, [1, 2, 1], 5).unwrap().item(), Ok(5));
}

#[test]
fn wait_for_holds_an_instance_back_until_another_has_begun() {
    let (context, device) = pair();
    let (x, executor) = (context.tensor(1f32), Executor::asynchronous());
    let held = context.with_executor(&executor, || reduce(&context, [1, 2, 6], &x).attr("wait_for", vec![5]).run_one());
    std::thread::sleep(Duration::from_millis(20));
    assert!(!held.as_ref().unwrap().is_ready());
    reduce(&context, [2, 1, 5], &x).on(&device).run().unwrap();
    assert_eq!(held.unwrap().item(), Ok(1f32));
}

#[test]
fn one_function_may_hold_every_devices_part_of_many_instances_in_any_order() {
    for seed in 0..10 {
        let (mut random, (context, _)) = (rand_chacha::ChaCha8Rng::seed_from_u64(seed), pair());
        let values: Vec<[i32; 3]> = (0..6).map(|_| [(); 3].map(|()| random.random_range(-99..99))).collect();
        let mut parts: Vec<_> = (0..6).flat_map(|instance| (0..3).map(move |cpu| (instance, cpu))).collect();
        parts.shuffle(&mut random);
        let (mut body, mut results) = (GraphBuilder::new(), Vec::new());
        for &(instance, cpu) in &parts {
            let (input, name) = (format!("x{instance}{cpu}"), format!("sum{instance}{cpu}"));
            body = body.constant(&input, values[instance][cpu]);
            body = reduce_node(body, &name, &[&format!("{input}:output:0")], [3, 1, instance as i64])
                .on(&format!("/cpu:{cpu}"));
            results.push(format!("{name}:data:0"));
        }
        let body = body.node("all", "Pack", &results.iter().map(String::as_str).collect::<Vec<_>>());
        context.add_function(body.function("Sums() -> (y: int32)", &["all:output:0"]).unwrap()).unwrap();
        let expected: Vec<i32> = parts.iter().map(|part| values[part.0].iter().sum()).collect();
        for _ in 0..3 {
            assert_eq!(context.op("Sums").run_one().unwrap().value(), Ok(Tensor::vector(&expected)));
        }
    }
}
