//! Resource variables, as a thin layer over their ops.

use ringstep_tensor::{DType, PartialShape, Result};

use crate::host::ANONYMOUS;
use crate::{Context, Device, Op, TensorHandle};

/// A mutable tensor on a device; on a parallel device, one for each component. A clone is the same variable.
///
/// Every update is atomic, and works in place unless an earlier read still holds the buffer.
#[derive(Clone, Debug)]
pub struct ResourceVariable {
    context: Context,
    handle: TensorHandle,
    dtype: DType,
}

impl ResourceVariable {
    /// A new variable that holds `value`. It lives until its last handle is dropped.
    pub fn new(context: &Context, device: &Device, value: &TensorHandle) -> Result<Self> {
        let variable = Self::named(context, device, ANONYMOUS, value.dtype())?;
        variable.assign(value)?;
        Ok(variable)
    }

    /// The device's variable of this name, which need not have a value yet. It lives until it is destroyed.
    pub fn named(context: &Context, device: &Device, name: &str, dtype: DType) -> Result<Self> {
        let op =
            context.op("VarHandleOp").attr("shared_name", name).attr("dtype", dtype).attr("shape", PartialShape(None));
        Ok(Self { context: context.clone(), handle: op.on(device).run_one()?, dtype })
    }

    /// The resource handle, for ops and functions that take a variable.
    pub fn handle(&self) -> &TensorHandle {
        &self.handle
    }

    fn op<'a>(&'a self, name: &'a str) -> Op<'a> {
        self.context.op(name).input(&self.handle).on(self.handle.device())
    }

    /// The current value, which later updates do not change.
    pub fn read(&self) -> Result<TensorHandle> {
        self.op("ReadVariableOp").attr("dtype", self.dtype).run_one()
    }

    /// Replaces the value, which may have another shape.
    pub fn assign(&self, value: &TensorHandle) -> Result<()> {
        self.op("AssignVariableOp").input(value).run().map(drop)
    }

    /// Adds a tensor of the same shape.
    pub fn assign_add(&self, change: &TensorHandle) -> Result<()> {
        self.op("AssignAddVariableOp").input(change).run().map(drop)
    }

    /// Subtracts a tensor of the same shape.
    pub fn assign_sub(&self, change: &TensorHandle) -> Result<()> {
        self.op("AssignSubVariableOp").input(change).run().map(drop)
    }

    /// Removes a named variable's value from its device.
    pub fn destroy(&self) -> Result<()> {
        self.op("DestroyResourceOp").run().map(drop)
    }
}
