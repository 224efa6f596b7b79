//! Functions and control flow.
//!
//! Each op here is first tried as primitives: a call is traced through, a conditional becomes the branch that is
//! taken, a counted loop becomes a `Scan`, and a list becomes one buffer. Where that needs a value which only exists
//! at run time, the runtime runs the op instead.

mod arrays;
mod branches;
mod calls;
pub(crate) mod captures;
mod custom_gradients;
pub(crate) mod frames;
mod lists;
mod loops;
mod orchestration;

use ringstep_ir::Expr;
use ringstep_tensor::{DType, Result};

pub use self::branches::chosen_branch;
pub(crate) use self::lists::List;
use crate::registry::Registry;

pub(crate) fn declare(ops: &mut Registry) {
    arrays::declare(ops);
    branches::declare(ops);
    calls::declare(ops);
    custom_gradients::declare(ops);
    frames::declare(ops);
    lists::declare(ops);
    loops::declare(ops);
    orchestration::declare(ops);
}

/// TensorFlow's truth value: a scalar is true unless it is zero or empty, and any other tensor unless it is empty.
fn truth(value: Expr<'_>) -> Result<Expr<'_>> {
    Ok(match value.dtype() {
        _ if value.rank() > 0 => value.builder().constant(value.count() > 0),
        DType::Bool => value,
        _ => value.not_equal(value.builder().zeros(&value.ty())?),
    })
}

/// The truth value of a conditional's or a loop's condition.
pub fn is_true(value: &ringstep_tensor::Tensor) -> Result<bool> {
    match value.dtype() {
        _ if value.shape().rank() > 0 => Ok(value.count() > 0),
        DType::String => Ok(!value.strings()?[0].is_empty()),
        _ => Ok(value.item::<f64>()? != 0.0),
    }
}
