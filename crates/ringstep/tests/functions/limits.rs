//! Programs that would never end, or never start.

use std::thread;
use std::time::Duration;

use ringstep::proto::FunctionDef;
use ringstep::{Cancellation, Code, DType, FunctionRef, Result, Session};

use crate::{assert_refused, body, calling, context, run};

/// Runs `test` on a stack that is far smaller than a thread's usual one.
fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    thread::Builder::new().stack_size(512 << 10).spawn(test).unwrap().join().unwrap();
}

/// `Total(x) = if x > 0 { x + Total(x - step) } else { x }`.
fn total(step: f32) -> [Result<FunctionDef>; 3] {
    let choice = body().constant("zero", 0f32).node("more", "Greater", &["x", "zero:output:0"]);
    let choice = choice.node("if", "If", &["more:z:0", "x"]).attr("Tout", vec![DType::F32]);
    let choice = choice.attr("then_branch", FunctionRef::named("More")).attr("else_branch", FunctionRef::named("Same"));
    let more = body().constant("step", step).node("less", "Sub", &["x", "step:output:0"]);
    let more = more.node("rest", "Total", &["less:z:0"]).node("sum", "AddV2", &["x", "rest:y:0"]);
    [
        choice.function("Total(x: float32) -> (y: float32)", &["if:output:0"]),
        more.function("More(x: float32) -> (y: float32)", &["sum:z:0"]),
        body().function("Same(x: float32) -> (y: float32)", &["x"]),
    ]
}

#[test]
fn recursion_works_up_to_its_limit() {
    on_a_small_stack(|| {
        let context = context(total(1.0));
        assert_eq!(run(context.op("Total"), &[900.0]).unwrap(), [405_450.0]);
        assert_eq!(run(calling(&context, "SymbolicGradient", "Total", 1), &[5.0, 1.0]).unwrap(), [6.0]);
    });
}

#[test]
fn endless_recursion_is_an_error() {
    on_a_small_stack(|| {
        let conditional = context(total(0.0));
        assert_refused(run(conditional.op("Total"), &[1.0]), Code::ResourceExhausted, "nest more than");
        let gradient = calling(&conditional, "SymbolicGradient", "Total", 1);
        assert_refused(run(gradient, &[1.0, 1.0]), Code::ResourceExhausted, "nest more than");

        let relay = |name: &str, next| {
            body().node("c", next, &["x"]).function(&format!("{name}(x: float32) -> (y: float32)"), &["c:y:0"])
        };
        let context = context([relay("Ping", "Pong"), relay("Pong", "Ping"), relay("Lost", "Absent")]);
        assert_refused(run(context.op("Ping"), &[1.0]), Code::ResourceExhausted, "nest more than");
        assert!(run(context.op("Lost"), &[1.0]).unwrap_err().message().contains("Absent"));
    });
}

#[test]
fn a_cycle_is_an_error() {
    let cycle = body().node("a", "AddV2", &["x", "b:y:0"]).node("b", "Neg", &["a:z:0"]);
    let context = context([cycle.function("F(x: float32) -> (y: float32)", &["b:y:0"])]);
    assert_refused(run(context.op("F"), &[1.0]), Code::InvalidArgument, "cycle");

    let graph = body().node("a", "Neg", &["b"]).attr("T", DType::F32).node("b", "Neg", &["a"]).attr("T", DType::F32);
    let fetched = Session::of_graph(graph.graph()).and_then(|session| session.step().fetch("a").run());
    assert_refused(fetched, Code::InvalidArgument, "cycle");
}

#[test]
fn an_endless_loop_can_be_cancelled() {
    let always = body().constant("yes", true).function("Always(x: float32) -> (y: bool)", &["yes:output:0"]);
    let context =
        context([always, body().node("n", "Neg", &["x"]).function("Flip(x: float32) -> (y: float32)", &["n:y:0"])]);
    let cancellation = Cancellation::default();
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(50));
            cancellation.cancel();
        });
        let op =
            context.op("While").attr("cond", FunctionRef::named("Always")).attr("body", FunctionRef::named("Flip"));
        assert_eq!(run(op.under(&cancellation), &[1.0]).unwrap_err().code(), Code::Cancelled);
    });
}
