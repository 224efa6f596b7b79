"""Python functions of ops as compiled functions, and their gradients."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ringstep import _native, ops
from ringstep._native import Op, Tensor, tensor
from ringstep.errors import InvalidArgumentError


class Concrete:
    """One trace. As the attribute of an op such as `While`, it takes `captured` after its own arguments."""

    def __init__(self, function: Callable[..., Any], examples: Sequence[Tensor]) -> None:
        def flat(*arguments: Tensor) -> Sequence[Any]:
            results = function(*arguments)
            if isinstance(results, dict):
                keys = list(results)
                self._rebuild: Callable[[Any], Any] = lambda values: dict(zip(keys, values, strict=True))
                return list(results.values())
            if isinstance(results, tuple | list):
                self._rebuild = list if isinstance(results, list) else tuple
                return results
            self._rebuild = lambda values: next(iter(values), None)
            return [] if results is None else [results]

        self.name, self.captured, self.output_dtypes = _native.record(flat, examples)
        self._op = Op(self.name)

    def __call__(self, *arguments: Any) -> Any:
        results = self._op(*arguments, *self.captured)
        return self._rebuild([results] if len(self.output_dtypes) == 1 else results or ())


class Traced:
    """A function from `trace`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._traces: dict[tuple[Any, ...], Concrete] = {}

    def concrete(self, *examples: Any) -> Concrete:
        """The trace for arguments with the dtypes of these."""
        tensors = [tensor(example) for example in examples]
        key = tuple([each.dtype for each in tensors])
        if key in self._traces:
            return self._traces[key]
        concrete = Concrete(self._function, tensors)
        # What it took from a function that is being traced around it ends with that trace.
        if not any(captured._is_traced for captured in concrete.captured):
            self._traces[key] = concrete
        return concrete

    def __call__(self, *arguments: Any) -> Any:
        tensors = [tensor(argument) for argument in arguments]
        return self.concrete(*tensors)(*tensors)


def trace(function: Callable[..., Any]) -> Traced:
    """Compiles a function of `ringstep.ops`, so that its ops are fused and its batch is shared among the cores.

    It takes tensors and returns a tensor, or a tuple, list or dict of them. Python runs it once for each set of
    dtypes, on stand-ins without shapes or values. Variables that it uses are read and written at every call.
    """
    return Traced(function)


def gradient(function: Callable[..., Any], arguments: int | Sequence[int] = 0) -> Traced:
    """The gradient of the sum of the function's result, for the argument at one position or for those at several.

    The function is traced, and the result can be differentiated again.
    """
    total = Traced(lambda *inputs: ops.Sum(ops.Reshape(function(*inputs), [-1]), 0))

    positions = [arguments] if isinstance(arguments, int) else list(arguments)

    def slopes(*inputs: Tensor) -> Any:
        forward = total.concrete(*inputs)
        for dtype in [*(inputs[index].dtype for index in positions), *forward.output_dtypes]:
            if "float" not in str(dtype):
                raise InvalidArgumentError(f"a gradient needs floating-point arguments and results, and not {dtype}")
        taken = [*inputs, *forward.captured]
        one = tensor(1, forward.output_dtypes[0])
        found = ops.SymbolicGradient(input=[*taken, one], Tout=[each.dtype for each in taken], f=forward)[: len(inputs)]
        return found[arguments] if isinstance(arguments, int) else tuple(found[index] for index in positions)

    return Traced(slopes)
