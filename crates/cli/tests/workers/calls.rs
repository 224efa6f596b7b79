//! `RemoteCall` across tasks.

use ringstep::{Code, DType, FunctionRef, ResourceVariable, Tensor};

use crate::*;

fn calling(target: &str, function: &str, arguments: &[&str]) -> GraphBuilder {
    let inputs = [&["target:output:0"][..], arguments].concat();
    let body = body().constant("target", Tensor::string(target)).node("call", "RemoteCall", &inputs);
    body.attr("f", FunctionRef::named(function)).attr("Tout", vec![DType::F32])
}

#[test]
fn a_target_is_completed_from_the_callers_device() {
    let (_workers, context) = start::<2>();
    number_devices(&context);
    define(&context, read_number(body(), "n", ""), "Number(x: float32) -> (y: float32)", &["n:value:0"]);
    let x = context.tensor(0f32);
    let call = |from: &str, target: &str| {
        let (from, target) = (device(&context, from), context.tensor(Tensor::string(target)));
        let op = context.op("RemoteCall").attr("f", FunctionRef::named("Number")).attr("Tout", vec![DType::F32]);
        op.input(&target).input(&x).on(&from).run_one()?.item::<f32>()
    };
    for (from, target, number) in [
        (CLIENT, ONE, 10.0),
        (CLIENT, "/task:2/job:worker/cpu:1", 21.0),
        ("CPU:1", "/job:worker/task:1", 11.0),
        (ONE, "", 10.0),
        (ONE, "CPU:1", 11.0),
        (ONE, "/task:2", 20.0),
        (TWO, "/job:localhost/task:0/cpu:1", 1.0),
    ] {
        assert_eq!(call(from, target).unwrap(), number, "{target} from {from}");
    }
    // A graph can name devices, but never addresses.
    for target in ["/job:worker/task:9", "/job:worker/task:1/cpu:7", "/job:ps"] {
        assert_fails(call(ONE, target), Code::Internal, "no device");
    }
    assert_fails(call(ONE, "127.0.0.1:2222"), Code::InvalidArgument, "not a device name");
}

#[test]
fn results_are_checked_and_errors_pass_through() {
    let (_workers, context) = start::<1>();
    let checked = body().node("c", "CheckNumerics", &["x"]).attr("message", "far away");
    define(&context, checked, "Checked(x: float32) -> (y: float32)", &["c:output:0"]);
    define(&context, body().constant("c", 1), "Whole(x: float32) -> (y: int32)", &["c:output:0"]);
    let call = |function, x: Tensor| remote_call(&context, ONE, function, &[&context.tensor(x)]);
    assert_fails(call("Checked", f32::NAN.into()), Code::InvalidArgument, "far away");
    assert_fails(call("Checked", 1.into()), Code::InvalidArgument, "float32");
    assert_fails(call("Whole", 1f32.into()), Code::InvalidArgument, "declared");
    assert_fails(call("Absent", 1f32.into()), Code::InvalidArgument, "Absent");
    let result = call("Checked", ramp(50_000)).unwrap();
    assert_eq!((result.device().name(), result.value().unwrap()), (CLIENT, ramp(50_000)));
}

#[test]
fn calls_go_from_worker_to_worker_and_back_to_the_client() {
    let (_workers, context) = start::<2>();
    let hops = [
        ("A", TWO, "B"),
        ("B", CLIENT, "C"),
        ("C", ONE, "D"),
        ("D", TWO, "Squared"),
        ("Ping", TWO, "Pong"),
        ("Pong", ONE, "Ping"),
    ];
    for (name, target, next) in hops {
        let declaration = format!("{name}(x: float32) -> (y: float32)");
        define(&context, calling(target, next, &["x"]), &declaration, &["call:output:0"]);
    }
    let x = context.tensor(3f32);
    assert_fails(remote_call(&context, ONE, "A", &[&x]), Code::InvalidArgument, "Squared");
    define_squared(&context);
    assert_eq!(remote_call(&context, ONE, "A", &[&x]).unwrap().item::<f32>().unwrap(), 9.0);
    assert_fails(remote_call(&context, ONE, "Ping", &[&x]), Code::ResourceExhausted, "nest more than 1000");
}

#[test]
fn a_call_runs_stateful_nodes_on_the_variables_of_any_task() {
    let (_workers, context) = start::<2>();
    let count = body().node("add", "AssignAddVariableOp", &["v", "x"]);
    define(&context, count, "Count(v: resource, x: float32) -> (y: float32)", &["x"]);
    for home in [CLIENT, ONE, TWO] {
        let (one, home) = (context.tensor(1f32), device(&context, home));
        let variable = ResourceVariable::new(&context, &home, &one).unwrap();
        std::thread::scope(|threads| {
            for target in [CLIENT, ONE, TWO].repeat(4) {
                threads.spawn(|| remote_call(&context, target, "Count", &[variable.handle(), &one]).unwrap());
            }
        });
        assert_eq!(variable.read().unwrap().item::<f32>().unwrap(), 13.0, "on {home}");
    }
}

#[test]
fn a_gradient_travels_with_its_function() {
    let (_workers, context) = start::<1>();
    define_squared(&context);
    let sum = body().node("s", "AddV2", &["x", "dy"]);
    define(&context, sum, "Slope(x: float32, dy: float32) -> (dx: float32)", &["s:z:0"]);
    context.library().add_gradient("Squared", "Slope").unwrap();
    let (one, inputs) = (device(&context, ONE), [3f32, 2.0].map(|input| context.tensor(input)));
    let gradient =
        context.op("SymbolicGradient").attr("f", FunctionRef::named("Squared")).attr("Tout", vec![DType::F32]);
    assert_eq!(gradient.input_list(&inputs).on(&one).run_one().unwrap().item::<f32>().unwrap(), 5.0);
}
