//! `PartitionedCall` and `RemoteCall`.

use ringstep::{Code, Context, DType, Executor, FunctionRef, GraphBuilder, PartialShape, ResourceVariable, Tensor};

use crate::{assert_refused, body, calling, context, run, run_on, squared};

/// Adds a node that reads the variable `number` of the device that it runs on.
fn read_number(body: GraphBuilder, name: &str, device: &str) -> GraphBuilder {
    let handle = format!("{name}_handle");
    let body = body.node(&handle, "VarHandleOp", &[]).on(device).attr("shared_name", "number");
    let body = body.attr("dtype", DType::F32).attr("shape", PartialShape(None));
    body.node(name, "ReadVariableOp", &[&format!("{handle}:resource:0")]).on(device).attr("dtype", DType::F32)
}

/// Gives CPU:0 the number 10, and CPU:1 the number 11.
fn number_devices(context: &Context) -> Vec<ResourceVariable> {
    let number = |(device, value): (_, f32)| {
        let variable = ResourceVariable::named(context, device, "number", DType::F32).unwrap();
        variable.assign(&context.tensor(value)).unwrap();
        variable
    };
    context.cpus().iter().zip([10.0, 11.0]).map(number).collect()
}

#[test]
fn a_partitioned_body_may_span_devices_and_needs_no_arguments_or_results() {
    let both = read_number(read_number(body(), "a", "/cpu:0"), "b", "/cpu:1");
    let both = both.function("Both() -> (a: float32, b: float32)", &["a:value:0", "b:value:0"]);
    let context = context([both, body().function("Nothing(x: float32)", &[])]);
    let _numbers = number_devices(&context);
    for op in ["PartitionedCall", "StatefulPartitionedCall"] {
        assert_eq!(run(calling(&context, op, "Both", 2), &[]).unwrap(), [10.0, 11.0]);
        assert_eq!(run(calling(&context, op, "Nothing", 0), &[1.0]).unwrap(), [0.0; 0]);
    }
}

#[test]
fn a_partitioned_call_checks_its_function_and_arguments() {
    let context = context([squared()]);
    let call = |function| calling(&context, "PartitionedCall", function, 1);
    assert_eq!(run(call("Squared"), &[3.0]).unwrap(), [9.0]);
    assert_refused(run(call("Squared"), &[3.0, 4.0]), Code::InvalidArgument, "");
    assert_refused(run_on(call("Squared"), [3.into()]), Code::InvalidArgument, "must be float32");
    assert_refused(run(call("Absent"), &[3.0]), Code::InvalidArgument, "Absent");
}

#[test]
fn a_remote_target_is_completed_from_the_callers_device() {
    let context =
        context([read_number(body(), "n", "").function("Number(x: float32) -> (y: float32)", &["n:value:0"])]);
    let _numbers = number_devices(&context);
    let call = |from: usize, target: &str| {
        let inputs = [context.tensor(Tensor::string(target)), context.tensor(0f32)];
        let op = calling(&context, "RemoteCall", "Number", 1).on(&context.cpus()[from]);
        op.input_list(&inputs).run_one()?.item::<f32>()
    };
    let full = "/job:localhost/replica:0/task:0/cpu:1";
    for target in ["/cpu:1", "/CPU:1", "CPU:1", "/device:CPU:1", "/task:0/job:localhost/cpu:1", full] {
        assert_eq!(call(0, target).unwrap(), 11.0, "{target}");
    }
    for target in ["", "/job:localhost", "/device:CPU", "/device:CPU:*"] {
        assert_eq!([0, 1].map(|from| call(from, target).unwrap()), [10.0, 11.0], "{target}");
    }
    for target in ["cpu:1", "/device:cpu:1", "/cpu:7"] {
        assert_refused(call(0, target), Code::Internal, "no device");
    }
    assert_refused(call(0, "garbage"), Code::InvalidArgument, "garbage");
}

#[test]
fn a_remote_call_checks_its_target_and_results_and_passes_errors_on() {
    let checked = body().node("c", "CheckNumerics", &["x"]).attr("message", "far away");
    let context = context([squared(), checked.function("Checked(x: float32) -> (y: float32)", &["c:output:0"])]);
    let (there, three) = (|| Tensor::string("/cpu:1"), || Tensor::from(3f32));
    let call = |function, results| calling(&context, "RemoteCall", function, results);
    assert_eq!(run_on(call("Squared", 1), [there(), three()]).unwrap(), [9.0]);

    let targets = Tensor::from_strings([2], vec!["/cpu:1".into(); 2]).unwrap();
    assert_refused(run_on(call("Squared", 1), [targets, three()]), Code::InvalidArgument, "scalar");
    assert_refused(run_on(call("Squared", 2), [there(), three()]), Code::InvalidArgument, "declared");
    let as_integer = call("Squared", 1).attr("Tout", vec![DType::I32]);
    assert_refused(run_on(as_integer, [there(), three()]), Code::InvalidArgument, "declared");
    assert_refused(run_on(call("Squared", 0), [there(), three()]), Code::InvalidArgument, "a result");
    assert_refused(run_on(call("Squared", 1), [there()]), Code::InvalidArgument, "an argument");
    assert_refused(run_on(call("Checked", 1), [there(), f32::NAN.into()]), Code::InvalidArgument, "far away");
}

#[test]
fn remote_calls_back_and_forth_block_no_executor() {
    let hop = |name: &str, target: &str, next: &str| {
        let body = body().constant("target", Tensor::string(target)).node("c", "RemoteCall", &["target:output:0", "x"]);
        let body = body.attr("f", FunctionRef::named(next)).attr("Tout", vec![DType::F32]);
        body.function(&format!("{name}(x: float32) -> (y: float32)"), &["c:output:0"])
    };
    let context = context([squared(), hop("A", "/cpu:1", "B"), hop("B", "/cpu:0", "C"), hop("C", "/cpu:1", "Squared")]);
    for executor in [None, Some(Executor::asynchronous())] {
        context.set_executor(executor);
        assert_eq!(run(context.op("A"), &[3.0]).unwrap(), [9.0]);
    }
}
