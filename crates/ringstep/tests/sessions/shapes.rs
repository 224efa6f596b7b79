//! Shapes before anything runs.

use ringstep::{DType, GraphBuilder, Tensor};

use crate::{placeholder, session};

#[test]
fn a_size_is_known_only_if_no_feed_can_change_it() {
    let body = GraphBuilder::new().node("r", "MatMul", &["x", "x"]).attr("transpose_a", true);
    let gram = body.function("Gram(x: float32) -> (y: float32)", &["r:product:0"]).unwrap();
    let mut graph = placeholder(placeholder(GraphBuilder::new(), "x", &[-1, 6]), "images", &[-1, -1, -1, 3]);
    for (name, values) in [("zero", &[0][..]), ("one", &[1]), ("five", &[5]), ("far", &[200]), ("rest", &[-1, 2, 3])] {
        graph = graph.constant(name, Tensor::vector(values));
    }
    let graph = (graph.with_function(gram).node("gram", "Gram", &["x"]))
        .node("anything", "Placeholder", &[])
        .attr("dtype", DType::F32)
        .node("sizes", "Placeholder", &[])
        .attr("dtype", DType::I32)
        .attr("shape", [2])
        .node("text", "Placeholder", &[])
        .attr("dtype", DType::String)
        .attr("shape", [2])
        .node("w", "VarHandleOp", &[])
        .attr("dtype", DType::F32)
        .attr("shape", [6, 4])
        .node("read", "ReadVariableOp", &["w"])
        .attr("dtype", DType::F32)
        .node("product", "MatMul", &["x", "read"])
        .node("shape", "Shape", &["gram"])
        .node("filled", "Fill", &["shape", "scalar"])
        .constant("scalar", 1f32)
        .node("folded", "Reshape", &["x", "rest"])
        .node("as_fed", "Reshape", &["x", "sizes"])
        .node("head", "StridedSlice", &["x", "zero", "five", "one"])
        .node("tail", "StridedSlice", &["x", "far", "zero", "one"])
        .attr("end_mask", 1)
        .node("squeezed", "Squeeze", &["x"])
        .node("relu", "Relu", &["images"])
        .node("same_text", "Identity", &["text"])
        .node("vague", "Neg", &["anything"])
        .node("odd", "NoSuchOp", &["x"]);
    let session = session(graph);
    for (tensor, expected) in [
        ("x", "[?, 6]"),
        ("w", "[]"),
        ("product", "[?, 4]"),
        ("gram", "[6, 6]"),
        ("filled", "[6, 6]"),
        ("folded", "[?, 2, 3]"),
        ("head", "[?, 6]"),
        ("tail", "[?, 6]"),
        ("relu", "[?, ?, ?, 3]"),
        ("same_text", "[2]"),
        ("as_fed", "[...]"),
        ("squeezed", "[...]"),
        ("vague", "[...]"),
        ("odd", "[...]"),
    ] {
        assert_eq!(session.shape(tensor).unwrap().to_string(), expected, "{tensor}");
    }
}
