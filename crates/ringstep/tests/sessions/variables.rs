//! Variables of both kinds, which outlive a step.

use ringstep::Code::*;
use ringstep::{DType, GraphBuilder, Session, Tensor};

use crate::{assert_refused, number, session};

/// Two variables, `a` and `b`, each with nodes that set it to `x`, add `x`, subtract `x`, read it and probe it.
fn two_variables(op: &str, shared_name: &str) -> Session {
    let ops = match op {
        "VarHandleOp" => ["AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", "VarIsInitializedOp"],
        _ => ["Assign", "AssignAdd", "AssignSub", "IsVariableInitialized"],
    };
    let mut graph = GraphBuilder::new().node("x", "Placeholder", &[]).attr("dtype", DType::F32);
    for name in ["a", "b"] {
        graph = graph.node(name, op, &[]).attr("dtype", DType::F32).attr("shape", []).attr("shared_name", shared_name);
        for (verb, op) in ["set", "add", "sub"].iter().zip(ops) {
            graph = graph.node(&format!("{name}/{verb}"), op, &[name, "x"]);
        }
        graph = graph.node(&format!("{name}/probe"), ops[3], &[name]);
        graph = match op {
            "VarHandleOp" => graph.node(&format!("{name}/read"), "ReadVariableOp", &[name]).attr("dtype", DType::F32),
            _ => graph.node(&format!("{name}/read"), "Identity", &[name]),
        };
    }
    session(graph)
}

#[test]
fn variables_live_across_steps_and_are_named_by_their_nodes() {
    for op in ["VarHandleOp", "VariableV2", "Variable"] {
        let session = two_variables(op, "");
        let change = |node, x: f32| session.step().feed("x", x).target(node).run().unwrap();
        change("a/set", 1.0);
        assert_eq!(session.step().fetch("a/probe").fetch("b/probe").run().unwrap(), [true, false].map(Tensor::from));
        assert_refused(session.step().fetch("b/read").run(), FailedPrecondition, "variable b ");
        change("b/set", 10.0);
        let before = session.step().fetch("b/read").run().unwrap();
        std::thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| (0..50).for_each(|_| _ = (change("a/add", 1.0), change("b/sub", 2.0))));
            }
        });
        assert_eq!(["a/read", "b/read"].map(|read| number(session.step().fetch(read))), [201.0, -390.0]);
        assert_eq!(before, [10f32.into()]);

        let shared = two_variables(op, "one");
        shared.step().feed("x", 3f32).target("a/set").run().unwrap();
        assert_eq!(number(shared.step().fetch("b/read")), 3.0);
    }
}

#[test]
fn a_reference_is_read_where_a_value_is_needed() {
    let session = two_variables("VariableV2", "");
    let more = GraphBuilder::new().node("again", "AssignAdd", &["a/add", "x"]).node("twice", "AddV2", &["a", "a"]);
    let more = more.node("send", "InfeedEnqueue", &["a"]).attr("device_ordinal", 0);
    let more = more.node("next", "InfeedDequeue", &["^send"]).attr("dtype", DType::F32).attr("shape", []);
    session.extend(more.node("resize", "Assign", &["a", "x"]).attr("validate_shape", false).graph()).unwrap();
    let with = |x: f32, fetch| session.step().feed("x", x).fetch(fetch);
    assert_refused(with(1.0, "a/add").run(), FailedPrecondition, "variable a ");
    assert_eq!(
        ["a/set", "again", "twice", "a", "next"].map(|fetch| number(with(2.0, fetch))),
        [2.0, 6.0, 12.0, 6.0, 6.0]
    );

    let vector = |fetch| session.step().feed("x", Tensor::vector(&[1f32, 2.0])).fetch(fetch).run();
    assert_refused(vector("a/set"), InvalidArgument, "[2]");
    assert_refused(vector("a/add"), InvalidArgument, "[2]");
    assert_eq!(vector("resize"), Ok(vec![Tensor::vector(&[1f32, 2.0])]));
}
