//! Sessions, through the public API.

mod shapes;
mod steps;
mod variables;

use ringstep::{Code, DType, GraphBuilder, PartialShape, Result, Session};

/// Adds a float placeholder. A negative size is unknown.
fn placeholder(graph: GraphBuilder, name: &str, sizes: &[i64]) -> GraphBuilder {
    let shape = PartialShape(Some(sizes.iter().map(|&size| size.try_into().ok()).collect()));
    graph.node(name, "Placeholder", &[]).attr("dtype", DType::F32).attr("shape", shape)
}

fn session(graph: GraphBuilder) -> Session {
    Session::of_graph(graph.graph()).unwrap()
}

fn number(step: ringstep::Step) -> f32 {
    step.run().unwrap()[0].item().unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, code: Code, naming: &str) {
    let error = result.unwrap_err();
    assert!(error.code() == code && error.message().contains(naming), "{error:?}");
}
