//! Matrix products.

use ringstep_ir::Expr;
use ringstep_tensor::Result;

use super::common::{expect_rank, formulas};
use crate::Lowering;
use crate::registry::Registry;

pub(super) fn declare(ops: &mut Registry) {
    ops.op(
        "MatMul(a: T, b: T) -> (product: T) {transpose_a: bool = false, transpose_b: bool = false, T: type, \
         grad_a: bool = false, grad_b: bool = false}",
        single,
    );
    formulas!(ops, "(x: T, y: T) -> (output: T) {T: type, adj_x: bool = false, adj_y: bool = false, \
         grad_x: bool = false, grad_y: bool = false}", |cx, [x, y]| {
        BatchMatMul | BatchMatMulV2 => batched(cx, x, y)?,
    });
    formulas!(ops, "(x: Ta, y: Tb) -> (output: Tout) {Ta: type, Tb: type, Tout: type, adj_x: bool = false, \
         adj_y: bool = false, grad_x: bool = false, grad_y: bool = false}", |cx, [x, y]| {
        BatchMatMulV3 => batched(cx, x.cast(cx.attr("Tout")?), y.cast(cx.attr("Tout")?))?,
    });
}

fn single(cx: &mut Lowering) -> Result<()> {
    let [a, b] = cx.inputs()?;
    expect_rank(a, 2, "a")?;
    expect_rank(b, 2, "b")?;
    cx.output(transposed_if(a, cx.attr("transpose_a")?)?.dot(transposed_if(b, cx.attr("transpose_b")?)?)?)
}

fn transposed_if(x: Expr<'_>, transpose: bool) -> Result<Expr<'_>> {
    if transpose { x.matrix_transpose() } else { Ok(x) }
}

fn batched<'b>(cx: &Lowering, x: Expr<'b>, y: Expr<'b>) -> Result<Expr<'b>> {
    let adjoint_if = |x: Expr<'b>, name| if cx.attr(name)? { x.adjoint() } else { Ok(x) };
    adjoint_if(x, "adj_x")?.dot(adjoint_if(y, "adj_y")?)
}
