"""A model that asks for more memory than there is gets an error, not the kernel's signal or an endless run."""

import subprocess

import numpy as np
import pytest
import tensorflow as tf

from harness.graphs import frozen

v1 = tf.compat.v1
CAP = 1 << 30
SIDE = 1 << 19


def huge_constant(_):
    value = tf.make_tensor_proto([1.0])
    value.tensor_shape.dim[0].size = SIDE * SIDE
    attrs = {"dtype": v1.AttrValue(type=value.dtype), "value": v1.AttrValue(tensor=value)}
    return v1.get_default_graph().create_op("Const", [], [tf.float32], attrs=attrs).outputs[0]


# Each takes a number that is fed as 2**19, and asks for at least 2**40 bytes.
GREEDY = {
    "constant": huge_constant,
    "fill": lambda n: tf.fill([n, n], 1.0),
    "sum_of_fill": lambda n: tf.reduce_sum(tf.fill([n, n], tf.cast(n, tf.float32))),
    "range": lambda n: tf.reduce_max(tf.range(n * n)),
    "broadcast": lambda n: tf.reduce_max(tf.range(n)[:, None] - tf.range(n)),
    "product": lambda n: tf.reduce_sum(tf.ones([n, 2]) @ tf.ones([2, n])),
    "tile": lambda n: tf.tile([[1.0]], [n, n]),
    "strings": lambda n: tf.tile([["a"]], [n, n]),
    "pad": lambda n: tf.pad([[1.0]], [[0, n], [0, n]]),
    "one_hot": lambda n: tf.one_hot(tf.range(n), tf.cast(n, tf.int32)),
    "scatter": lambda n: tf.scatter_nd(tf.zeros([1, 2], tf.int64), [1.0], [n, n]),
    "sparse": lambda n: tf.sparse.to_dense(tf.SparseTensor([[0, 0]], [1.0], [n, n])),
    "ragged": lambda n: tf.ragged.constant([[1.0]]).to_tensor(shape=tf.stack([n, n])),
    "segments": lambda n: tf.math.unsorted_segment_sum([1.0], [0], n * n),
    "resize": lambda n: tf.image.resize(tf.ones([1, 2, 2, 1]), tf.cast([n, n], tf.int32)),
    "random": lambda n: tf.reduce_sum(tf.random.uniform([n, n])),
    "list": lambda n: tf.TensorArray(tf.float32, 2, element_shape=[SIDE, SIDE]).stack() + tf.cast(n, tf.float32),
}


# This one is within the limit on ragged tensors, but its positions are not within the cap.
BEYOND_THE_CAP = GREEDY | {"ragged_range": lambda n: tf.ragged.range(200 * n).values}


@pytest.mark.parametrize("name", BEYOND_THE_CAP)
def test_too_much_is_refused_at_once_under_a_cap(name, program, tmp_path):
    fetch = frozen(tmp_path / "graph.pb", lambda: BEYOND_THE_CAP[name](v1.placeholder(tf.int64, [], "n")))
    inputs = program.npz("n.npz", n=np.int64(SIDE))
    # With one second of processor time, anything but a refusal at once ends in a signal.
    command = [
        "prlimit",
        f"--as={CAP}",
        "--cpu=1",
        *program.command("run", "graph.pb", *fetch, input=inputs, threads=1),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1, result.stderr
    assert any(word in result.stderr for word in ("limit", "cannot allocate")), result.stderr
