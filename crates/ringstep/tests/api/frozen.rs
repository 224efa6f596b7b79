//! Frozen graphs, which are fed and fetched by tensor names.

use ringstep::{DType, Dataset, Model, PartialShape, Result, RunOptions, Tensor};
use ringstep_format::proto::attr_value::Value;
use ringstep_format::proto::{AttrValue, GraphDef, Message, NodeDef, TensorShapeProto};

use crate::{assert_refused, by_label};

fn node(name: &str, op: &str, inputs: &[&str], attrs: impl IntoIterator<Item = (&'static str, Value)>) -> NodeDef {
    let attr = attrs.into_iter().map(|(name, value)| (name.into(), AttrValue { value: Some(value) })).collect();
    let input = inputs.iter().map(|&input| input.into()).collect();
    NodeDef { name: name.into(), op: op.into(), input, attr, ..NodeDef::default() }
}

fn int32() -> Value {
    Value::Type(DType::I32 as i32)
}

fn placeholder(name: &str, sizes: Option<Vec<Option<usize>>>) -> NodeDef {
    let shape = Value::Shape(TensorShapeProto::from_partial(&PartialShape(sizes)));
    node(name, "Placeholder", &[], [("dtype", int32()), ("shape", shape)])
}

fn load(node: Vec<NodeDef>) -> Model {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, GraphDef { node, ..GraphDef::default() }.encode_to_vec()).unwrap();
    Model::load(&file).unwrap()
}

/// `result = -x * scale`, where `first` is the op in place of the negation.
fn graph(first: &str, rows: Option<usize>) -> Model {
    load(vec![
        placeholder("x", Some(vec![rows])),
        placeholder("scale", None),
        node("negated", first, &["x"], [("T", int32())]),
        node("result", "Mul", &["negated", "scale"], [("T", int32())]),
    ])
}

fn run(
    model: &Model,
    feeds: &[(&str, Tensor)],
    fetches: &[&str],
    size: Option<usize>,
) -> Result<Vec<(String, Tensor)>> {
    let (data, mut options) = (Dataset::from_arrays(feeds.to_vec()), RunOptions::default());
    options.batch_size = size;
    model.subgraph(&data, fetches)?.run(&data, &options)
}

fn named(name: &str, values: &[i32]) -> (String, Tensor) {
    (name.into(), Tensor::vector(values))
}

#[test]
fn outputs_are_named_as_they_were_fetched() {
    let feeds = [("x:0", Tensor::vector(&[1i64, 2, 3])), ("scale", 10.into())];
    for size in [None, Some(2)] {
        let outputs = run(&graph("Neg", None), &feeds, &["result:0", "negated"], size).unwrap();
        assert_eq!(outputs, [named("result:0", &[-10, -20, -30]), named("negated", &[-1, -2, -3])]);
    }
    assert_eq!(run(&graph("Neg", None), &feeds, &[], None).unwrap(), [named("result", &[-10, -20, -30])]);
}

#[test]
fn the_only_input_takes_the_only_array() {
    let outputs = run(&graph("Neg", None), &[("arr_0", Tensor::vector(&[4.0]))], &["negated"], None).unwrap();
    assert_eq!(outputs, [named("negated", &[-4])]);
}

#[test]
fn a_feed_cuts_off_an_unsupported_op() {
    let model = graph("MadeUp", None);
    assert_eq!(model.inspect().unwrap().missing_ops, ["MadeUp"]);
    assert_refused(run(&model, &[("x", Tensor::vector(&[1])), ("scale", 2.into())], &["result"], None), &["MadeUp"]);
    let outputs = run(&model, &[("negated", Tensor::vector(&[1])), ("scale", 2.into())], &["result"], None).unwrap();
    assert_eq!(outputs, [named("result", &[2])]);
}

#[test]
fn wrong_names_and_values_are_refused() {
    let (model, x) = (graph("Neg", None), ("x", Tensor::vector(&[1, 2])));
    assert_refused(run(&model, std::slice::from_ref(&x), &["result"], None), &["`scale`"]);
    assert_refused(run(&model, &[x.clone(), ("skale", 1.into())], &["negated"], None), &["`skale`"]);
    assert_refused(run(&model, &[x], &["answer"], None), &["`answer`", "`result`"]);
    assert_refused(run(&model, &[("x", Tensor::vector(&[1.0, 1.5]))], &["negated"], None), &["row 1", "1.5", "int32"]);
    assert_refused(run(&model, &[("x", Tensor::vector(&[1i64 << 31]))], &["negated"], None), &["2147483648"]);
    assert_refused(model.trainer(&by_label()), &["no variables"]);
}

#[test]
fn a_fixed_batch_size_is_kept() {
    let (model, feeds) = (graph("Neg", Some(2)), [("x", Tensor::vector(&[1, 2, 3, 4]))]);
    assert_eq!(run(&model, &feeds, &["negated"], Some(2)).unwrap(), [named("negated", &[-1, -2, -3, -4])]);
    assert_refused(run(&model, &feeds, &["negated"], Some(3)), &["must have 2 rows"]);
    assert_refused(run(&model, &feeds, &["negated"], None), &["[4]", "[2]"]);
}

#[test]
fn an_output_without_rows_is_not_joined() {
    let model = load(vec![placeholder("x", None), node("size", "Size", &["x"], [("T", int32())])]);
    assert_refused(run(&model, &[("x", Tensor::vector(&[1, 2, 3]))], &[], Some(2)), &["`size`", "cannot be joined"]);
}
