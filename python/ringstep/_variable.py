"""Variables, as a thin layer over their ops."""

from typing import Any

from ringstep import ops
from ringstep._native import Device, Tensor, tensor
from ringstep._operators import Operators

# TensorFlow's name for a variable that nothing else can find, and that goes with its last handle.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


class Variable(Operators):
    """A tensor that can change, on the current device; on a parallel device, one for each component.

    An op that takes a resource is given its `handle`, and any other its value. Every update is atomic.
    """

    def __init__(self, value: Any, dtype: Any = None) -> None:
        value = ops.Identity(tensor(value, dtype))
        self.dtype: Any = value.dtype
        self.device: str = value.device
        with Device(self.device):
            self.handle: Tensor = ops.VarHandleOp(dtype=self.dtype, shape=None, shared_name=_ANONYMOUS)
        self.assign(value)

    def __repr__(self) -> str:
        return f"<ringstep.Variable {self.dtype} on {self.device}>"

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The shape of the current value."""
        return self.read().shape

    def read(self) -> Tensor:
        """The current value, which later updates do not change."""
        value: Tensor = ops.ReadVariableOp(self.handle, dtype=self.dtype)
        return value

    def numpy(self) -> Any:
        """A copy of the current value."""
        return self.read().numpy()

    def assign(self, value: Any) -> None:
        """Replaces the value, which may have another shape."""
        ops.AssignVariableOp(self.handle, value, dtype=self.dtype)

    def assign_add(self, change: Any) -> None:
        """Adds a value of the same shape."""
        ops.AssignAddVariableOp(self.handle, change, dtype=self.dtype)

    def assign_sub(self, change: Any) -> None:
        """Subtracts a value of the same shape."""
        ops.AssignSubVariableOp(self.handle, change, dtype=self.dtype)
