"""Ops that need more than one node to show anything: temporary variables, locks, loops, batching and printing."""

import time

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import function

from harness.gradients import INPUTS, check, freeze

raw = tf.raw_ops


def temporary(x, w):
    total = raw.Assign(ref=raw.TemporaryVariable(shape=[5, 3], dtype=tf.float32, var_name="total"), value=x)
    total = raw.AssignAdd(ref=raw.DebugGradientRefIdentity(input=total), value=x @ w)
    return [raw.DestroyTemporaryVariable(ref=total, var_name="total")]


def selected_reference(x, w):
    references = [raw.Assign(ref=raw.VariableV2(shape=[5, 3], dtype=tf.float32), value=value) for value in (x, x @ w)]
    return [raw.RefSelect(index=tf.size(w) - 8, inputs=references)]


def critical_sections(x, w):
    section = tf.CriticalSection(shared_name="section")
    first = section.execute(lambda: x @ w)
    return [first + section.execute(lambda: x * 2), section.execute(lambda: first @ w)]


def counted_loops(x, w):
    @function.Defun(tf.int32, tf.float32, tf.float32)
    def body(step, x, w):
        return tf.tanh(x @ w) + tf.cast(step, tf.float32), w

    bounds = [(1, 6, 2), (3, -2, -2), (4, 4, 1)]
    return [raw.For(start=a, limit=b, delta=c, input=[x, w], body=body)[0] for a, b, c in bounds]


def batched(x, w):
    return [tf.nondifferentiable_batch_function(1, 8, 100)(lambda rows: tf.tanh(rows @ w))(x)]


@pytest.mark.parametrize("build", [temporary, selected_reference, critical_sections, counted_loops, batched])
def test_results_are_tensorflows(program, build):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        expected = session.run(build(**{name: tf.constant(value) for name, value in INPUTS.items()}))
    check(program, build, expected)


def run(program, build, code=0):
    model, [name] = freeze(program.folder, build)
    output = program.folder / "outputs.npz"
    result = program.exits(code, "run", model, fetch=name, input=program.npz("in.npz", **INPUTS), output=output)
    return result, np.load(output)[name] if output.exists() else None


def test_timestamps_are_seconds_since_1970(program):
    before = time.time()
    _, stamp = run(program, lambda x, w: [tf.timestamp() + tf.cast(0 * x[0, 0] * w[0, 0], tf.float64)])
    assert before <= stamp <= time.time()


def test_printing_reaches_only_standard_error_and_cannot_steer_the_terminal(program):
    def build(x, w):
        streams = ["stdout", f"file://{program.folder}/printed"]
        prints = [raw.PrintV2(input="a\x1b[2Jb\r", output_stream=stream) for stream in streams]
        with tf.control_dependencies(prints):
            return [raw.Print(input=x @ w, data=[tf.range(5)], message="\x07seen: ")]

    result, _ = run(program, build)
    assert result.stderr.count("a\\u{1b}[2Jb\\r\n") == 2
    assert "\\u{7}seen: [0, 1, 2, ...]\n" in result.stderr
    assert "2J" not in result.stdout
    assert not (program.folder / "printed").exists()


def test_a_probe_cannot_write_a_file(program):
    urls = [f"file://{program.folder}/dump"]
    result, _ = run(program, lambda x, w: [raw.DebugIdentityV2(input=x @ w, debug_urls=urls)], code=1)
    assert "debug_urls" in result.stderr
    assert not (program.folder / "dump").exists()
