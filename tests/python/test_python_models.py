"""Calling models from Python: arrays of every kind, aliasing, errors and confinement."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import ringstep
from ringstep import errors

DTYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPES += ["bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    module = tf.Module()
    module.state = tf.Variable([0.0], shape=[None])

    def traced(function, **dtypes):
        specs = [tf.TensorSpec(None, dtype, name) for name, dtype in dtypes.items()]
        return tf.function(function, autograph=False).get_concrete_function(*specs)

    signatures = {f"same_{dtype}": traced(lambda x: {"y": x}, x=dtype) for dtype in [*DTYPES, "string"]} | {
        "store": traced(lambda x: {"y": module.state.assign(x)}, x="float32"),
        "recall": traced(lambda: {"y": module.state.read_value()}),
        "sum": traced(lambda x: {"y": tf.reduce_sum(x)}, x="float32"),
        "mix": traced(lambda a, b: {"y": tf.tanh(a) * tf.cast(b, "float32"), "z": b + 1}, a="float32", b="int64"),
        "read": traced(lambda x: {"y": tf.io.read_file(x)}, x="string"),
    }
    folder = tmp_path_factory.mktemp("signatures")
    tf.saved_model.save(module, str(folder), signatures)
    return folder


@pytest.fixture
def calls(folder):
    return ringstep.load(folder).signatures


def layouts(array):
    read_only = array.copy()
    read_only.flags.writeable = False
    misaligned = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    yield from (array, read_only, misaligned, array.T, np.broadcast_to(array, (2, *array.shape)))
    if array.ndim:
        yield from (array[::-1], array[..., ::2])
    if array.dtype != ml_dtypes.bfloat16:
        yield array.astype(array.dtype.newbyteorder())


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_of_any_layout_come_back_equal_and_apart(calls, dtype):
    random = np.random.default_rng(0)
    for _ in range(12):
        shape = random.choice([0, 1, 3, 40], random.integers(0, 4))
        for array in layouts(np.asarray(random.integers(0, 100, shape).astype(dtype))):
            result = calls[f"same_{dtype}"](x=array)["y"]
            assert (result.dtype, result.shape) == (np.dtype(dtype), array.shape)
            assert np.array_equal(result, array)
            assert result.flags.writeable
            assert not np.shares_memory(result, array)


def test_strings(calls):
    same = calls["same_string"]
    for array in (np.array(["é", "b"]), np.array(["é".encode(), b"b"]), np.array(["é", b"b"], object), ["é", "b"]):
        assert same(array)["y"].tolist() == ["é".encode(), b"b"]
    assert same(np.array([["a"], ["b"]], "T").T)["y"].tolist() == [[b"a", b"b"]]
    assert same([b"\0\xff\0"])["y"].tolist() == [b"\0\xff\0"]
    assert same("")["y"].shape == ()
    assert same([])["y"].shape == (0,)


def test_lists_and_foreign_tensors_agree_with_tensorflow(calls, folder):
    class OnlyDlpack:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    a, b = [[0.5, -1], [2, 0]], [3, 2**40]
    loaded = tf.saved_model.load(str(folder))
    expected = loaded.signatures["mix"](a=tf.constant(a), b=tf.constant(b, "int64"))
    for form in (lambda x: x, np.array, tf.constant, ringstep.tensor, lambda x: OnlyDlpack(np.array(x))):
        results = calls["mix"](a=form(a), b=form(b))
        assert results.keys() == expected.keys()
        np.testing.assert_allclose(results["y"], expected["y"], rtol=1e-6)
        np.testing.assert_array_equal(results["z"], expected["z"], strict=True)
    assert calls["same_float64"]([0.1])["y"].tolist() == [0.1]


def test_python_numbers_are_not_changed_on_their_way_to_an_input(calls):
    assert calls["same_int32"]([20_000_001.0])["y"].tolist() == [20_000_001]
    for value in (1e300, [1e300]):
        with pytest.raises(errors.InvalidArgumentError, match="float32 cannot hold"):
            calls["same_float32"](value)


def test_a_large_input_is_read_where_it_lies(script, folder):
    code = """
import resource, sys, numpy as np, ringstep
total, peak = ringstep.load(sys.argv[1]).signatures["sum"], lambda: resource.getrusage(0).ru_maxrss
array = np.ones(1 << 24, np.float32)
total(array[:4096])
before = peak()
assert total(array)["y"] == array.size
print((peak() - before) * 1024 / array.nbytes)
"""
    assert float(script(code, folder)) < 0.5


@pytest.mark.parametrize("size", [3, 100_000])
def test_a_variable_shares_memory_with_no_array(calls, size):
    array = np.ones(size, np.float32)
    stored = calls["store"](array)["y"]
    array[:], stored[:] = 2, 3
    calls["recall"]()["y"][:] = 4
    assert (calls["recall"]()["y"] == 1).all()


def test_inputs_are_let_go(calls):
    tracemalloc.start()
    for _ in range(20):
        calls["sum"](np.ones(100_000, np.float32))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 400_000


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([1.5], "1.5"),
        ([2**40], "does not fit"),
        (["1"], "does not fit"),
        ([[1], [2, 3]], "cannot make a tensor"),
        ([1, None], "object"),
        ([["a"], ["b", "c"]], "one length"),
        ([1, "a"], "object 1"),
        (np.array(["2020"], "datetime64[Y]"), "datetime64"),
    ],
)
def test_values_that_do_not_fit_are_refused(calls, value, cause):
    with pytest.raises(errors.InvalidArgumentError, match=cause):
        calls["same_int32"](value)


def test_wrong_calls_name_what_is_there(calls, tmp_path):
    for wrong in ({"a": 1.0}, {"a": 1.0, "c": 1}, {"a": 1.0, "b": 1, "c": 1}):
        with pytest.raises(TypeError, match=r"a: float32.*b: int64"):
            calls["mix"](**wrong)
    with pytest.raises(KeyError, match="recall"):
        calls["absent"]
    with pytest.raises(errors.NotFoundError, match="absent") as caught:
        ringstep.load(tmp_path / "absent")
    assert caught.value.code == tf.errors.NOT_FOUND


def test_error_classes_have_tensorflows_names_and_codes():
    ours = {each.code: each.__name__ for each in errors.Error.__subclasses__()}
    assert sorted(ours) == list(range(1, 17))
    for code, name in ours.items():
        assert getattr(tf.errors, name)(None, None, "").error_code == code


def test_a_model_stays_confined_while_eager_ops_are_not(folder, calls, tmp_path):
    path = str(tmp_path / "private")
    ringstep.ops.WriteFile(filename=path, contents="text")
    assert ringstep.ops.ReadFile(filename=path).numpy() == b"text"
    with pytest.raises(errors.PermissionDeniedError):
        calls["read"](path)
    assert ringstep.load(folder, allow_paths=tmp_path).signatures["read"](path)["y"] == b"text"


def test_a_frozen_graph(tmp_path):
    with tf.Graph().as_default() as graph:
        tf.negative(tf.square(tf.compat.v1.placeholder("float32", [None], "x"), "square"), "y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    model = ringstep.load(tmp_path / "graph.pb")
    assert [each.tolist() for each in model.run({"x": [2, 3]}).values()] == [[-4, -9]]
    assert model.run({"x": [2, 3]}, fetch="square:0")["square:0"].tolist() == [4, 9]
    assert model.subgraph({"square": [1.0]}, "y")([5.0])["y"].tolist() == [-5]


def test_eight_threads_call_one_model(digits):
    serve = ringstep.load(digits / "model").signatures["serving_default"]
    random = np.random.default_rng(1)
    batches = [random.random((rows, 64), np.float32) for rows in random.choice([1, 7, 300], 200)]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(serve, batches))
    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_equal(result, serve(batch))
