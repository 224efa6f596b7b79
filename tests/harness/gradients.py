"""Runs a function of two matrices as a frozen graph, and takes its gradients in ringstep and in TensorFlow."""

import numpy as np
import tensorflow as tf

from .agreement import assert_same_outputs

v1 = tf.compat.v1
_RANDOM = np.random.default_rng(0)
# Five examples of three features, and a square matrix.
INPUTS = {"x": _RANDOM.normal(size=(5, 3)).astype("f"), "w": _RANDOM.normal(size=(3, 3)).astype("f")}


def freeze(folder, build, functional=True):
    """Writes the graph of `build(x, w)`, and gives its path and the names of its results."""
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            placeholders = {name: v1.placeholder(tf.float32, value.shape, name) for name, value in INPUTS.items()}
            names = [tf.identity(result).name for result in build(**placeholders)]
    finally:
        v1.enable_control_flow_v2()
    (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return folder / "graph.pb", names


def check(program, build, expected, functional=True, inputs=INPUTS):
    model, names = freeze(program.folder, build, functional)
    for replicas in (1, 3):
        outputs = program.run(model, inputs, fetch=names, replicas=replicas)
        for name, value in zip(names, expected, strict=True):
            assert_same_outputs(outputs[name], np.asarray(value))


def seed(like):
    """The gradient that arrives at a result: different for each element."""
    return tf.reshape(tf.cos(tf.range(tf.size(like), dtype=tf.float32)), tf.shape(like))


def by_tape(function):
    def with_gradients(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = function(x, w)
        return [y, *map(tf.convert_to_tensor, tape.gradient(y, [x, w], seed(y), "zero"))]

    return with_gradients


def symbolic(function, x, w, arriving):
    concrete = tf.function(function, autograph=False).get_concrete_function(x, w)
    concrete.add_to_graph()
    return tf.raw_ops.SymbolicGradient(input=[x, w, arriving], Tout=[tf.float32] * 2, f=concrete)


def eagerly(function):
    return function(**{name: tf.constant(value) for name, value in INPUTS.items()})
