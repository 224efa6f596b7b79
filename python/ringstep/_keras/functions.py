"""`ringstep.function`, which takes the place of `tf.function`."""

import inspect
import weakref
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.record import could_possibly_record

from ringstep._keras.tracing import Shapes, Tracer
from ringstep._native import Replicas


class Function:
    """A Python function that TensorFlow traces and ringstep runs."""

    def __init__(self, traced: Any, replicas: Replicas, reduce_retracing: bool) -> None:
        update_wrapper(self, traced.python_function, updated=())
        self._traced, self._replicas, self._reduce_retracing = traced, replicas, reduce_retracing
        self._tracer = Tracer(lambda args, kwargs: traced(*args, **kwargs), reduce_retracing)
        self._bound: dict[int, Function] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Inside another trace it is part of that one, and only TensorFlow's own calls can be recorded on a tape.
        if not tf.executing_eagerly() or could_possibly_record() or tf.config.functions_run_eagerly():
            return self._traced(*args, **kwargs)
        shapes = None
        if self._traced.input_signature is not None:
            args, kwargs, shapes = self._fit_to_signature(args, kwargs)
        trace, arrays = self._tracer.find(self._replicas, (args, kwargs), shapes)
        return trace.nested([_as_tensor(result) for result in trace.call(arrays)])

    def __get__(self, instance: Any, owner: type | None = None) -> "Function":
        """As a method, it has traces of its own for each object."""
        if instance is None:
            return self
        if id(instance) not in self._bound:
            traced = self._traced.__get__(instance, owner)
            self._bound[id(instance)] = Function(traced, self._replicas, self._reduce_retracing)
            weakref.finalize(instance, self._bound.pop, id(instance))
        return _BoundFunction(self._bound[id(instance)], instance)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> Any:
        """TensorFlow's own concrete function, as for a signature of `tf.saved_model.save`."""
        return self._traced.get_concrete_function(*args, **kwargs)

    def _fit_to_signature(self, args: Any, kwargs: Any) -> tuple[Any, Any, Shapes | None]:
        signature = tuple(self._traced.input_signature)
        if kwargs or len(args) != len(signature):
            bound = inspect.Signature.bind(self._traced.function_type, *args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        given, rest = args[: len(signature)], args[len(signature) :]
        given = tf.__internal__.nest.map_structure_up_to(signature, _fit_to_spec, given, signature, check_types=False)
        specs = tf.nest.flatten(signature)
        is_all = len(tf.nest.flatten((given, rest, kwargs))) == len(specs)
        shapes = None
        if is_all and all(isinstance(spec, tf.TensorSpec) for spec in specs):
            shapes = tuple(None if spec.shape.rank is None else tuple(spec.shape) for spec in specs)
        return (*given, *rest), kwargs, shapes


class _BoundFunction(Function):
    """Keeps the object alive while its method is in use, which the traces must not do."""

    def __init__(self, function: Function, instance: Any) -> None:
        vars(self).update(vars(function), _instance=instance)


def _fit_to_spec(value: Any, spec: Any) -> Any:
    if not isinstance(spec, tf.TensorSpec):
        return value
    tensor = tf.convert_to_tensor(value, spec.dtype)
    if not spec.shape.is_compatible_with(tensor.shape):
        raise TypeError(f"an argument of shape {tensor.shape} does not fit the input signature's {spec}")
    return tensor


def _as_tensor(array: Any) -> Any:
    return tf.constant(array, tf.string if array.dtype == object else None)


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Any = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    *,
    replicas: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    precision: str = "float32",
) -> Any:
    """Takes the place of `tf.function`: TensorFlow traces `func`, and each call runs on ringstep's replicas.

    It takes and gives what `tf.function` would, and traces again when that would. TensorFlow sees what a call did to
    the variables, and the next call sees what TensorFlow did. `jit_compile` has no effect.

    Args:
        replicas: How many share the first axis of the arguments. By default this is chosen from the cores.
        threads: The most threads that compute; by default, one per usable core.
        device: `"cpu"` or `"gpu"`.
        precision: How a GPU multiplies and convolves: `"float32"`, `"tf32"` or `"bfloat16"`.
    """
    if func is None:
        options = {"input_signature": input_signature, "autograph": autograph, "reduce_retracing": reduce_retracing}
        return partial(function, **options, replicas=replicas, threads=threads, device=device, precision=precision)
    traced = tf.function(func, input_signature, autograph, reduce_retracing=reduce_retracing)
    return Function(traced, Replicas(replicas, threads, device, precision, False), reduce_retracing)
