"""Keeps TensorFlow's variables and our copies of them in step, by copying only when the other side looks.

A variable is either TensorFlow's or *taken*. While it is taken, ours is the current value, and each way in which
TensorFlow can reach the variable first gives it back:

- Python code asks the variable for its handle, which a stand-in class notices.
- A function that was traced earlier gets the handle as an input, which a wrapper around those calls notices.
- A `tf.data` pipeline runs outside Python, so a variable that any pipeline captured is given back after every call.
"""

import gc
import threading
import weakref
from collections.abc import Iterable, Iterator
from functools import cache, wraps
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper
from tensorflow.python.eager.context import Context

from ringstep._native import Held

LOCK = threading.RLock()
"""Held while a call runs, so that no variable is given back in the middle of it."""

# Both are keyed by the identity of a handle.
_mirrors: "weakref.WeakValueDictionary[int, Mirror]" = weakref.WeakValueDictionary()
_in_pipelines: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


class Mirror:
    """Our copy of one variable. It lives as long as the variable, or a trace that uses it."""

    def __init__(self, variable: Any) -> None:
        self.handle = variable.handle
        self.held = Held.variable(variable.name)
        self.is_taken = False
        self.is_in_pipeline = id(self.handle) in _in_pipelines
        self._variable = weakref.ref(variable)
        self._class: Any = type(variable)
        self._dtype = variable.dtype

    @staticmethod
    def of(variable: Any) -> "Mirror":
        with LOCK:
            _watch_tensorflow()
            if "_ringstep_mirror" not in vars(variable):
                mirror = vars(variable)["_ringstep_mirror"] = Mirror(variable)
                _mirrors[id(mirror.handle)] = mirror
            found: Mirror = vars(variable)["_ringstep_mirror"]
            return found

    def take(self) -> None:
        self.held.write(view_of(tf.raw_ops.ReadVariableOp(resource=self.handle, dtype=self._dtype)))
        self._set_class(_stand_in(self._class))
        self.is_taken = True

    def give_back(self) -> None:
        # In this order, an interruption between any two lines loses nothing.
        with LOCK:
            if self.is_taken:
                # The caller may be tracing or recording gradients.
                with tf.init_scope():
                    value = tf.convert_to_tensor(self.held.read(), self._dtype)
                    tf.raw_ops.AssignVariableOp(resource=self.handle, value=value)
                self.is_taken = False
            self._set_class(self._class)
            self.held.write(None)

    def _set_class(self, new: type) -> None:
        if (variable := self._variable()) is not None:
            variable.__class__ = new


def view_of(tensor: Any) -> Any:
    """An eager tensor as an array, without the copy that `numpy()` makes."""
    value = tensor._numpy()
    return np.array(value, object) if isinstance(value, bytes) else np.asarray(value)


def living(*classes: type) -> Iterator[Any]:
    """Every object of these classes. TensorFlow has no way back from a handle or a graph to its owner."""
    objects = gc.get_objects()
    wanted = {kind for kind in set(map(type, objects)) if any(base in classes for base in kind.__mro__)}
    return (each for each in objects if type(each) in wanted)


@cache
def _stand_in(original: type) -> type:
    def handle(variable: Any) -> Any:
        vars(variable)["_ringstep_mirror"].give_back()
        return vars(variable)["_handle"]

    # With the same name, the variable prints as it did.
    return type(original.__name__, (original,), {"__slots__": (), "_handle": property(handle)})


def _note_pipeline(handles: Iterable[Any]) -> None:
    for handle in handles:
        if handle.dtype == tf.resource:
            _in_pipelines[id(handle)] = handle
            if mirror := _mirrors.get(id(handle)):
                mirror.is_in_pipeline = True
                mirror.give_back()


@cache
def _watch_tensorflow() -> None:
    call_function, wrap_function = Context.call_function, StructuredFunctionWrapper.__init__

    @wraps(call_function)
    def call_with_current_values(context: Any, name: Any, tensor_inputs: Any, *rest: Any, **more: Any) -> Any:
        for tensor in tensor_inputs:
            if (mirror := _mirrors.get(id(tensor))) and mirror.is_taken:
                mirror.give_back()
        return call_function(context, name, tensor_inputs, *rest, **more)

    @wraps(wrap_function)
    def wrap_and_note(wrapper: Any, *arguments: Any, **more: Any) -> None:
        wrap_function(wrapper, *arguments, **more)
        _note_pipeline(wrapper.function.captured_inputs)

    Context.call_function, StructuredFunctionWrapper.__init__ = call_with_current_values, wrap_and_note
    for wrapper in living(StructuredFunctionWrapper):
        if hasattr(wrapper, "_function"):
            _note_pipeline(wrapper.function.captured_inputs)
