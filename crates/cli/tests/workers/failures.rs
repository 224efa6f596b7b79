//! Workers and clients that are killed, frozen, slow or cancelled.

use std::io::Read;
use std::thread;

use ringstep::{Cancellation, Code, DType, Op, ParallelDevice, ResourceVariable, Tensor};

use crate::collectives::product;
use crate::*;

/// An op that waits until it is fed.
fn dequeue<'a>(context: &'a Context, device: &'a Device) -> Op<'a> {
    context.op("InfeedDequeue").attr("dtype", DType::F32).attr("shape", []).on(device)
}

#[test]
fn a_killed_or_frozen_worker_is_named_by_all_who_wait_for_it() {
    let lose = |signal: Signal| {
        let (workers, context) = start::<2>();
        let waiting = body().node("d", "InfeedDequeue", &[]).attr("dtype", DType::F32).attr("shape", []).on(TWO);
        define(&context, waiting, "Waiting(x: float32) -> (y: float32)", &["d:output:0"]);
        define(&context, product(body(), "all", &["x"]), "Product(x: float32) -> (y: float32)", &["all:data:0"]);
        let (x, one, two) = (context.tensor(2f32), device(&context, ONE), device(&context, TWO));
        ParallelDevice::new(&context, &[ONE, TWO]).unwrap().op("Product").input(&x).run().unwrap();
        let held = context.copy(&context.tensor(ramp(9000)), &two).unwrap();
        thread::scope(|threads| {
            let waits = [
                threads.spawn(|| dequeue(&context, &two).run_one()),
                threads.spawn(|| remote_call(&context, ONE, "Waiting", &[&x])),
                threads.spawn(|| context.op("Product").input(&x).on(&one).run_one()),
            ];
            thread::sleep(Duration::from_millis(300));
            let signalled = Instant::now();
            workers[1].signal(signal);
            for wait in waits {
                assert_fails(wait.join().unwrap(), Code::Unavailable, &format!("task:2 at {}", workers[1].address));
            }
            assert!(signalled.elapsed() < Duration::from_secs(10));
        });
        assert_fails(held.value(), Code::Unavailable, "task:2");
        assert_eq!(context.op("Neg").input(&x).on(&one).run_one().unwrap().item::<f32>().unwrap(), -2.0);

        let replacement = Process::start();
        cluster([&workers[0].address, &replacement.address]).connect(&context).unwrap();
        context.op("Neg").input(&x).on(&device(&context, TWO)).run().unwrap();
    };
    thread::scope(|threads| [Signal::KILL, Signal::STOP].map(|signal| threads.spawn(move || lose(signal))).map(drop));
}

#[test]
fn a_slow_worker_is_not_taken_for_dead_and_can_be_cancelled() {
    let (workers, context) = start::<1>();
    define(&context, body().constant("c", true), "Always(x: float32) -> (y: bool)", &["c:output:0"]);
    define_squared(&context);
    let (one, x, stop) = (device(&context, ONE), context.tensor(ramp(9000)), Cancellation::default());
    thread::scope(|threads| {
        let endless = threads.spawn(|| {
            let op = context
                .op("While")
                .attr("cond", FunctionRef::named("Always"))
                .attr("body", FunctionRef::named("Squared"));
            op.input(&x).on(&one).under(&stop).run()
        });
        let fed = threads.spawn(|| dequeue(&context, &one).run_one());
        workers[0].signal(Signal::STOP);
        thread::sleep(Duration::from_secs(3));
        workers[0].signal(Signal::CONT);
        // Longer than a silence may last.
        thread::sleep(Duration::from_secs(9));
        let enqueue = context.op("InfeedEnqueue").attr("device_ordinal", 0).attr("shape", []);
        enqueue.input(&context.tensor(5f32)).on(&one).run().unwrap();
        assert_eq!(fed.join().unwrap().unwrap().item::<f32>().unwrap(), 5.0);
        stop.cancel();
        assert_fails(endless.join().unwrap(), Code::Cancelled, "cancelled");
    });
}

/// Half of it is more than a process keeps for reuse.
const HOARD_MEBIBYTES: usize = 144;
/// What an idle worker stays below.
const IDLE_MEBIBYTES: usize = 64;

/// Fills a worker's memory: half with a tensor, and half with a named variable.
fn hoard(context: &Context) -> TensorHandle {
    let one = device(context, ONE);
    let inputs = [Tensor::vector(&[(HOARD_MEBIBYTES << 17) as i32]), 1f32.into()].map(|input| context.tensor(input));
    let fill = || context.op("Fill").input_list(&inputs).on(&one).run_one().unwrap();
    let variable = ResourceVariable::named(context, &one, "hoard", DType::F32).unwrap();
    variable.assign(&context.op("Neg").input(&fill()).on(&one).run_one().unwrap()).unwrap();
    context.copy(&context.tensor(ramp(HOARD_MEBIBYTES << 17)), &one).unwrap()
}

/// The client process of the next test. Without an address it has nothing to do.
#[test]
#[ignore = "a helper process"]
fn hoarding_client() {
    let Ok(address) = std::env::var("HOARD_AT") else { return };
    let context = Context::with_cpus(1).unwrap();
    cluster([address]).connect(&context).unwrap();
    let _held = hoard(&context);
    println!("\nhoarded");
    _ = std::io::stdin().read(&mut [0]);
}

#[test]
fn a_client_that_ends_is_killed_or_freezes_leaves_nothing_behind() {
    let (workers, context) = start::<1>();
    let (worker, held) = (&workers[0], hoard(&context));
    let full = worker.resident_mebibytes();
    drop(held);
    wait_until("a dropped tensor to be freed", || worker.resident_mebibytes() < full - HOARD_MEBIBYTES / 3);
    drop(context);
    let is_empty = || worker.resident_mebibytes() < IDLE_MEBIBYTES;
    wait_until("a dropped context to be freed", is_empty);

    for signal in [Signal::KILL, Signal::STOP] {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--ignored", "--nocapture", "hoarding_client"]).env("HOARD_AT", &worker.address);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut client = Process { child, address: String::new() };
        assert!(BufReader::new(client.child.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap() == "hoarded"));
        assert!(worker.resident_mebibytes() > HOARD_MEBIBYTES);
        client.signal(signal);
        wait_until("a lost client's memory to be freed", is_empty);
    }
}

#[test]
fn a_worker_that_is_not_there_is_named() {
    let worker = Process::start();
    // The port stays taken, so nothing else can answer there.
    worker.signal(Signal::STOP);
    let connected =
        cluster([&worker.address]).timeout(Duration::from_millis(200)).connect(&Context::with_cpus(1).unwrap());
    assert_fails(connected, Code::Unavailable, &format!("task:1 at {}", worker.address));
}
