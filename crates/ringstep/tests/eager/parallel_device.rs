//! Running ops on a parallel device, placing them, packing and nesting.

use ringstep::Code::*;
use ringstep::{Context, DType, GraphBuilder, ParallelDevice, PartialShape, ResourceVariable, Tensor};

use crate::{code, homes, numbers, pack, pair};

const NAME: &str = "/job:localhost/replica:0/task:0/device:CUSTOM:0";

#[test]
fn a_name_must_be_full_and_free() {
    let context = Context::with_cpus(1).unwrap();
    let register = |name: &str| ParallelDevice::register(&context, name, &["CPU:0"]);
    for missing in ["/job:localhost", "/replica:0", "/task:0", "/device:CUSTOM:0"] {
        assert_eq!(code(register(&NAME.replace(missing, ""))), InvalidArgument);
    }
    assert_eq!(code(register(&NAME.replace("CUSTOM:0", "CUSTOM"))), InvalidArgument);
    assert_eq!(code(register(context.cpus()[0].name())), AlreadyExists);
    let device = register(NAME).unwrap();
    assert_eq!(code(register(NAME)), AlreadyExists);
    assert_eq!(context.device("CUSTOM:0").unwrap(), *device);
    assert_ne!(ParallelDevice::new(&context, &["CPU:0"]).unwrap().name(), NAME);
    drop(device);
    register(NAME).unwrap();
}

#[test]
fn components_must_exist() {
    let context = Context::with_cpus(1).unwrap();
    assert_eq!(code(ParallelDevice::new(&context, &[""; 0])), Internal);
    assert_eq!(code(ParallelDevice::new(&context, &["CPU:0", "CPU:1"])), NotFound);
    assert_eq!(code(ParallelDevice::new(&context, &["garbage"])), InvalidArgument);
}

#[test]
fn devices_are_found_by_any_spelling() {
    let (context, _) = pair();
    for name in [
        "/cpu:1",
        "/CPU:1",
        "CPU:1",
        "/device:CPU:1",
        "/task:0/job:localhost/cpu:1",
        "/job:localhost/replica:0/task:0/cpu:1",
    ] {
        assert_eq!(context.device(name).unwrap().name(), "/job:localhost/replica:0/task:0/device:CPU:1");
    }
    for name in ["", "/job:localhost", "/device:CPU", "/device:CPU:*"] {
        assert_eq!(context.device(name).unwrap(), context.cpus()[0]);
    }
    for name in ["cpu:1", "/device:cpu:1", "/cpu:7", "/job:other/cpu:0", "TPU:0"] {
        assert_eq!(code(context.device(name)), NotFound, "{name}");
    }
}

#[test]
fn an_op_runs_on_each_component_and_its_results_live_there() {
    let (context, device) = pair();
    let x = pack(&context, &device, &[3.0, -2.0]);
    assert_eq!(homes(&device, &x), ["CPU:0", "CPU:0"], "packing moves nothing");
    let square = device.op("Mul").input(&x).input(&x).run_one().unwrap();
    assert_eq!((square.device(), square.backing_device().unwrap()), (&*device, &*device));
    assert_eq!(numbers(&device, &square), [9.0, 4.0]);
    assert_eq!(homes(&device, &square), ["CPU:0", "CPU:1"]);
    assert_eq!(square.summary().unwrap(), r#"{"CPU:0": 9, "CPU:1": 4}"#);
    assert!(device.op("NoOp").run().unwrap().is_empty());
}

#[test]
fn packing_shares_buffers() {
    let (context, device) = pair();
    let value = Tensor::vector(&[1f32, 2.0]);
    let packed = device.pack(&[context.tensor(value.clone()), context.tensor(value.clone())]).unwrap();
    assert!(device.unpack(&packed).unwrap().iter().all(|part| part.value().unwrap().shares_memory(&value)));
}

#[test]
fn ordinary_tensors_are_broadcast_and_can_be_copied_on() {
    let (context, device) = pair();
    let (x, two) = (pack(&context, &device, &[3.0, 4.0]), context.tensor(2f32));
    assert_eq!(numbers(&device, &device.op("Mul").input(&x).input(&two).run_one().unwrap()), [6.0, 8.0]);
    let copies = ["Identity", "_EagerConst"].map(|op| device.op(op).input(&two).run_one().unwrap());
    for copy in copies.into_iter().chain([context.copy(&two, &device).unwrap()]) {
        assert_eq!(
            (numbers(&device, &copy), homes(&device, &copy)),
            (vec![2.0; 2], vec!["CPU:0".into(), "CPU:1".into()])
        );
    }
}

#[test]
fn an_ordinary_variable_is_not_broadcast() {
    let (context, device) = pair();
    let one = context.tensor(1f32);
    let variable = ResourceVariable::new(&context, &context.cpus()[0], &one).unwrap();
    assert_eq!(code(device.op("AssignAddVariableOp").input(variable.handle()).input(&one).run()), InvalidArgument);
    assert_eq!(code(context.copy(variable.handle(), &device)), InvalidArgument);
    assert_eq!(variable.read().unwrap().item(), Ok(1f32));
}

#[test]
fn only_a_single_component_can_be_copied_off() {
    let (context, device) = pair();
    let (cpu, x) = (&context.cpus()[2], pack(&context, &device, &[1.0, 2.0]));
    assert_eq!(code(context.copy(&x, cpu)), Unimplemented);
    assert_eq!(code(x.value()), Unimplemented);
    assert_eq!(code(context.op("Neg").input(&x).on(cpu).run()), Unimplemented);

    let single = ParallelDevice::new(&context, &["CPU:1"]).unwrap();
    let x = pack(&context, &single, &[5.0]);
    assert_eq!(context.copy(&x, cpu).unwrap().device(), cpu);
    assert_eq!(context.op("Neg").input(&x).on(cpu).run_one().unwrap().item(), Ok(-5f32));
}

#[test]
fn components_may_differ_in_shape_but_not_in_dtype() {
    let (context, device) = pair();
    let zeros = |shape: &[usize]| context.tensor(Tensor::zeros(DType::F32, shape).unwrap());
    let shape = |first, second| device.pack(&[zeros(first), zeros(second)]).unwrap().shape();
    assert_eq!(shape(&[2, 4], &[3, 4]), Ok(PartialShape(Some(vec![None, Some(4)]))));
    assert_eq!(code(shape(&[], &[3])), Unimplemented);
    let mixed = device.pack(&[zeros(&[]), zeros(&[3])]).unwrap();
    assert_eq!(numbers(&device, &device.op("Size").input(&mixed).run_one().unwrap()), [1.0, 3.0]);
    assert_eq!(code(device.pack(&[context.tensor(1f32), context.tensor(1i32)])), Internal);
}

#[test]
fn too_many_results_for_the_caller_are_an_internal_error() {
    let (context, device) = pair();
    let x = pack(&context, &device, &[1.0, 2.0]);
    assert_eq!(code(device.op("IdentityN").input(&x).input(&x).max_outputs(1).run()), Internal);
    assert_eq!(code(device.op("TPUReplicatedOutput").attr("num_replicas", 2).input(&x).max_outputs(1).run()), Internal);
}

#[test]
fn device_ids_are_built_once_and_live_on_their_components() {
    let (_, device) = pair();
    let [ids, again] = [(); 2].map(|()| device.op("DeviceID").run_one().unwrap());
    assert_eq!((ids.dtype(), numbers(&device, &ids)), (DType::I64, vec![0.0, 1.0]));
    assert_eq!(homes(&device, &ids), ["CPU:0", "CPU:1"]);
    let [first, second] = [ids, again].map(|ids| device.unpack(&ids).unwrap()[1].value().unwrap());
    assert!(first.shares_memory(&second));
}

#[test]
fn placement_follows_the_first_variable_and_is_otherwise_explicit() {
    let (context, device) = pair();
    let other = ParallelDevice::new(&context, &["CPU:0", "CPU:1"]).unwrap();
    let (x, y, cpu) = (pack(&context, &device, &[1.0, 2.0]), pack(&context, &other, &[1.0, 2.0]), &context.cpus()[2]);
    assert_eq!(code(device.op("Mul").input(&x).input(&y).run()), InvalidArgument);
    assert_eq!(code(context.op("Neg").input(&x).run()), Internal);

    let parallel = ResourceVariable::new(&context, &device, &x).unwrap();
    let read = || context.op("ReadVariableOp").attr("dtype", DType::F32).input(parallel.handle());
    assert_eq!(code(read().run()), Internal);
    assert_eq!(numbers(&device, &read().on(cpu).run_one().unwrap()), [1.0, 2.0]);

    let physical = ResourceVariable::new(&context, cpu, &context.tensor(0f32)).unwrap();
    assert_eq!(code(physical.assign(&x)), Unimplemented, "the value does not pull the op onto its device");
}

#[test]
fn packing_and_unpacking_check_their_operands() {
    let (context, device) = pair();
    let (one, x) = (context.tensor(1f32), pack(&context, &device, &[1.0, 2.0]));
    assert_eq!(code(device.pack(&vec![one.clone(); 3])), InvalidArgument);
    assert_eq!(code(device.pack(&[x.clone(), one.clone()])), InvalidArgument);
    assert_eq!(code(device.op("TPUReplicatedOutput").attr("num_replicas", 3).input(&x).run()), InvalidArgument);
    assert_eq!(code(device.unpack(&one)), InvalidArgument);

    let packing = || context.op("TPUReplicatedInput").input(&one).input(&one).attr("index", 7).attr("is_packed", true);
    assert_eq!(
        numbers(&device, &packing().attr("is_mirrored_variable", true).on(&device).run_one().unwrap()),
        [1.0; 2]
    );
    assert_eq!(code(packing().run()), NotFound);
    assert_eq!(code(context.op("TPUReplicatedOutput").attr("num_replicas", 2).input(&one).run()), NotFound);
}

#[test]
fn unpacking_a_nested_device_removes_one_level() {
    let (context, inner) = pair();
    let outer = ParallelDevice::new(&context, &[inner.name(), "CPU:2"]).unwrap();
    let nested = |values| outer.pack(&[pack(&context, &inner, values), context.tensor(3f32)]).unwrap();
    let product = outer.op("Mul").input(&nested(&[1.0, 2.0])).input(&nested(&[3.0, 3.0])).run_one().unwrap();
    let parts = outer.unpack(&product).unwrap();
    assert_eq!((parts[0].device(), numbers(&inner, &parts[0])), (&*inner, vec![3.0, 6.0]));
    assert_eq!((parts[1].device(), parts[1].item()), (&context.cpus()[2], Ok(9f32)));
}

#[test]
fn a_function_is_an_op_and_its_failure_leaves_the_device_usable() {
    let (context, device) = pair();
    let body = GraphBuilder::new().node("check", "Assert", &["ok", "x"]).node("sum", "AddV2", &["x", "x", "^check"]);
    context.add_function(body.function("Checked(ok: bool, x: T) -> (y: T) {T: type}", &["sum:z:0"]).unwrap()).unwrap();
    let x = pack(&context, &device, &[1.0, 2.0]);
    let call = |flags: [bool; 2]| {
        device.op("Checked").input(&device.pack(&flags.map(|ok| context.tensor(ok))).unwrap()).input(&x).run_one()
    };
    assert_eq!(code(call([true, false])), InvalidArgument);
    let doubled = call([true, true]).unwrap();
    assert_eq!(
        (numbers(&device, &doubled), homes(&device, &doubled)),
        (vec![2.0, 4.0], vec!["CPU:0".into(), "CPU:1".into()])
    );
}

#[test]
fn a_partitioned_function_computes_what_one_device_does() {
    let (context, device) = pair();
    let body = GraphBuilder::new().constant("axis", 0).node("mean", "Mean", &["x", "axis:output:0"]).node(
        "gap",
        "Sub",
        &["x", "mean:output:0"],
    );
    context.add_function(body.function("Centre(x: float32) -> (y: float32)", &["gap:z:0"]).unwrap()).unwrap();
    let centred =
        device.partitioned("Centre").input(&context.tensor(Tensor::vector(&[1f32, 2.0, 6.0]))).run_one().unwrap();
    assert_eq!(centred.value(), Ok(Tensor::vector(&[-2f32, -1.0, 3.0])));
}

#[test]
fn wrong_calls_name_their_cause() {
    let (context, device) = pair();
    let (float, int) = (context.tensor(1f32), context.tensor(1i32));
    for (op, expected, words) in [
        (device.op("Mull"), NotFound, "Mull"),
        (device.op("Mul").input(&float), InvalidArgument, "input y is missing"),
        (device.op("Neg").input(&float).input(&float), InvalidArgument, "expected 1 inputs"),
        (device.op("Mul").input(&float).input(&int), InvalidArgument, "must be float32"),
        (device.op("Neg").input(&float).attr("fast", true), Unimplemented, "fast"),
        (device.op("Cast").input(&float), NotFound, "DstT"),
    ] {
        let error = op.run().unwrap_err();
        assert!(error.code() == expected && error.message().contains(words), "{error:?}");
    }
}
