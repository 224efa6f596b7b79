"""Eager ops, variables, devices and gradients, beside TensorFlow's."""

import inspect
import operator

import numpy as np
import pytest
import tensorflow as tf

import ringstep
from ringstep import errors, ops

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


def assert_same(ours, theirs):
    if isinstance(theirs, tuple | list):
        assert getattr(ours, "_fields", list) == getattr(theirs, "_fields", list)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
        return
    assert (ours.dtype, ours.shape) == (theirs.dtype.name, tuple(theirs.shape))
    if theirs.dtype.is_floating:
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-5, atol=1e-6)
    else:
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


def test_every_op_has_the_keywords_of_tensorflows():
    names = [name for name in dir(ops) if hasattr(tf.raw_ops, name)]
    assert len(names) > 0.95 * len(dir(ops))
    theirs = {name: inspect.signature(getattr(tf.raw_ops, name)).parameters.keys() - {"name"} for name in names}
    assert [(name, word) for name in names for word in theirs[name] - set(getattr(ops, name).keywords)] == []


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("Mul", {"x": 2, "y": 3}),
        ("Mul", {"x": MATRIX.astype(float), "y": 0.1, "name": "scaled"}),
        ("AddV2", {"x": np.int8(3), "y": [1, 2]}),
        ("Identity", {"input": [2**40]}),
        ("MatMul", {"a": MATRIX, "b": MATRIX, "transpose_b": True}),
        ("Sum", {"input": MATRIX, "axis": [1], "keep_dims": None}),
        ("Reshape", {"tensor": [7.0], "shape": []}),
        ("Cast", {"x": MATRIX, "DstT": tf.int16}),
        ("Cast", {"x": MATRIX, "DstT": np.float64}),
        ("ConcatV2", {"values": [MATRIX, [[1, 2, 3]]], "axis": 0}),
        ("Split", {"axis": 1, "value": MATRIX, "num_split": 3}),
        ("Split", {"axis": 1, "value": MATRIX, "num_split": 1}),
        ("IdentityN", {"input": [MATRIX, "text", 3]}),
        ("DynamicStitch", {"indices": [[1], [0]], "data": [[5.0], [6.0]]}),
        ("TopKV2", {"input": MATRIX, "k": 2}),
        ("Select", {"condition": [True, False], "x": [1, 2], "y": [3, 4]}),
        ("Squeeze", {"input": [[[1]]], "axis": [0]}),
        ("EnsureShape", {"input": MATRIX, "shape": [None, 3]}),
        ("StringJoin", {"inputs": [["a", "é"], "b"], "separator": "-"}),
        ("LeakyRelu", {"features": MATRIX, "alpha": 1}),
    ],
)
def test_calls_give_what_tensorflows_do(name, keywords):
    assert_same(getattr(ops, name)(**keywords), getattr(tf.raw_ops, name)(**keywords))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_operators(dtype):
    x, y = np.array([[5, -3], [2, 7]], dtype), np.array([[2, 4], [3, 1]], dtype)
    arithmetic = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
    for name in [*arithmetic, "lt", "le", "gt", "ge", "eq", "ne"]:
        apply = getattr(operator, name)
        expected = apply(tf.constant(x), tf.constant(y))
        for pair in [(ringstep.tensor(x), y), (x, ringstep.tensor(y)), (ringstep.Variable(x), ringstep.Variable(y))]:
            assert_same(apply(*pair), expected)
    assert_same(abs(1 - -ringstep.tensor(x)), abs(1 - -tf.constant(x)))


def test_indexing_is_numpys():
    random, array = np.random.default_rng(0), np.arange(60).reshape(3, 4, 5)
    items = [0, -1, 2, None, slice(None), slice(1, None), slice(None, -1), slice(None, None, -2), slice(3, 0, -1)]
    for _ in range(100):
        key = [items[index] for index in random.integers(0, len(items), random.integers(0, 4))]
        if random.random() < 0.3:
            key.insert(random.integers(0, len(key) + 1), ...)
        np.testing.assert_array_equal(ringstep.tensor(array)[tuple(key)].numpy(), array[tuple(key)], strict=True)
    assert [int(each) for each in ringstep.tensor([4, 5])] == [4, 5]
    assert np.from_dlpack(ringstep.tensor([4, 5])).tolist() == [4, 5]


def test_tensors_and_variables_do_not_follow_their_arrays():
    array = np.ones(10_000, np.float32)
    variable = ringstep.Variable(0.0)
    variable.assign(array)
    held = [variable, ringstep.tensor(array), ops.Identity(input=array), ops.Reshape(tensor=array, shape=[100, -1])]
    array[:] = 2
    for each in held:
        each.numpy()[:] = 3
        assert (np.asarray(each) == 1).all()


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: ops.NoSuchOp, AttributeError, "no op NoSuchOp"),
        (lambda: ops.Mul(x=1), TypeError, "needs y"),
        (lambda: ops.Mul(x=1, y=1, z=1), TypeError, "has no z"),
        (lambda: ops.Cast(x=1, DstT="float7"), TypeError, "DstT"),
        (lambda: ops.Mul(x=ringstep.tensor(1), y=0.5), errors.InvalidArgumentError, "int32 but is float32"),
        (lambda: ops.MatMul(a=MATRIX, b=MATRIX), errors.InvalidArgumentError, "MatMul"),
        (lambda: ringstep.tensor(300, "uint8"), errors.InvalidArgumentError, "Cast"),
        (lambda: ringstep.gradient(lambda x: x * x)(3), errors.InvalidArgumentError, "floating-point"),
        (lambda: ringstep.Device("GPU:7"), errors.NotFoundError, "GPU:7"),
        (lambda: ringstep.ParallelDevice(["CPU:0"]).pack([1, 2]), errors.InvalidArgumentError, "1 components"),
        (lambda: ringstep.trace(lambda x: x if x > 0 else -x)(1), errors.FailedPreconditionError, "traced"),
        (lambda: ringstep.tensor(0) + ringstep.configure(threads=1), errors.FailedPreconditionError, "before"),
    ],
)
def test_wrong_calls(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def test_a_parallel_device_with_variables_and_a_collective():
    shared = ringstep.Variable(10.0)
    with ringstep.ParallelDevice(["CPU:0", "CPU:1", "CPU:2"]) as device:
        variable = ringstep.Variable(shared)
        variable.assign_add(device.pack([1, 2, 3.0][::-1]))
        keys = {"group_size": 3, "group_key": 1, "instance_key": 1, "ordering_token": []}
        total = ops.CollectiveReduceV2(input=variable, **keys, merge_op="Add", final_op="Id")
    assert [float(part) for part in device.unpack(variable * 2 - total)] == [-10, -12, -14]
    assert [part.device for part in device.unpack(total)] == device.components
    assert [int(part) for part in device.unpack(device.device_ids)] == [0, 1, 2]
    assert float(shared) == 10
    assert (shared + 1).device.endswith("CPU:0")


def test_gradients_of_random_functions_are_tensorflows():
    random = np.random.default_rng(2)
    unary, binary = ["Tanh", "Sin", "Square", "Softmax", "Sigmoid"], ["Mul", "Sub", "AddV2", "SquaredDifference"]
    for _ in range(8):
        steps = [(random.choice(unary), random.choice(binary), *random.integers(0, 3 + at, 2)) for at in range(4)]
        x, y, outer = random.uniform(-1, 1, (3, 9, 9))

        def function(x, y, ops=ops, steps=steps, outer=outer):
            values = [x, y, outer]
            for first, second, left, right in steps:
                term = getattr(ops, first)(**{"logits" if first == "Softmax" else "x": values[left]})
                values.append(getattr(ops, second)(x=term, y=values[right]))
            return values[-1] * x * y

        inputs = [tf.Variable(x), tf.Variable(y)]
        with tf.GradientTape() as second:
            with tf.GradientTape() as first:
                result = function(*inputs, ops=tf.raw_ops)
            slopes = first.gradient(result, inputs)
        assert_same(ringstep.trace(function)(x, y), result)
        assert_same(list(ringstep.gradient(function, (0, 1))(x, y)), slopes)
        assert_same(ringstep.gradient(ringstep.gradient(function), 1)(x, y), second.gradient(slopes[0], inputs[1]))


def test_a_trace_runs_once_for_each_dtype_and_keeps_its_effects_in_order():
    count, traced = ringstep.Variable(1), []

    @ringstep.trace
    def advance(x):
        traced.append(x.dtype)
        before = count.read()
        count.assign(before * 2)
        count.assign_add(1)
        return {"before": before, "after": count.read(), "x": x}

    results = [advance(x) for x in (1.0, [2.0, 3.0], "a")]
    assert [(int(each["before"]), int(each["after"])) for each in results] == [(1, 3), (3, 7), (7, 15)]
    assert traced == ["float32", "string"]


def test_a_gradient_sees_the_variables_and_outer_tensors_that_its_function_uses():
    scale = ringstep.Variable(2.0)
    slope = ringstep.trace(lambda a, x: ringstep.gradient(lambda x: scale * a * x * x)(x))
    assert float(slope(3.0, 5.0)) == 60
    scale.assign(1.0)
    assert float(slope(4.0, 5.0)) == 40


def test_traced_functions_as_attributes():
    small, double = ringstep.trace(lambda x: x < 100), ringstep.trace(lambda x: x * 2)
    (result,) = ops.While(input=[3], cond=small.concrete(0), body=double.concrete(0))
    assert int(result) == 192
