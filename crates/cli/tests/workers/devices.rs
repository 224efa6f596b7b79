//! Eager ops, tensors and variables on remote devices, alone and as components of a parallel device.

use rand::{Rng, SeedableRng};
use ringstep::{
    Code, Context, ContextOptions, DType, Executor, ParallelDevice, ResourceVariable, Tensor, TensorHandle,
};

use crate::*;

fn parts(device: &ParallelDevice, tensor: &TensorHandle) -> Vec<(f32, String)> {
    let describe = |part: &TensorHandle| (part.item().unwrap(), part.backing_device().unwrap().to_string());
    device.unpack(tensor).unwrap().iter().map(describe).collect()
}

#[test]
fn components_on_two_tasks_always_square_their_own_parts() {
    let (_workers, context) = start::<2>();
    let device = ParallelDevice::new(&context, &[ONE, TWO]).unwrap();
    let x = device.pack(&[3f32, -2.0].map(|part| context.tensor(part))).unwrap();
    for _ in 0..100 {
        let square = device.op("Mul").input(&x).input(&x).run_one().unwrap();
        assert_eq!(parts(&device, &square), [(9.0, ONE.into()), (4.0, TWO.into())]);
    }
    assert_eq!(x.summary().unwrap(), format!("{{{ONE:?}: 3, {TWO:?}: -2}}"));
    assert_eq!(parts(&device, &device.device_ids().unwrap()), [(0.0, ONE.into()), (1.0, TWO.into())]);
}

#[test]
fn a_parallel_variable_is_one_on_each_task() {
    let (_workers, context) = start::<2>();
    let device =
        ParallelDevice::register(&context, "/job:localhost/replica:0/task:0/device:CUSTOM:0", &[ONE, TWO]).unwrap();
    let variable = ResourceVariable::new(&context, &device, &context.tensor(20f32)).unwrap();
    assert_eq!(parts(&device, &variable.read().unwrap()), [(20.0, ONE.into()), (20.0, TWO.into())]);
    variable.assign_add(&device.pack(&[3f32, -2.0].map(|part| context.tensor(part))).unwrap()).unwrap();
    assert_eq!(parts(&device, &variable.read().unwrap()), [(23.0, ONE.into()), (18.0, TWO.into())]);
    variable.destroy().unwrap();
}

#[test]
fn devices_have_full_names_and_the_client_may_be_a_task_itself() {
    let worker = Process::start();
    let mut options = ContextOptions::default();
    options.task = "/job:worker/task:0".parse().unwrap();
    let context = Context::new(&options).unwrap();
    cluster([&worker.address]).task("worker", 0, "never called").connect(&context).unwrap();
    let names = Vec::from_iter(context.devices().iter().map(|device| device.name().to_owned()));
    assert_eq!(names, [ONE.replace("task:1", "task:0"), ONE.into(), ONE.replace("CPU:0", "CPU:1")]);
    assert!(device(&context, "/task:1").is_remote());
    assert_fails(context.device("/task:7"), Code::NotFound, "task:7");
    assert_fails(cluster(["no port"]).connect(&context), Code::InvalidArgument, "HOST:PORT");
    assert_fails(cluster([""; 0]).job("a/task:3", ["x:1"]).connect(&context), Code::InvalidArgument, "job name");
}

#[test]
fn random_ops_on_random_devices_give_what_one_device_gives() {
    let (_workers, context) = start::<2>();
    let (devices, mut random) = (context.devices(), rand_chacha::ChaCha8Rng::seed_from_u64(7));
    for (count, executor) in
        [1, 300, 5000, 100_000].into_iter().zip([None, Some(Executor::asynchronous())].into_iter().cycle())
    {
        context.set_executor(executor);
        let mut pairs = vec![[context.tensor(ramp(count)), context.tensor(ramp(count))]];
        for _ in 0..30 {
            let target = &devices[random.random_range(0..devices.len())];
            let [x, y] = [(); 2].map(|()| pairs[random.random_range(0..pairs.len())].clone());
            let pair = match ["AddV2", "Sub", "Maximum"].get(random.random_range(0..4usize)) {
                Some(op) => [(0, &devices[0]), (1, target)]
                    .map(|(side, on)| context.op(op).input(&x[side]).input(&y[side]).on(on).run_one().unwrap()),
                None => [x[0].clone(), context.copy(&x[1], target).unwrap()],
            };
            assert_eq!((pair[1].device(), pair[1].shape().unwrap()), (target, pair[0].shape().unwrap()));
            pairs.push(pair);
        }
        pairs.iter().for_each(|[here, there]| assert_eq!(here.value().unwrap(), there.value().unwrap()));
    }
}

#[test]
fn strings_lists_and_empty_tensors_travel() {
    let (_workers, context) = start::<2>();
    let (one, two) = (device(&context, ONE), device(&context, TWO));
    let strings =
        |count: usize| Tensor::from_strings([count], (0..count).map(|n| vec![n as u8; n % 50].into()).collect());
    for value in [strings(0), strings(3), strings(5000), Tensor::zeros(DType::C64, [2, 0]), Ok(true.into())] {
        let value = value.unwrap();
        let there = context.op("Identity").input(&context.tensor(value.clone())).on(&one).run_one().unwrap();
        assert_eq!(context.op("Identity").input(&there).on(&two).run_one().unwrap().value().unwrap(), value);
    }
    let (rows, shape) = (ramp(20_000).reshape([2, 10_000]).unwrap(), context.tensor(Tensor::vector(&[10_000])));
    let list = context.op("TensorListFromTensor").input(&context.tensor(rows.clone())).input(&shape).on(&one).run_one();
    let list = list.unwrap();
    let stack = context.op("TensorListStack").attr("element_dtype", DType::F32).input(&list).input(&shape);
    assert_eq!(stack.on(&two).run_one().unwrap().value().unwrap(), rows);
}

#[test]
fn an_op_follows_its_variable_and_clients_share_nothing() {
    let (workers, context) = start::<2>();
    let (home, two) = (device(&context, "/job:worker/task:1/cpu:1"), device(&context, TWO));
    let variable = ResourceVariable::named(&context, &home, "v", DType::F32).unwrap();
    variable.assign(&context.copy(&context.tensor(ramp(9000)), &two).unwrap()).unwrap();
    let passed = context.copy(variable.handle(), &two).unwrap();
    assert_eq!((passed.device(), passed.backing_device().unwrap()), (&two, &home));
    let read = context.op("ReadVariableOp").attr("dtype", DType::F32).input(&passed).on(&two).run_one().unwrap();
    assert_eq!((read.device(), read.value().unwrap()), (&home, ramp(9000)));

    let other = connect(&workers);
    let namesake = ResourceVariable::named(&other, &device(&other, home.name()), "v", DType::F32).unwrap();
    assert_fails(namesake.read(), Code::FailedPrecondition, "no value");
    assert_fails(namesake.assign(&read), Code::FailedPrecondition, "another context");
    drop((context, variable));
    assert_eq!(read.value().unwrap(), ramp(9000), "a tensor outlives its context");
}

#[test]
fn a_tensor_of_more_than_two_gibibytes_goes_there_and_back() {
    let (_workers, context) = start::<1>();
    let mut value = Tensor::zeros(DType::U32, [(1 << 29) + 1000]).unwrap();
    value.values_mut::<u32>().unwrap().iter_mut().step_by(997).zip(1..).for_each(|(element, mark)| *element = mark);
    let there = context.copy(&context.tensor(value.clone()), &device(&context, ONE)).unwrap();
    let back = there.value().unwrap();
    assert!(back.bytes().len() > 1 << 31 && !back.shares_memory(&value) && back == value);
}
