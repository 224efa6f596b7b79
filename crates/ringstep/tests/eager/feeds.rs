//! Infeed and outfeed, and what follows for devices and graphs whose ops can wait.

use ringstep::Code::*;
use ringstep::{Attr, Cancellation, Context, DType, Executor, GraphBuilder, Op, ParallelDevice, Tensor};

use crate::{code, numbers, pack, pair};

pub fn enqueue(context: &Context, ordinal: i64, value: f32) {
    context.op("InfeedEnqueue").attr("device_ordinal", ordinal).input(&context.tensor(value)).run().unwrap();
}

pub fn dequeue(context: &Context) -> Op<'_> {
    context.op("InfeedDequeue").attr("dtype", DType::F32).attr("shape", [])
}

#[test]
fn each_device_has_its_own_queues_and_they_keep_their_order() {
    let (context, device) = pair();
    [(1, 10.0), (0, 1.0), (0, 2.0), (1, 20.0)]
        .into_iter()
        .for_each(|(ordinal, value)| enqueue(&context, ordinal, value));
    for expected in [[1.0, 10.0], [2.0, 20.0]] {
        let fed = dequeue(&context).on(&device).run_one().unwrap();
        assert_eq!(numbers(&device, &fed), expected);
        device.op("OutfeedEnqueue").input(&fed).run().unwrap();
    }
    let outfeed = |name| context.op(name).attr("dtype", DType::F32).attr("shape", []);
    assert_eq!(outfeed("OutfeedDequeue").attr("device_ordinal", 1).run_one().unwrap().item(), Ok(10f32));
    assert_eq!(outfeed("OutfeedDequeueV2").input(&context.tensor(1)).run_one().unwrap().item(), Ok(20f32));
}

#[test]
fn a_tuple_is_one_element_and_a_mismatch_consumes_nothing() {
    let (context, _) = pair();
    let (pair, flag) = (context.tensor(Tensor::vector(&[1f32, 2.0])), context.tensor(true));
    let (dtypes, shapes) = (vec![DType::F32, DType::Bool], vec![Attr::from([2]), Attr::from([])]);
    let tuple = |name| context.op(name).attr("dtypes", dtypes.clone()).attr("shapes", shapes.clone());
    let enqueue = || tuple("InfeedEnqueueTuple").attr("device_ordinal", 0).input(&pair).input(&flag);
    for wrong in [
        enqueue().attr("device_ordinal", -1),
        enqueue().attr("device_ordinal", 3),
        enqueue().attr("shapes", vec![[2]]),
        enqueue().attr("shapes", vec![[3], [1]]),
        enqueue().attr("dtypes", vec![DType::F32; 2]),
        enqueue().input(&flag),
    ] {
        assert_eq!(code(wrong.run()), InvalidArgument);
    }
    enqueue().attr("layouts", vec![0, -1]).run().unwrap();
    assert_eq!(code(dequeue(&context).run()), InvalidArgument);
    let fed = tuple("InfeedDequeueTuple").run().unwrap();
    context.op("OutfeedEnqueueTuple").input_list(&fed).run().unwrap();
    context.op("OutfeedEnqueueTuple").input_list(&fed).run().unwrap();
    let zero = context.tensor(0);
    for op in [tuple("OutfeedDequeueTuple").attr("device_ordinal", 0), tuple("OutfeedDequeueTupleV2").input(&zero)] {
        assert_eq!(op.run().unwrap().iter().map(|part| part.value()).collect::<Vec<_>>(), [pair.value(), flag.value()]);
    }
}

#[test]
fn a_full_queue_blocks_and_a_cancellation_consumes_nothing() {
    let ((context, _), executor) = (pair(), Executor::asynchronous());
    (0..1024).for_each(|value| enqueue(&context, 0, value as f32));
    let behind = context.with_executor(&executor, || {
        enqueue(&context, 0, -1.0);
        context.op("Neg").input(&context.tensor(1)).run_one().unwrap()
    });
    let cancelled = Cancellation::default();
    cancelled.cancel();
    assert_eq!(code(dequeue(&context).under(&cancelled).run()), Cancelled);
    assert!(!behind.is_ready());
    assert_eq!(dequeue(&context).run_one().unwrap().item(), Ok(0f32));
    assert_eq!((executor.wait(), behind.item()), (Ok(()), Ok(-1)));
}

/// Puts `x` in the infeed of the device with `target` as its ordinal, and then waits for its own.
fn add_exchange(context: &Context, name: &str, target: i64) {
    let body = GraphBuilder::new().node("check", "Assert", &["ok", "x"]);
    let body = body.node("send", "InfeedEnqueue", &["x", "^check"]).attr("device_ordinal", target);
    let body = body.node("receive", "InfeedDequeue", &["^send"]).attr("dtype", DType::F32).attr("shape", []);
    let declaration = format!("{name}(ok: bool, x: float32) -> (y: float32)");
    context.add_function(body.function(&declaration, &["receive:output:0"]).unwrap()).unwrap();
}

#[test]
fn a_failing_component_cancels_a_waiting_one_and_its_error_is_reported() {
    let (context, device) = pair();
    add_exchange(&context, "Starve", 2);
    let x = pack(&context, &device, &[1.0, 2.0]);
    let call = |flags: [bool; 2]| {
        device.op("Starve").input(&device.pack(&flags.map(|ok| context.tensor(ok))).unwrap()).input(&x).run_one()
    };
    for flags in [[true, false], [false, true]] {
        let error = call(flags).unwrap_err();
        assert!(error.code() == InvalidArgument && error.message().contains("assertion failed"), "{error:?}");
    }
    [0, 1].into_iter().for_each(|ordinal| enqueue(&context, ordinal, ordinal as f32));
    assert_eq!(numbers(&device, &call([true, true]).unwrap()), [0.0, 1.0]);
}

/// Every leaf reports through the outfeed, and then waits for a value that is only sent once all have reported.
fn all_leaves_run_at_once(context: &Context, device: &ParallelDevice, ordinals: &[i64]) {
    let body = GraphBuilder::new().constant("here", true).node("report", "OutfeedEnqueue", &["here:output:0"]);
    let body = body.node("receive", "InfeedDequeue", &["^report"]).attr("dtype", DType::F32).attr("shape", []);
    context.add_function(body.function("Meet() -> (y: float32)", &["receive:output:0"]).unwrap()).unwrap();
    std::thread::scope(|threads| {
        let meeting = threads.spawn(|| device.op("Meet").run_one());
        for &ordinal in ordinals {
            context
                .op("OutfeedDequeue")
                .attr("dtype", DType::Bool)
                .attr("shape", [])
                .attr("device_ordinal", ordinal)
                .run()
                .unwrap();
        }
        ordinals.iter().for_each(|&ordinal| enqueue(context, ordinal, 7.0));
        assert_eq!(meeting.join().unwrap().unwrap().summary().unwrap().matches(": 7").count(), ordinals.len());
    });
}

#[test]
fn sixty_four_components_all_run_at_once() {
    let context = Context::with_cpus(64).unwrap();
    let device =
        ParallelDevice::new(&context, &context.cpus().iter().map(|cpu| cpu.name()).collect::<Vec<_>>()).unwrap();
    all_leaves_run_at_once(&context, &device, &Vec::from_iter(0..64));
    let ids = device.device_ids().unwrap();
    let squares = device.op("Mul").input(&ids).input(&ids).run_one().unwrap();
    assert_eq!(numbers(&device, &squares), Vec::from_iter((0..64).map(|id| (id * id) as f32)));
}

#[test]
fn a_device_that_is_a_component_twice_runs_both_uses_at_once() {
    let (context, inner) = pair();
    let middle = ParallelDevice::new(&context, &[inner.name(); 2]).unwrap();
    let outer = ParallelDevice::new(&context, &[middle.name(), inner.name()]).unwrap();
    all_leaves_run_at_once(&context, &outer, &[0, 1, 0, 1, 0, 1]);
}

#[test]
fn a_dequeue_that_comes_first_in_a_function_does_not_hold_up_its_enqueue() {
    let (context, _) = pair();
    let receive = |body: GraphBuilder, name, device| {
        body.node(name, "InfeedDequeue", &[]).attr("dtype", DType::F32).attr("shape", []).on(device)
    };
    let body = receive(receive(GraphBuilder::new(), "last", "/cpu:2"), "first", "/cpu:1");
    let body = body
        .node("square", "Square", &["first:output:0"])
        .node("relay", "InfeedEnqueue", &["square:y:0"])
        .attr("device_ordinal", 2);
    let body = body.node("send", "InfeedEnqueue", &["x"]).attr("device_ordinal", 1);
    context
        .add_function(
            body.function("Relay(x: float32) -> (y: float32)", &["last:output:0", "^relay", "^send"]).unwrap(),
        )
        .unwrap();
    for value in [3f32, 4.0] {
        assert_eq!(context.op("Relay").input(&context.tensor(value)).run_one().unwrap().item(), Ok(value * value));
    }
}
