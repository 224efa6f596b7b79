//! What a function's body may refer to.

use ringstep::proto::attr_value::Value;
use ringstep::proto::{AttrValue, NameAttrList};
use ringstep::{Code, DType, GraphBuilder, ResourceVariable, Session, Tensor};

use crate::{assert_refused, body, calling, context, run, run_on};

const UNARY: &str = "F(x: float32) -> (y: float32)";

#[test]
fn lists_are_named_whole_or_by_element_and_nodes_come_in_any_order() {
    let lists = body()
        .node("difference", "Sub", &["parts:output:1", "all:sum"])
        .node("parts", "Unpack", &["packed:output:0"])
        .attr("num", 3)
        .node("packed", "Pack", &["x"])
        .node("all", "AddN", &["x"])
        .node("top", "TopKV2", &["packed:output", "one:output:0"])
        .constant("one", 1)
        .function(
            "F(x: N*T) -> (last: T, difference: T, parts: N*T, largest: int32) {N: int, T: type}",
            &["x:2", "difference:z:0", "parts:output", "top:indices:0"],
        );
    let context = context([lists]);
    assert_eq!(run(context.op("F").attr("N", 3), &[1.0, 8.0, 4.0]).unwrap(), [4.0, -5.0, 1.0, 8.0, 4.0, 1.0]);
}

#[test]
fn wrong_references_are_refused() {
    let call = |function| {
        let context = context([]);
        context.add_function(function).and_then(|()| run(context.op("F"), &[1.0]))
    };
    let negated = || body().node("n", "Neg", &["x"]);
    for reference in ["n", "n:0", "n:z:0", "n:y:1", "x:1", "absent:y:0"] {
        let as_input = negated().node("m", "Neg", &[reference]).function(UNARY, &["m:y:0"]);
        for function in [as_input, negated().function(UNARY, &[reference])] {
            assert_eq!(call(function.unwrap()).unwrap_err().code(), Code::InvalidArgument, "{reference}");
        }
    }
    let mut without_result = negated().function(UNARY, &["n:y:0"]).unwrap();
    without_result.ret.clear();
    assert_refused(call(without_result), Code::InvalidArgument, "y");
    let control_first = negated().node("m", "Neg", &["^n", "x"]).function(UNARY, &["m:y:0"]);
    assert_eq!(call(control_first.unwrap()).unwrap_err().code(), Code::InvalidArgument);
}

#[test]
fn placeholders_take_the_calls_attributes_even_in_nested_functions() {
    let inner = body().node("r", "LeakyRelu", &["x"]).attr_from("alpha", "slope");
    let inner = inner.function("Inner(x: T) -> (y: T) {T: type, slope: float}", &["r:activations:0"]);
    let outer = body().node("c", "PartitionedCall", &["x"]).attr("Tout", vec![DType::F32]);
    let mut outer = outer.function("Outer(x: T) -> (y: T) {T: type, leak: float}", &["c:output:0"]).unwrap();
    let from = |name: &str| AttrValue { value: Some(Value::Placeholder(name.into())) };
    let attr = [("T".into(), from("T")), ("slope".into(), from("leak"))].into();
    let function = AttrValue { value: Some(Value::Func(NameAttrList { name: "Inner".into(), attr })) };
    outer.node_def[0].attr.insert("f".into(), function);

    let context = context([inner, Ok(outer)]);
    for leak in [0.5f32, 0.25, 0.5] {
        assert_eq!(run(context.op("Outer").attr("leak", leak), &[-8.0]).unwrap(), [-8.0 * leak]);
    }
    assert_refused(run(context.op("Outer"), &[-8.0]), Code::NotFound, "leak");
}

#[test]
fn control_results_always_run_and_other_loose_effects_only_in_a_remote_call() {
    let counting = |declaration, results| {
        let variable = body().node("v", "VarHandleOp", &[]).attr("shared_name", "count").attr("dtype", DType::F32);
        let variable = variable.attr("shape", ringstep::PartialShape(None));
        variable.node("add", "AssignAddVariableOp", &["v:resource:0", "x"]).function(declaration, results)
    };
    let kept = counting("Kept(x: float32) -> (y: float32)", &["x", "^add"]);
    let context = context([kept, counting("Loose(x: float32) -> (y: float32)", &["x"])]);
    let count = ResourceVariable::named(&context, &context.cpus()[0], "count", DType::F32).unwrap();
    count.assign(&context.tensor(0f32)).unwrap();

    run(calling(&context, "StatefulPartitionedCall", "Kept", 1), &[1.0]).unwrap();
    run(calling(&context, "StatefulPartitionedCall", "Loose", 1), &[10.0]).unwrap();
    run_on(calling(&context, "RemoteCall", "Loose", 1), [Tensor::string(""), 100f32.into()]).unwrap();
    assert_eq!(count.read().unwrap().item::<f32>().unwrap(), 101.0);
}

#[test]
fn args_and_retvals_stand_for_the_calls_frame() {
    let arg = |op, dtype, index: i64| body().node("a", op, &[]).attr("T", dtype).attr("index", index);
    let store = |body: GraphBuilder, name, op, index: i64| body.node(name, op, &["a:output:0"]).attr("index", index);
    let call = |body: GraphBuilder, results: usize| {
        let declaration =
            format!("F(x: float32, w: float32) -> ({})", ["y: float32", "z: float32"][..results].join(", "));
        let mut function = body.function(&declaration, &vec![""; results]).unwrap();
        function.ret.clear();
        run(context([Ok(function)]).op("F"), &[3.0, 5.0])
    };
    let second = || arg("_Arg", DType::F32, 1);
    assert_eq!(call(store(second(), "r", "_Retval", 0), 1).unwrap(), [5.0]);
    assert_eq!(call(store(arg("_DeviceArg", DType::F32, 0), "r", "_DeviceRetval", 0), 1).unwrap(), [3.0]);

    for wrong in [arg("_Arg", DType::F32, 2), arg("_Arg", DType::I32, 0)] {
        assert_refused(call(store(wrong, "r", "_Retval", 0), 1), Code::InvalidArgument, "argument");
    }
    assert_refused(call(store(second(), "r", "_Retval", 1), 1), Code::InvalidArgument, "result 1");
    assert_refused(call(store(second(), "r", "_Retval", 1).attr("T", DType::I32), 1), Code::InvalidArgument, "int32");
    assert_refused(call(store(store(second(), "r", "_Retval", 0), "s", "_Retval", 0), 1), Code::Internal, "twice");
    assert_refused(call(store(second(), "r", "_Retval", 0), 2), Code::Internal, "result 1");

    let unframed = second().constant("c", 1f32).node("r", "_Retval", &["c"]).attr("index", 0);
    let session = Session::of_graph(unframed.graph()).unwrap();
    assert_refused(session.step().fetch("a").run(), Code::Internal, "not inside a function");
    assert_refused(session.step().target("r").run(), Code::Internal, "not inside a function");
}

#[test]
fn lists_and_arrays_convert_without_copying() {
    let context = context([]);
    let values = [1f32, 2.0].map(|value| context.tensor(Tensor::vector(&[value; 100])));
    let to_array = |count: i64, dtype| context.op("_ListToArray").attr("N", count).attr("T", dtype).input_list(&values);
    let to_list = |dtypes: &[DType]| context.op("_ArrayToList").attr("out_types", dtypes.to_vec()).input_list(&values);
    for outputs in [to_array(2, DType::F32).run().unwrap(), to_list(&[DType::F32; 2]).run().unwrap()] {
        assert_eq!(outputs.len(), 2);
        assert!(
            outputs.iter().zip(&values).all(|(new, old)| new.value().unwrap().shares_memory(&old.value().unwrap()))
        );
    }
    for wrong in
        [to_array(3, DType::F32), to_array(2, DType::I32), to_list(&[DType::F32]), to_list(&[DType::F32, DType::I32])]
    {
        assert_refused(wrong.run(), Code::Internal, "the list");
    }
}
