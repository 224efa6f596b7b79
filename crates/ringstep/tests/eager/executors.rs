//! Synchronous and asynchronous executors, and cancellation.

use std::thread;

use ringstep::Code::*;
use ringstep::{Cancellation, Context, ContextOptions, DType, Executor, ParallelDevice, ResourceVariable, Tensor};

use crate::feeds::{dequeue, enqueue};
use crate::{code, numbers, pack, pair};

fn asynchronous() -> Context {
    let mut options = ContextOptions::default();
    (options.cpu_devices, options.asynchronous) = (Some(2), true);
    Context::new(&options).unwrap()
}

#[test]
fn queued_ops_return_pending_handles_and_run_in_order() {
    let context = asynchronous();
    let variable = ResourceVariable::new(&context, &context.cpus()[1], &context.tensor(1f32)).unwrap();
    let fed = dequeue(&context).run_one().unwrap();
    let copy = context.copy(&fed, &context.cpus()[1]).unwrap();
    variable.assign_add(&copy).unwrap();
    let sum = variable.read().unwrap();
    assert!(!fed.is_ready() && !sum.is_ready());
    assert_eq!((sum.dtype(), sum.device()), (DType::F32, &context.cpus()[1]));
    assert!(format!("{sum:?}").starts_with("float32 ... on"));
    context.with_executor(&Executor::synchronous(), || enqueue(&context, 0, 5.0));
    assert_eq!(sum.item(), Ok(6f32));
    assert_eq!(context.executor().wait(), Ok(()));
}

#[test]
fn the_first_error_fails_what_follows_until_it_is_cleared() {
    let context = asynchronous();
    let (two, three) = (context.tensor(Tensor::vector(&[1f32; 2])), context.tensor(Tensor::vector(&[1f32; 3])));
    let gate = dequeue(&context).run_one().unwrap();
    let wrong = context.op("Mul").input(&two).input(&three).run_one().unwrap();
    let innocent = context.op("Neg").input(&two).run_one().unwrap();
    context.with_executor(&Executor::synchronous(), || enqueue(&context, 0, 5.0));
    let error = context.executor().wait().unwrap_err();
    assert!(error.code() == InvalidArgument && error.message().contains("[2] and [3]"), "{error:?}");
    assert_eq!((gate.wait(), wrong.wait(), innocent.wait()), (Ok(()), Err(error.clone()), Err(error.clone())));
    assert_eq!(context.op("Neg").input(&two).run().unwrap_err(), error);
    context.executor().clear_error();
    assert_eq!(context.op("Neg").input(&gate).run_one().unwrap().item(), Ok(-5f32));
    assert_eq!(context.op("Neg").input(&wrong).run_now().unwrap_err(), error, "a failed handle stays failed");
}

#[test]
fn cancelling_an_executor_ends_a_wait_and_the_ops_behind_it() {
    let context = asynchronous();
    let never = dequeue(&context).run_one().unwrap();
    let behind = context.op("Neg").input(&context.tensor(1f32)).run_one().unwrap();
    context.executor().cancel();
    assert_eq!([code(never.wait()), code(behind.wait()), code(context.executor().wait())], [Cancelled; 3]);
    context.executor().clear_error();
    enqueue(&context, 0, 2.0);
    assert_eq!(dequeue(&context).run_one().unwrap().item(), Ok(2f32));
}

#[test]
fn a_cancellation_stops_an_op_before_it_starts_or_while_it_waits() {
    let (context, device) = pair();
    let cancellation = Cancellation::default();
    thread::scope(|threads| {
        let waiting = threads.spawn(|| dequeue(&context).on(&device).under(&cancellation).run());
        cancellation.cancel();
        assert_eq!(code(waiting.join().unwrap()), Cancelled);
    });
    assert_eq!(code(context.op("Neg").input(&context.tensor(1f32)).under(&cancellation).run()), Cancelled);
}

#[test]
fn each_thread_chooses_its_own_executor() {
    let ((context, _), executor) = (pair(), Executor::asynchronous());
    assert_eq!(context.set_executor(Some(executor.clone())), None);
    assert_eq!(context.executor(), executor);
    thread::scope(|threads| drop(threads.spawn(|| assert!(!context.executor().is_asynchronous()))));
    assert_eq!(context.set_executor(None), Some(executor));
    assert!(!context.executor().is_asynchronous());
}

#[test]
fn queued_ops_outlive_their_executor_and_context() {
    let context = asynchronous();
    let results: Vec<_> =
        (0..100).map(|value| context.op("Neg").input(&context.tensor(value)).run_one().unwrap()).collect();
    drop(context);
    assert_eq!(results[99].item(), Ok(-99));
}

#[test]
fn a_parallel_op_is_synchronous_and_leaves_the_executor_as_it_was() {
    let context = asynchronous();
    let (executor, device) = (context.executor(), ParallelDevice::new(&context, &["CPU:0", "CPU:1"]).unwrap());
    let pending = context.op("Neg").input(&context.tensor(2f32)).run_one().unwrap();
    let product = device.op("Mul").input(&pack(&context, &device, &[3.0, 4.0])).input(&pending).run_one().unwrap();
    assert!(device.unpack(&product).unwrap().iter().all(|part| part.is_ready()));
    assert_eq!(numbers(&device, &product), [-6.0, -8.0]);
    assert_eq!(code(device.op("MatMul").input(&product).input(&product).run()), InvalidArgument);
    assert_eq!((context.executor(), executor.wait()), (executor, Ok(())));
}

#[test]
fn a_parallel_op_sees_the_queued_updates_of_its_variables() {
    let context = asynchronous();
    let (device, one) = (ParallelDevice::new(&context, &["CPU:0", "CPU:1"]).unwrap(), context.tensor(1f32));
    let variables = [0, 1].map(|cpu| ResourceVariable::new(&context, &context.cpus()[cpu], &one).unwrap());
    (0..500).for_each(|_| variables[1].assign_add(&one).unwrap());
    let handles = device.pack(&variables.map(|variable| variable.handle().clone())).unwrap();
    let read = device.op("ReadVariableOp").attr("dtype", DType::F32).input(&handles).run_one().unwrap();
    assert_eq!(numbers(&device, &read), [1.0, 501.0]);
}
