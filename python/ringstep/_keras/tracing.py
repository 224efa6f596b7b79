"""Has TensorFlow trace a Python function for the arguments at hand, and runs the trace here."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from ringstep._keras.captures import mirror_captures
from ringstep._keras.mirrors import LOCK, view_of
from ringstep._native import Held, Replicas

Result = TypeVar("Result")
Shapes = tuple[tuple[int | None, ...] | None, ...]
"""The shape of each flat tensor, with `None` for what a trace must leave open."""

# Shapes that a function has met are remembered up to this number, and after it looked up again.
_MOST_SHAPES = 4096
_EAGER = tf.__internal__.EagerTensor
_TENSORS = (_EAGER, np.ndarray, np.generic)


class Trace:
    """A concrete function of flat tensors, linked to our copies of what it captured."""

    def __init__(self, concrete: Any, replicas: Replicas) -> None:
        captures, self.mirrors = mirror_captures(concrete)
        library = [concrete.function_def, *concrete.graph.as_graph_def().library.function]
        name = concrete.function_def.signature.name
        self.native = replicas.link(name, [each.SerializeToString() for each in library], captures)
        self._results = concrete.structured_outputs
        self._is_absent = [each is None for each in tf.nest.flatten(self._results, expand_composites=True)]

    def call(self, arrays: Sequence[Any]) -> list[Any]:
        return self._run(self.native.call, arrays)

    def steps(self, columns: Sequence[Held], order: Any, start: int, stop: int, batch_size: int) -> list[Any]:
        """Calls it on each batch of some rows, with no Python in between, and gives the last results."""
        return self._run(self.native.steps, columns, order, start, stop, batch_size)

    def nested(self, results: Sequence[Any]) -> Any:
        """Flat results in the structure that the Python function returned."""
        present = iter(results)
        flat = [None if is_absent else next(present) for is_absent in self._is_absent]
        return tf.nest.pack_sequence_as(self._results, flat, expand_composites=True)

    def give_back(self) -> None:
        for mirror in self.mirrors:
            mirror.give_back()

    def adopt_values_of_rank_0(self, replicas: Replicas) -> None:
        """Each process of a launch has drawn its own first weights and seeds."""

        def broadcast() -> None:
            for mirror in self.mirrors:
                mirror.held.write(replicas.broadcast(mirror.held.read()))

        self._run(broadcast)

    def _run(self, run: Callable[..., Result], *arguments: Any) -> Result:
        with LOCK:
            try:
                for mirror in self.mirrors:
                    if not mirror.is_taken:
                        mirror.take()
                return run(*arguments)
            finally:
                for mirror in self.mirrors:
                    if mirror.is_in_pipeline:
                        mirror.give_back()


class Tracer:
    """A Python function with its traces: one for each layout of arguments, and for their shapes."""

    def __init__(self, function: Callable[..., Any], reduce_retracing: bool) -> None:
        self._function, self._reduce_retracing = function, reduce_retracing
        self._flat_functions: dict[Hashable, Any] = {}
        self._by_shapes: dict[Hashable, Trace] = {}
        self.traces: dict[tuple[str, Replicas], Trace] = {}

    def find(self, replicas: Replicas, arguments: Any, shapes: Shapes | None = None) -> tuple[Trace, list[Any]]:
        """The trace for `function(*arguments)`, and its inputs. A new trace is for these `shapes`, if any."""
        arrays: list[Any] = []
        layout = _layout(arguments, arrays)
        shapes = shapes or tuple([array.shape for array in arrays])
        key = (replicas, layout, shapes, *[array.dtype for array in arrays])
        trace = self._by_shapes.get(key)
        if trace is None:
            with LOCK:
                if len(self._by_shapes) >= _MOST_SHAPES:
                    self._by_shapes.clear()
                if layout not in self._flat_functions:
                    self._flat_functions[layout] = self._flat_function(arguments)
                concrete = self._flat_functions[layout].get_concrete_function(*map(_spec, arrays, shapes))
                if (concrete.name, replicas) not in self.traces:
                    self.traces[concrete.name, replicas] = Trace(concrete, replicas)
                trace = self._by_shapes[key] = self.traces[concrete.name, replicas]
        return trace, arrays

    def _flat_function(self, arguments: Any) -> Any:
        # The outline keeps no tensor of the first call alive.
        outline, function = tf.nest.map_structure(_outline, arguments), self._function

        def flat(*tensors: Any) -> Any:
            rest = iter(tensors)
            leaves = [leaf.fill(rest) if isinstance(leaf, _Gap) else leaf for leaf in tf.nest.flatten(outline)]
            return function(*tf.nest.pack_sequence_as(outline, leaves))

        flat.__name__ = getattr(function, "__name__", "function")
        return tf.function(flat, autograph=False, reduce_retracing=self._reduce_retracing)


def _spec(array: Any, shape: Any) -> Any:
    return tf.TensorSpec(shape, tf.string if array.dtype.kind in "OSUT" else array.dtype)


def _is_composite(value: Any) -> bool:
    return isinstance(value, tf.__internal__.CompositeTensor) and not isinstance(value, tf.Variable)


class _Gap:
    """Where a tensor was, or a ragged or sparse one."""

    def __init__(self, value: Any) -> None:
        self.spec = tf.type_spec_from_value(value) if _is_composite(value) else None

    def fill(self, tensors: Any) -> Any:
        parts = [next(tensors) for _ in tf.nest.flatten(self.spec, expand_composites=True)]
        return tf.nest.pack_sequence_as(self.spec, parts, expand_composites=True)


def _outline(value: Any) -> Any:
    return _Gap(value) if isinstance(value, _TENSORS) or _is_composite(value) else value


class _Identity:
    """Stands for an object that cannot be hashed, such as a variable."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _layout(value: Any, arrays: list[Any]) -> Hashable:
    """All that a trace depends on but the tensors, which it appends to `arrays` in the order of `tf.nest.flatten`."""
    kind: Any = type(value)
    if kind is tuple or kind is list:
        return (kind, *[_layout(item, arrays) for item in value])
    if kind is dict:
        return (kind, tuple(value), *[_layout(value[key], arrays) for key in sorted(value)])
    if kind is _EAGER or isinstance(value, _TENSORS):
        arrays.append(view_of(value) if kind is _EAGER else np.asarray(value))
        return _Gap
    if _is_composite(value):
        arrays.extend(map(view_of, tf.nest.flatten(value, expand_composites=True)))
        return (kind, tf.type_spec_from_value(value))
    if tf.nest.is_nested(value):
        leaves = [_layout(leaf, arrays) for leaf in tf.nest.flatten(value)]
        return (kind, repr(tf.nest.map_structure(lambda _: 0, value)), *leaves)
    if isinstance(value, float):
        # NaN is not equal to itself, and the two zeros are.
        return (kind, value.hex())
    is_variable = isinstance(value, tf.Variable) or getattr(value, "_should_act_as_resource_variable", False)
    return (kind, value) if isinstance(value, Hashable) and not is_variable else _Identity(value)
