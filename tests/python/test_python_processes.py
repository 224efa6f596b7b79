"""The package as part of a process: imports, signals, forks, memory, its command, and jobs."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import ringstep
from harness.digits import MODEL, TRAIN
from harness.program import Program, flags

COMMAND = [sys.executable, "-m", "ringstep"]
WITHOUT_TENSORFLOW = "import sys\nsys.modules['tensorflow'] = None\n"

# The signal comes from a thread that needs the GIL, so it comes only if the call has released that.
INTERRUPTED = """
import os, signal, sys, threading, time, numpy as np, ringstep
from ringstep import ops

def interrupted(call, presses=1, error=KeyboardInterrupt):
    def press():
        for _ in range(presses):
            time.sleep(0.5)
            os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press).start()
    try:
        call()
    except error:
        return
    sys.exit("it was not interrupted")
"""


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    """A model whose loop ends only for a negative input."""
    folder, module = tmp_path_factory.mktemp("loop"), tf.Module()
    module.weight = tf.Variable(1.0)

    @tf.function(input_signature=[tf.TensorSpec([None], "float32", "x")], autograph=False)
    def spin(x):
        return {"loss": tf.while_loop(lambda y: y >= 0, lambda y: [y * module.weight], [tf.reduce_sum(x)])[0]}

    tf.saved_model.save(module, str(folder), spin)
    return folder


def test_ctrl_c_stops_endless_work(script, loop):
    code = """
model = ringstep.load(sys.argv[1])
spin = model.signatures["serving_default"]
interrupted(lambda: spin([1.0]))
signal.signal(signal.SIGINT, signal.default_int_handler)
interrupted(lambda: model.run([1.0, 2.0], batch_size=1))
interrupted(lambda: model.fit([1.0], step="serving_default"))
interrupted(lambda: ops.InfeedDequeue(dtype="float32", shape=[]))
interrupted(lambda: ringstep.connect({"worker": ["127.0.0.1:%d" % silent.getsockname()[1]]}, timeout=100))
presses = []
signal.signal(signal.SIGINT, lambda *_: presses.append(1))
interrupted(lambda: spin([1.0]), presses=2, error=ringstep.errors.CancelledError)
assert presses and spin([-1.0])["loss"] == -1
"""
    silent = "import socket\nsilent = socket.create_server(('127.0.0.1', 0))\n"
    script(INTERRUPTED + silent + code, loop, env=os.environ | {"RINGSTEP_SECRET": "s" * 32})


def test_ctrl_c_stops_keras_and_leaves_a_model_that_can_go_on(script):
    code = """
import gc, keras, tensorflow as tf
x = np.ones((50_000, 3), np.float32)
model = keras.Sequential([keras.Input([3]), keras.layers.Dense(3)])
model.compile("adam", "mse")
ringstep.fit(model, x[:1], x[:1], verbose=0)
halve = ringstep.function(lambda x, least: tf.while_loop(lambda x: x >= least, lambda x: [x / 2], [x])[0])
assert float(halve(tf.constant(8.0), tf.constant(1.0))) == 0.5
# Python drops an exception that is raised inside a finalizer, and TensorFlow's garbage has many of those.
gc.disable()

interrupted(lambda: halve(tf.constant(8.0), tf.constant(0.0)))
assert float(halve(tf.constant(8.0), tf.constant(4.0))) == 2

def press(epoch, logs):
    if epoch == 1:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()

presser = keras.callbacks.LambdaCallback(on_epoch_begin=press)
interrupted(lambda: ringstep.fit(model, x, x, 1, 10**6, verbose=0, callbacks=[presser]), presses=0)
steps = int(model.optimizer.iterations)
model.fit(x[:50], x[:50], 25, verbose=0)
assert steps > len(x) and model.optimizer.iterations == steps + 2
"""
    script(INTERRUPTED + code)


def test_ctrl_c_ends_training_at_a_checkpoint(script):
    code = """
def fit(**callbacks):
    options = {"label": "digit", "loss": "sparse_categorical_crossentropy", "epochs": 10**6, "output": "trained"}
    return ringstep.load("examples/digits/model").fit("examples/digits/test.csv", **options, **callbacks)

interrupted(fit)
assert os.listdir("trained.partial") and not os.path.exists("trained")
steps = []
fit(on_step=lambda report: steps.append(report) is None)
assert (steps[0]["epoch"], steps[0]["step"]) > (1, 1)
"""
    script(INTERRUPTED + code)


def test_a_child_of_fork_uses_what_its_parent_made(script, loop):
    code = """
spin = ringstep.load(sys.argv[1]).signatures["serving_default"]
serve, unused = (ringstep.load("examples/digits/model", replicas=2, threads=2).signatures for _ in range(2))
x, device = np.ones((512, 64), np.float32), ringstep.ParallelDevice(["CPU:0", "CPU:1"])

def work():
    return serve["serving_default"](x), [part.numpy() for part in device.unpack(device.pack([x, x]) * 2)]

expected = work()
unused["serving_default"](x)
if (child := os.fork()) == 0:
    np.testing.assert_equal(work(), expected)
    del unused
    interrupted(lambda: spin([1.0]))
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
np.testing.assert_equal(work(), expected)
"""
    script(INTERRUPTED + code, loop)


def test_a_thousand_loads_leave_memory_threads_and_files_flat(script):
    code = """
import os, numpy as np, ringstep

def use(times):
    for _ in range(times):
        ringstep.load("examples/digits/model", replicas=2, threads=2).run(np.ones((16, 64), np.float32))
    resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    print([resident, len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))])

use(100)
use(1000)
"""
    before, after = map(json.loads, script(code).splitlines())
    assert after[0] - before[0] < 1 << 20
    assert after[1:] == before[1:]


def test_nothing_needs_tensorflow_but_keras_files(script):
    code = """
import ringstep, ringstep.__main__
from ringstep import *
assert "numpy" not in sys.modules
load("examples/digits/model").fit("examples/digits/test.csv", label="digit", loss="sparse_categorical_crossentropy")
open("model.keras", "w").close()
for call in (lambda: load("model.keras"), lambda: ringstep.fit):
    try:
        call()
    except ImportError as error:
        print(error)
sys.argv[1:], sys.stderr = ["inspect", "model.keras"], sys.stdout
assert ringstep.__main__.main() == 1
"""
    lines = script(WITHOUT_TENSORFLOW + code).splitlines()
    assert [("pip install tensorflow" in line) for line in lines] == [True] * 3


def test_the_packages_command_is_the_programs(program, digits):
    ours = Program(sys.executable, program.folder, ("-m", "ringstep"))
    assert ours.succeeds("--help").stdout == program.succeeds("--help").stdout
    assert ours.exits(2, "train").stderr == program.exits(2, "train").stderr
    ours.refuses("inspect", "absent", naming=["absent"])
    (program.folder / "data.h5").write_bytes(b"\x89HDF")
    ours.refuses("run", MODEL, input="data.h5", naming=["an HDF5 file", "Parquet"])
    launched = ours.succeeds("launch", "-n", 2, "--", "train", MODEL, *flags(TRAIN), "--json")
    (expected,) = program.launched(2).json_lines("train", MODEL, **TRAIN, overwrite=True)
    assert json.loads(launched.stdout)["loss"] == expected["loss"]


def test_keras_files_are_converted_for_load_and_for_the_command(tmp_path):
    import keras

    model, x = keras.Sequential([keras.Input([3]), keras.layers.Dense(2)]), np.ones((4, 3), np.float32)
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "scratch").mkdir()
    command = [*COMMAND, "run", "model.keras", "--input", "x.npy", "--output", "y.npz"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path / "scratch")}, check=True)
    assert not list(tmp_path.glob("scratch/ringstep*"))
    for outputs in (ringstep.load(tmp_path / "model.keras").run(x), np.load(tmp_path / "y.npz")):
        np.testing.assert_allclose(*outputs.values(), model(x), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("processes", [1, 3])
def test_collectives_agree_with_numpy(script, processes):
    code = """
import numpy as np, ringstep
from numpy.testing import assert_array_equal

group, random = ringstep.distributed.init(), np.random.default_rng(0)
rank, size = group.rank, group.size
for dtype in ["float32", "float64", "int32", "int64"]:
    for width in [0, 1, 7, 20_000]:
        every = random.integers(-4, 5, (size, 2 * size, width)).astype(dtype) * size
        for op, fold in [("sum", np.sum), ("mean", np.mean), ("product", np.prod), ("min", np.min), ("max", np.max)]:
            for order in "CF":
                own = every[rank].copy(order)
                group.all_reduce(own, op)
                assert_array_equal(own, fold(every, 0))
        own = every[rank].copy()
        assert_array_equal(group.all_gather(own.T), every.swapaxes(1, 2), strict=True)
        assert_array_equal(group.reduce_scatter(own), np.split(every.sum(0), size)[rank])
        assert_array_equal(group.all_to_all(own), np.concatenate(np.split(every, size, 1)[rank]))
        group.broadcast(own, root=size - 1)
        assert_array_equal(own, every[-1])
group.barrier()

wrong = [[1.0], np.broadcast_to(np.float32(1), 4), np.ones(rank + 1, "float32" if size > 1 else "U1")]
for array in wrong:
    try:
        group.all_reduce(array)
    except ringstep.errors.InvalidArgumentError:
        continue
    raise AssertionError(array)
if rank == 0:
    print(size)
"""
    launcher = ["-m", "ringstep.distributed", "-n", str(processes)] if processes > 1 else []
    assert int(script(code, python=[sys.executable, *launcher])) == processes
