//! Feeding, fetching, extending and stopping.

use std::time::Duration;

use ringstep::Code::*;
use ringstep::{Cancellation, Context, ContextOptions, DType, GraphBuilder, Session, Tensor};

use crate::{assert_refused, number, placeholder, session};

/// `y = x * x + 1`, beside an op that is not supported.
fn parabola() -> Session {
    let graph = placeholder(GraphBuilder::new(), "x", &[]).node("square", "Square", &["x"]).constant("one", 1f32);
    session(graph.node("y", "AddV2", &["square", "one"]).node("odd", "NoSuchOp", &["y"]))
}

fn dequeuing() -> GraphBuilder {
    let graph = GraphBuilder::new().node("next", "InfeedDequeue", &[]).attr("dtype", DType::F32).attr("shape", []);
    graph.constant("value", 5f32).node("send", "InfeedEnqueue", &["value"]).attr("device_ordinal", 0)
}

#[test]
fn any_tensor_can_be_fed_and_fetched() {
    let session = parabola();
    let results = session.step().feed("x", 3f32).fetch("y").fetch("x:0").fetch("y:0").run().unwrap();
    assert_eq!(results, [10f32, 3.0, 10.0].map(Tensor::from));
    assert_eq!(number(session.step().feed("square", 4f32).fetch("y")), 5.0);
    assert_eq!(session.step().run(), Ok(Vec::new()));
}

#[test]
fn mistakes_are_named() {
    let session = parabola();
    let fed = || session.step().feed("x", 1f32);
    assert_refused(session.step().fetch("y").run(), InvalidArgument, "node x");
    assert_refused(fed().fetch("z").run(), NotFound, "z");
    assert_refused(fed().target("z").run(), NotFound, "z");
    assert_refused(fed().feed("z", 1).run(), NotFound, "z");
    assert_refused(fed().fetch("y:1").run(), InvalidArgument, "y:1");
    assert_refused(fed().feed("x:0", 2f32).fetch("y").run(), InvalidArgument, "twice");
    assert_refused(fed().fetch("odd").run(), Unimplemented, "NoSuchOp");
    assert_refused(session.step().feed("x", 1).fetch("y").run(), InvalidArgument, "int32");
    assert_refused(session.step().feed("x", Tensor::vector(&[1f32])).fetch("y").run(), InvalidArgument, "[1]");
    assert_eq!(number(fed().fetch("y")), 2.0);
}

#[test]
fn an_extension_is_added_whole_or_not_at_all() {
    let session = parabola();
    let function =
        |op| GraphBuilder::new().node("r", op, &["x"]).function("F(x: float32) -> (y: float32)", &["r:y:0"]).unwrap();
    let more = |op| GraphBuilder::new().with_function(function(op)).node("z", "F", &["y"]);
    let before = session.graph();
    for (wrong, naming) in [
        (more("Square").constant("one", 2f32), "one"),
        (more("Square").node("w", "Neg", &["^absent"]), "absent"),
        (more("Square").constant("a:b", 2f32), "a:b"),
        (more("Square").with_function(function("Neg")), "F"),
    ] {
        assert_refused(session.extend(wrong.graph()), InvalidArgument, naming);
        assert_eq!(session.graph(), before);
    }
    session.extend(more("Neg").graph()).unwrap();
    assert_eq!((number(session.step().feed("x", 2f32).fetch("z")), session.dtype("z")), (-5.0, Ok(DType::F32)));
    assert_refused(session.extend(GraphBuilder::new().with_function(function("Square")).graph()), InvalidArgument, "F");
}

#[test]
fn threads_extend_and_run_one_session_with_more_programs_than_it_keeps() {
    let session = parabola();
    std::thread::scope(|threads| {
        for thread in 0..4 {
            let session = &session;
            threads.spawn(move || {
                for index in 0..50 {
                    let (name, x) = (format!("n{thread}_{index}"), (thread * 50 + index) as f32);
                    session.extend(GraphBuilder::new().node(&name, "Neg", &["y"]).graph()).unwrap();
                    for name in [name, format!("n{thread}_0")] {
                        assert_eq!(number(session.step().feed("x", x).fetch(&name)), -x * x - 1.0);
                    }
                }
            });
        }
    });
}

#[test]
fn a_dequeue_that_nobody_feeds_can_be_stopped_and_consumes_nothing() {
    let (session, cancellation) = (session(dequeuing()), Cancellation::default());
    let (waiting, moment) = (|| session.step().fetch("next"), Duration::from_millis(20));
    let stopped = |stop: &dyn Fn(), cancellation| {
        std::thread::scope(|threads| {
            let waiter = threads.spawn(|| waiting().under(cancellation).timeout(Duration::MAX).run());
            std::thread::sleep(moment);
            stop();
            waiter.join().unwrap().unwrap_err().code()
        })
    };
    assert_refused(waiting().timeout(moment).run(), DeadlineExceeded, "node next");
    assert_eq!(stopped(&|| cancellation.cancel(), &cancellation), Cancelled);
    session.step().target("send").run().unwrap();
    assert_eq!(number(waiting()), 5.0);
    let never = Cancellation::default();
    assert_eq!(stopped(&|| session.close(), &never), Cancelled);
    assert_refused(session.step().fetch("value").run(), Cancelled, "closed");
}

#[test]
fn a_context_can_limit_every_wait_for_a_queue() {
    let mut options = ContextOptions::default();
    options.queue_timeout = Some(Duration::from_millis(10));
    let session = Session::new(&Context::new(&options).unwrap());
    session.extend(dequeuing().graph()).unwrap();
    assert_refused(session.step().fetch("next").run(), DeadlineExceeded, "node next");
}

#[test]
fn a_chain_of_many_nodes_needs_no_deep_stack() {
    let chain = (1..20_000).fold(placeholder(GraphBuilder::new(), "n0", &[]), |graph, index| {
        graph.node(&format!("n{index}"), "Identity", &[&format!("n{}", index - 1)])
    });
    let mut graph = chain.graph();
    graph.node.reverse();
    let session = Session::of_graph(graph).unwrap();
    assert_eq!(session.dtype("n19999"), Ok(DType::F32));
    assert_eq!(number(session.step().feed("n0", 2f32).fetch("n19999")), 2.0);
}
