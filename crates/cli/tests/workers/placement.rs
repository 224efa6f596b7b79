//! Functions and graphs whose nodes are placed on other tasks.

use rand::{Rng, SeedableRng};
use ringstep::{Code, DType, FunctionRef, ResourceVariable, Session};

use crate::*;

#[test]
fn nodes_run_where_they_ask_or_as_near_as_possible() {
    let (_workers, context) = start::<2>();
    number_devices(&context);
    let wishes = [
        ("", 0.0),
        (TWO, 20.0),
        ("/job:worker/task:1/cpu:1", 11.0),
        ("/job:worker", 10.0),
        ("/task:2/gpu:0", 20.0),
        ("/job:ps", 0.0),
    ];
    for (index, (wish, number)) in wishes.into_iter().enumerate() {
        let name = format!("Number{index}");
        define(&context, read_number(body(), "n", wish), &format!("{name}() -> (y: float32)"), &["n:value:0"]);
        assert_eq!(context.op(&name).run_one().unwrap().item::<f32>().unwrap(), number, "{wish}");
    }
    let failing = body().node("far", "CheckNumerics", &["x"]).attr("message", "").on(TWO);
    define(&context, failing, "Failing(x: float32) -> (y: float32)", &["far:output:0"]);
    assert_fails(context.op("Failing").input(&context.tensor(f32::NAN)).run(), Code::InvalidArgument, "node far");
}

#[test]
fn randomly_placed_graphs_give_what_one_device_gives() {
    let (_workers, context) = start::<2>();
    let (devices, mut random) = (context.devices(), rand_chacha::ChaCha8Rng::seed_from_u64(11));
    for round in 0..12 {
        let (mut placed, mut plain, mut tensors) = (body(), body(), vec!["x".to_owned()]);
        let mut last_effect = "^start".to_owned();
        (placed, plain) = (placed.node("start", "NoOp", &[]), plain.node("start", "NoOp", &[]));
        for index in 0..16 {
            let (name, on) = (format!("n{index}"), devices[random.random_range(0..devices.len())].name());
            let [x, y] = [(); 2].map(|()| tensors[random.random_range(0..tensors.len())].clone());
            let variable = ["v", "w"][random.random_range(0..2usize)];
            let op =
                ["AddV2", "Sub", "Minimum", "ReadVariableOp", "AssignAddVariableOp"][random.random_range(0..5usize)];
            let add = |body: GraphBuilder| match op {
                "ReadVariableOp" => body.node(&name, op, &[variable, &last_effect]).attr("dtype", DType::F32),
                "AssignAddVariableOp" => body.node(&name, op, &[variable, &x, &last_effect]),
                _ => body.node(&name, op, &[&x, &y]),
            };
            (placed, plain) = (add(placed).on(on), add(plain));
            tensors.extend(
                (op != "AssignAddVariableOp")
                    .then(|| format!("{name}:{}:0", if op.starts_with("Read") { "value" } else { "z" })),
            );
            if op.ends_with("VariableOp") {
                last_effect = format!("^{name}");
            }
        }
        let (x, results) = (context.tensor(ramp([3, 6000][round % 2])), [&*tensors[tensors.len() - 1], &*last_effect]);
        let mut run = |body, name: String, choices: usize| {
            define(&context, body, &format!("{name}(x: float32, v: resource, w: resource) -> (y: float32)"), &results);
            let mut anywhere = || &devices[random.random_range(0..choices)];
            let [v, w] = [(); 2].map(|()| ResourceVariable::new(&context, anywhere(), &x).unwrap());
            let y = context.op(&name).input_list([&x, v.handle(), w.handle()]).on(anywhere()).run_one();
            [y, v.read(), w.read()].map(|result| result.unwrap().value().unwrap())
        };
        assert_eq!(run(placed, format!("Placed{round}"), devices.len()), run(plain, format!("Plain{round}"), 1));
    }
}

#[test]
fn loops_and_conditionals_reach_other_tasks() {
    let (_workers, context) = start::<2>();
    number_devices(&context);
    let below = body().constant("limit", 3).node("less", "Less", &["i", "limit:output:0"]);
    define(&context, below, "Below(i: int32, v: resource) -> (y: bool)", &["less:z:0"]);
    let step = read_number(body(), "n", TWO).node("add", "AssignAddVariableOp", &["v", "n:value:0"]);
    let step = step.constant("one", 1).node("next", "AddV2", &["i", "one:output:0"]);
    define(&context, step, "Step(i: int32, v: resource) -> (j: int32, w: resource)", &["next:z:0", "v", "^add"]);
    define(&context, body(), "First(v: resource, w: resource) -> (y: resource)", &["v"]);
    define(&context, body(), "Second(v: resource, w: resource) -> (y: resource)", &["w"]);
    let all = body().node("pick", "If", &["first", "v", "w"]).attr("Tout", vec![DType::Resource]);
    let all = all.attr("then_branch", FunctionRef::named("First")).attr("else_branch", FunctionRef::named("Second"));
    let all = all.constant("zero", 0).node("loop", "While", &["zero:output:0", "pick:output:0"]);
    let all = all.attr("cond", FunctionRef::named("Below")).attr("body", FunctionRef::named("Step"));
    let all = all.node("read", "ReadVariableOp", &["loop:output:1"]).attr("dtype", DType::F32);
    define(&context, all, "Outer(first: bool, v: resource, w: resource) -> (y: float32)", &["read:value:0"]);

    let variable = |home, value: f32| ResourceVariable::new(&context, &device(&context, home), &context.tensor(value));
    let (v, w) = (variable(CLIENT, 1.0).unwrap(), variable(ONE, 2.0).unwrap());
    for (first, expected) in [(true, 61.0), (false, 62.0), (false, 122.0)] {
        let result = context.op("Outer").input_list([&context.tensor(first), v.handle(), w.handle()]).run_one();
        assert_eq!(result.unwrap().item::<f32>().unwrap(), expected);
    }
}

#[test]
fn a_session_keeps_reference_variables_on_a_parameter_server() {
    let (_workers, context) = start::<2>();
    let graph = body().node("v", "VariableV2", &[]).attr("dtype", DType::F32).attr("shape", []).on(ONE);
    let graph = graph.constant("three", 3f32).node("init", "Assign", &["v", "three"]);
    let graph = graph.node("read", "Identity", &["v"]).on(ONE).node("square", "Mul", &["read", "read"]).on(TWO);
    let graph = graph.node("update", "AssignAdd", &["v", "square"]);
    let graph =
        graph.node("flag", "Placeholder", &[]).attr("dtype", DType::Bool).node("switch", "Switch", &["read", "flag"]);
    let graph = graph.node("no", "Neg", &["switch:0"]).on(TWO).node("yes", "Square", &["switch:1"]).on(TWO);
    let session = Session::new(&context);
    session.extend(graph.node("either", "Merge", &["no", "yes"]).graph()).unwrap();
    session.step().target("init").run().unwrap();
    for expected in [12f32, 156.0] {
        assert_eq!(session.step().fetch("update").run().unwrap(), [expected.into()]);
    }
    for (flag, expected) in [(false, -156f32), (true, 24336.0)] {
        assert_eq!(session.step().feed("flag", flag).fetch("either").run().unwrap(), [expected.into()]);
    }
}
