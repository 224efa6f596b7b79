//! What eager execution costs the process. It reads process-wide figures, so it has a test binary to itself.

use std::alloc::System;
use std::fs;
use std::time::Duration;

use ringstep::{Context, DType, Executor, GraphBuilder, ParallelDevice, ResourceVariable, Tensor};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn live_bytes() -> isize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as isize - stats.bytes_deallocated as isize
}

/// The state letter and the context switches of every thread but this one.
fn other_threads() -> Vec<String> {
    let own = fs::read_link("/proc/thread-self").unwrap();
    let others =
        fs::read_dir("/proc/self/task").unwrap().flatten().filter(|task| Some(&*task.file_name()) != own.file_name());
    let statuses = others.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
    statuses
        .map(|status| {
            status.lines().filter(|line| line.starts_with("State") || line.contains("ctxt_switches")).collect()
        })
        .collect()
}

/// Waits until the other threads are `count` sleepers that have stopped being scheduled.
fn settle(count: usize) {
    let is_settled = |_| {
        let before = other_threads();
        std::thread::sleep(Duration::from_millis(100));
        before.len() == count && before.iter().all(|status| status.contains("sleeping")) && before == other_threads()
    };
    assert!((0..200).any(is_settled), "expected {count} sleeping threads but found {:?}", other_threads());
}

/// Uses a parallel device, an asynchronous executor and variables, with threads if `wakes_threads`.
fn churn(context: &Context, round: usize, wakes_threads: bool) -> (ParallelDevice, Executor) {
    let (device, executor) = (ParallelDevice::new(context, &["CPU:0", "CPU:1"]).unwrap(), Executor::asynchronous());
    let value = context.tensor(Tensor::zeros(DType::F32, [if wakes_threads { 9000 } else { 4 }]).unwrap());
    ResourceVariable::new(context, &device, &value).unwrap().assign_add(&value).unwrap();
    let named = ResourceVariable::named(context, &context.cpus()[1], &format!("v{round}"), DType::F32).unwrap();
    named.assign(&value).unwrap();
    named.destroy().unwrap();
    if wakes_threads {
        context.with_executor(&executor, || context.op("Neg").input(&value).run_one().unwrap());
        executor.wait().unwrap();
    }
    (device, executor)
}

/// Runs a collective with this instance key, and returns the bytes that are then in use.
fn gather_alone(context: &Context, key: i32) -> isize {
    let inputs = [Tensor::vector(&[1]), 1.into(), 1.into(), key.into()].map(|input| context.tensor(input));
    context.op("CollectiveGatherV2").input_list(&inputs).run().unwrap();
    live_bytes()
}

fn assert_reduces_in_place(context: &Context) {
    let body = GraphBuilder::new().node("own", "Neg", &["x"]);
    let body = body.node("sum", "CollectiveReduceV2", &["own:y:0", "one", "one", "one"]);
    let body = body.attr("merge_op", "Add").attr("final_op", "Id");
    let function = body.function("Total(x: float32, one: int32) -> (y: float32)", &["sum:data:0"]);
    context.add_function(function.unwrap()).unwrap();
    let (x, one) = (context.tensor(Tensor::zeros(DType::F32, [1 << 20]).unwrap()), context.tensor(1));
    let allocated = [(); 2].map(|()| {
        let before = ALLOCATOR.stats().bytes_allocated;
        context.op("Total").input(&x).input(&one).run().unwrap();
        ALLOCATOR.stats().bytes_allocated - before
    });
    assert!(allocated[1] < 5 << 20, "reducing 4 MiB allocated {} bytes", allocated[1]);
}

#[test]
fn nothing_spins_and_nothing_leaks() {
    let harness = other_threads().len();
    let context = Context::with_cpus(2).unwrap();
    let cheap = churn(&context, 0, false);
    assert_eq!(other_threads().len(), harness, "cheap ops start no thread");
    let busy = churn(&context, 0, true);
    settle(harness + 2);
    drop((cheap, busy));

    let peak_over = |rounds: std::ops::Range<usize>| {
        let live_after = |round| {
            churn(&context, round, round % 10 == 0);
            churn(&Context::with_cpus(2).unwrap(), round, round % 10 == 0);
            live_bytes()
        };
        rounds.map(live_after).max().unwrap()
    };
    // The first rounds fill the bounded cache of op programs.
    let (early, late) = (peak_over(0..5000), peak_over(5000..15_000));
    assert!(late - early < 40_000, "10,000 rounds raised the peak from {early} to {late} bytes");
    let peak_over = |keys: std::ops::Range<i32>| keys.map(|key| gather_alone(&context, key)).max().unwrap();
    let (early, late) = (peak_over(0..10_000), peak_over(10_000..50_000));
    assert!(late - early < 40_000, "40,000 instance keys raised the peak from {early} to {late} bytes");
    assert_reduces_in_place(&context);
    drop(context);
    settle(harness);
    assert!(live_bytes() < 1 << 20, "{} bytes outlive their context", live_bytes());
}
