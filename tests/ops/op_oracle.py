"""Runs cases in TensorFlow and saves them as models. It gets a process of its own, in which oneDNN is off."""

import inspect
import os

import numpy as np
from op_cases import CASES
from op_cases.language import Assigned, Constant, Quantized, Variable, bfloat16

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

import op_graphs
import tensorflow as tf

# A graph that imports this one takes on its age, and may then hold the ops that have been retired since.
OLD_GRAPH = tf.compat.v1.GraphDef(versions={"producer": 6})
NO_KERNEL = ("Could not find device for node", "not in the list of allowed values", "is not supported")


def _array(value):
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else np.array(value, np.int32)


def _variables(case):
    return [tf.Variable(x.value, shape=tf.TensorShape(None)) for x in case.inputs if isinstance(x, Variable)]


def _apply(case, tensor, variables):
    """The op's outputs, or else its variables' new values. `tensor` makes each input."""
    handles = (variable.handle for variable in variables)

    def argument(value):
        if isinstance(value, tuple):
            return [argument(item) for item in value]
        if isinstance(value, Constant):
            return tf.constant(value.value)
        if isinstance(value, Assigned):
            return op_graphs.assigned(tensor(_array(value.value)), value.is_resource)
        if isinstance(value, Quantized):
            return tf.constant(value.value.view(tf.as_dtype(f"q{value.value.dtype}").as_numpy_dtype))
        return next(handles) if isinstance(value, Variable) else tensor(_array(value))

    op = getattr(tf.raw_ops, case.op)
    names = [name for name in inspect.signature(op).parameters if name not in case.attrs]
    arguments = dict(zip(names, map(argument, case.inputs), strict=False))
    if case.is_retired:
        tf.import_graph_def(OLD_GRAPH)
    result = op(**arguments, **case.attrs)
    if any(isinstance(x, Assigned) for x in case.inputs):
        return op_graphs.values_after(result, case, arguments.values())
    if result is None or isinstance(result, tf.Operation):
        with tf.control_dependencies([result]):
            return [tf.identity(value) for value in variables or [0]]
    outputs = tf.nest.flatten(result)[: case.outputs]
    if case.changes_variables:
        with tf.control_dependencies(outputs):
            outputs += [tf.identity(variable) for variable in variables]
    return case.then(tf, *outputs) if case.then else outputs


def _expected(case):
    """TensorFlow's outputs, or its error."""
    if case.equivalent:
        other, convert = case.equivalent
        outputs = _expected(other)
        return outputs if isinstance(outputs, str) else convert(outputs)
    try:
        if op_graphs.needs_graph(case):
            return [*map(np.asarray, op_graphs.run_in_session(case, lambda tensor: _apply(case, tensor, [])))]
        return [np.asarray(output.numpy()) for output in _apply(case, tf.constant, _variables(case))]
    except tf.errors.OpError as error:
        return error.message


def _save_graph(case, path):
    feeds = {}

    def placeholder(array):
        # NumPy's files cannot hold bfloat16.
        if array.dtype == bfloat16:
            return tf.cast(placeholder(array.astype(np.float32)), tf.bfloat16)
        name = f"input{len(feeds)}"
        feeds[name] = array
        return tf.raw_ops.Placeholder(dtype=tf.as_dtype(array.dtype), shape=None, name=name)

    with op_graphs.graph_for(case).as_default() as graph:
        names = [output.name for output in _apply(case, placeholder, [])]
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return feeds, names, [f"--fetch={name}" for name in names]


def _save_with_variables(case, path):
    arrays = [_array(x) for x in case.inputs if not isinstance(x, Variable)] or [np.zeros(1)]
    feeds = {f"input{at}": array for at, array in enumerate(arrays)}
    root = tf.train.Checkpoint(slots=_variables(case))

    @tf.function(input_signature=[tf.TensorSpec(None, x.dtype, name) for name, x in feeds.items()], autograph=False)
    def signature(*inputs):
        remaining = iter(inputs)
        return _apply(case, lambda _: next(remaining), root.slots)

    tf.saved_model.save(root, path, signature)
    return feeds, [f"output_{at}" for at in range(len(signature.get_concrete_function().outputs))], []


def _prepare(case, folder):
    expected = _expected(case)
    if case.optional and isinstance(expected, str) and any(text in expected for text in NO_KERNEL):
        return None
    folder.mkdir()
    is_stateful = any(isinstance(x, Variable) for x in case.inputs)
    model = "model" if is_stateful else "graph.pb"
    feeds, names, options = (_save_with_variables if is_stateful else _save_graph)(case, folder / model)
    np.savez(folder / "in.npz", **feeds)
    return {"folder": folder, "arguments": [model, *options], "names": names, "expected": expected}


def prepare(op, folder):
    """For each case that TensorFlow has a kernel for: how to run it, its outputs' names, and what to expect."""
    return [_prepare(case, folder / str(index)) for index, case in enumerate(CASES[op])]
