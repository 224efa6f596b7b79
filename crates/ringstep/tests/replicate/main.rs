//! The replicate rewrite and replicated computations, through the public API.

mod random_graphs;
mod rewriting;
mod running;

use ringstep::{DType, GraphBuilder, PartialShape, Replicated, Replication, Session};

/// Adds a float placeholder. A negative size is unknown.
fn placeholder(graph: GraphBuilder, name: &str, sizes: &[i64]) -> GraphBuilder {
    let shape = PartialShape(Some(sizes.iter().map(|&size| size.try_into().ok()).collect()));
    graph.node(name, "Placeholder", &[]).attr("dtype", DType::F32).attr("shape", shape)
}

fn request(inputs: &[&str], outputs: &[&str], replicas: usize, infeed: bool) -> Replication {
    let mut request = Replication::new(inputs, outputs);
    (request.replicas, request.infeed) = (replicas, infeed);
    request
}

fn replicated(graph: GraphBuilder, request: Replication) -> (Session, Replicated) {
    let session = Session::of_graph(graph.graph()).unwrap();
    let names = session.replicate(&request).unwrap();
    (session, names)
}

/// Feeds each replica its inputs, enqueues them if there is infeed, and returns each replica's outputs.
fn run(
    session: &Session,
    names: &Replicated,
    inputs: &[Vec<ringstep::Tensor>],
) -> ringstep::Result<Vec<Vec<ringstep::Tensor>>> {
    let feeds = names.inputs.iter().flatten().zip(inputs.concat());
    let step = feeds.fold(session.step(), |step, (name, value)| step.feed(name, value));
    let step = names.enqueues.iter().fold(step, |step, name| step.target(name));
    let results = names.outputs.iter().flatten().fold(step, |step, name| step.fetch(name)).run()?;
    Ok(results.chunks(names.outputs[0].len()).map(<[_]>::to_vec).collect())
}
