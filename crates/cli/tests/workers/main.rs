//! Remote devices, against real `ringstep worker` processes.

mod calls;
mod collectives;
mod devices;
mod failures;
mod placement;
mod security;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ringstep::{
    Cluster, Code, Context, DType, Device, FunctionRef, GraphBuilder, PartialShape, ResourceVariable, Result, Secret,
    Tensor, TensorHandle,
};
use rustix::process::{Pid, Signal, kill_process};

const SECRET: &str = "what the tests' workers and their clients share";

/// A worker with two CPU devices, which is killed at the end.
struct Process {
    child: Child,
    address: String,
}

impl Process {
    fn start() -> Self {
        Self::start_with(|command| command)
    }

    fn start_with(adjust: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringstep"));
        command.args(["worker", "--listen", "0", "--cpu-devices", "2"]).env("RINGSTEP_SECRET", SECRET);
        let mut child = adjust(command.stdout(Stdio::piped()).stderr(Stdio::null())).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, address: line.strip_prefix("listening on ").unwrap().into() }
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    fn resident_mebibytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmRSS")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() >> 10
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// The workers as tasks 1, 2, ... of the job `worker`.
fn cluster(addresses: impl IntoIterator<Item: ToString>) -> Cluster {
    let cluster = Cluster::new().secret(Secret::from_text(SECRET, "the test").unwrap());
    (1..).zip(addresses).fold(cluster, |cluster, (task, address)| cluster.task("worker", task, address))
}

fn connect(workers: &[Process]) -> Context {
    let context = Context::with_cpus(2).unwrap();
    cluster(workers.iter().map(|worker| &worker.address)).connect(&context).unwrap();
    context
}

fn start<const N: usize>() -> ([Process; N], Context) {
    let workers = [(); N].map(|()| Process::start());
    let context = connect(&workers);
    (workers, context)
}

const ONE: &str = "/job:worker/replica:0/task:1/device:CPU:0";
const TWO: &str = "/job:worker/replica:0/task:2/device:CPU:0";
const CLIENT: &str = "/job:localhost/replica:0/task:0/device:CPU:0";

fn device(context: &Context, name: &str) -> Device {
    context.device(name).unwrap()
}

fn body() -> GraphBuilder {
    GraphBuilder::new()
}

fn define(context: &Context, body: GraphBuilder, declaration: &str, results: &[&str]) {
    context.add_function(body.function(declaration, results).unwrap()).unwrap();
}

fn define_squared(context: &Context) {
    define(context, body().node("m", "Mul", &["x", "x"]), "Squared(x: float32) -> (y: float32)", &["m:z:0"]);
}

/// Calls a function that gives one float32 tensor.
fn remote_call(context: &Context, target: &str, function: &str, arguments: &[&TensorHandle]) -> Result<TensorHandle> {
    let target = context.tensor(Tensor::string(target));
    let call = context.op("RemoteCall").attr("f", FunctionRef::named(function)).attr("Tout", vec![DType::F32]);
    call.input(&target).input_list(arguments.iter().copied()).run_one()
}

/// Gives each device a variable `number`: ten times its task, plus its id.
fn number_devices(context: &Context) {
    for device in context.devices() {
        let name = device.parsed_name();
        let variable = ResourceVariable::named(context, &device, "number", DType::F32).unwrap();
        variable.assign(&context.tensor((10 * name.task.unwrap() + name.id.unwrap()) as f32)).unwrap();
    }
}

/// Adds a node that reads the variable `number` of the device that it runs on.
fn read_number(body: GraphBuilder, name: &str, device: &str) -> GraphBuilder {
    let handle = format!("{name}_handle");
    let body = body.node(&handle, "VarHandleOp", &[]).on(device).attr("shared_name", "number");
    let body = body.attr("dtype", DType::F32).attr("shape", PartialShape(None));
    body.node(name, "ReadVariableOp", &[&format!("{handle}:resource:0")]).attr("dtype", DType::F32)
}

/// The floats 0, 1, 2, ...
fn ramp(count: usize) -> Tensor {
    Tensor::vector(&Vec::from_iter((0..count).map(|index| index as f32)))
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, code: Code, naming: &str) {
    let error = result.unwrap_err();
    assert!(error.code() == code && error.message().contains(naming), "{error:?}");
}

#[track_caller]
fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(30), "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
