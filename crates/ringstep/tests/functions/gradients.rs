//! `SymbolicGradient` of functions and of single ops.

use ringstep::{Code, DType, FunctionRef, Tensor};

use crate::{assert_refused, body, calling, context, run, run_on, squared};

const GRADIENT: &str = "SymbolicGradient";

#[test]
fn a_function_is_differentiated_unless_it_has_a_gradient_of_its_own() {
    assert_eq!(run(calling(&context([squared()]), GRADIENT, "Squared", 1), &[3.0, 2.0]).unwrap(), [12.0]);

    let own =
        body().node("s", "AddV2", &["x", "dy"]).function("Own(x: float32, dy: float32) -> (dx: float32)", &["s:z:0"]);
    let outer = body().node("s", "Squared", &["x"]).node("n", "Neg", &["s:y:0"]);
    let context = context([squared(), own, outer.function("Outer(x: float32) -> (y: float32)", &["n:y:0"])]);
    context.library().add_gradient("Squared", "Own").unwrap();
    assert_eq!(run(calling(&context, GRADIENT, "Squared", 1), &[3.0, 2.0]).unwrap(), [5.0]);
    assert_eq!(run(calling(&context, GRADIENT, "Outer", 1), &[3.0, 2.0]).unwrap(), [1.0]);
    assert_eq!(run(context.op("Outer"), &[3.0]).unwrap(), [-9.0]);
}

#[test]
fn inputs_that_receive_nothing_get_zeros_of_their_own_type() {
    let function =
        body().node("m", "Mul", &["x", "x"]).node("stopped", "StopGradient", &["u"]).node("f", "Floor", &["u"]);
    let function = function.node("sum", "AddV2", &["stopped:output:0", "f:y:0"]);
    let declaration = "F(x: float32, n: int32, u: float32) -> (y: float32, z: float32)";
    let context = context([function.function(declaration, &["m:z:0", "sum:z:0"])]);
    let pair = || Tensor::vector(&[1.5f32, 2.5]);
    let inputs = [3f32.into(), 7.into(), pair(), 2f32.into(), pair()].map(|input: Tensor| context.tensor(input));
    let op = calling(&context, GRADIENT, "F", 0).attr("Tout", vec![DType::F32, DType::I32, DType::F32]);
    let slopes = Vec::from_iter(op.input_list(&inputs).run().unwrap().iter().map(|slope| slope.value().unwrap()));
    assert_eq!(slopes, [12f32.into(), 0.into(), Tensor::vector(&[0f32; 2])]);
}

#[test]
fn single_ops_use_their_gradient_rules() {
    let context = context([squared()]);
    let of = |function, results| calling(&context, GRADIENT, function, results);
    assert_eq!(run(of("Mul", 2), &[3.0, 2.0, 2.0]).unwrap(), [4.0, 6.0]);
    assert_eq!(run(of("Erf", 1), &[0.0, 1.0]).unwrap(), [std::f32::consts::FRAC_2_SQRT_PI]);
    assert_refused(run(of("StopGradient", 1), &[3.0, 2.0]), Code::InvalidArgument, "no gradient");
    assert_refused(run(of("Absent", 1), &[3.0, 2.0]), Code::NotFound, "Absent");
    assert_refused(run(of("Squared", 2), &[3.0, 2.0]), Code::InvalidArgument, "gives 1");
    let unfitting = [3f32.into(), Tensor::vector(&[1f32, 2.0])];
    assert_refused(run_on(of("Squared", 1), unfitting), Code::InvalidArgument, "does not fit");
}

#[test]
fn a_gradient_can_be_differentiated() {
    let cubed = body().node("s", "Squared", &["x"]).node("m", "Mul", &["s:y:0", "x"]);
    let slope = body().constant("one", 1f32).node("g", GRADIENT, &["x", "one:output:0"]);
    let slope = slope.attr("f", FunctionRef::named("Cubed")).attr("Tout", vec![DType::F32]);
    let context = context([
        squared(),
        cubed.function("Cubed(x: float32) -> (y: float32)", &["m:z:0"]),
        slope.function("Slope(x: float32) -> (y: float32)", &["g:output:0"]),
    ]);
    assert_eq!(run(context.op("Slope"), &[3.0]).unwrap(), [27.0]);
    assert_eq!(run(calling(&context, GRADIENT, "Slope", 1), &[3.0, 2.0]).unwrap(), [36.0]);
}
