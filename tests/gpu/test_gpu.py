"""The CUDA back end without a GPU: NVIDIA's own NVRTC compiles the kernels, and `simulator/` runs them."""

import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import nvidia.cuda_nvrtc
import pytest
import tensorflow as tf

from bench.workloads import WORKLOADS
from harness.agreement import assert_same_losses, assert_same_outputs, assert_same_training
from harness.digits import MODEL, TRAIN, read_table
from harness.program import contents
from harness.subject import MODES, ONE_STEP, TWENTY_STEPS

LIBRARIES = ["libcuda.so", "libnvrtc.so", "libcublasLt.so", "libcudnn.so", "libnccl.so.2"]
NVRTC = Path(nvidia.cuda_nvrtc.__path__[0], "lib")
SOURCES = Path(__file__).parent / "simulator"
# The third step is the first that replays a graph which an earlier one has recorded.
FEW_STEPS = replace(TWENTY_STEPS["adam"], epochs=3, rows=range(4))


@pytest.fixture(scope="session")
def simulator(tmp_path_factory):
    library = tmp_path_factory.mktemp("simulator") / "simulator.so"
    flags = ["-std=c++17", "-O1", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", f'-DSOURCE_FOLDER="{SOURCES}"']
    subprocess.run(["g++", *flags, *SOURCES.glob("*.cc"), "-o", library], check=True)
    return library


class Machine:
    """The simulated machine that the test's processes see."""

    def __init__(self, folder):
        self.libraries, self.cache, self.log = folder, folder / "cache", folder / "log"

    def calls(self):
        """What was put on streams since the last time, as names and amounts."""
        lines = self.log.read_text().splitlines()
        self.log.write_text("")
        return [(name, int(amount)) for name, amount in map(str.split, lines)]

    def counts(self):
        return Counter(name for name, _ in self.calls())


@pytest.fixture
def machine(simulator, tmp_path_factory, monkeypatch):
    machine = Machine(tmp_path_factory.mktemp("machine"))
    for name in LIBRARIES:
        (machine.libraries / name).symlink_to(simulator)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(machine.libraries))
    monkeypatch.setenv("RINGSTEP_KERNEL_CACHE", str(machine.cache))
    monkeypatch.setenv("SIMULATED_GPU_LOG", str(machine.log))
    return machine


def example(ringstep, name, *arguments):
    result = subprocess.run([ringstep.parent / "examples" / name, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-5000:]
    return result.stdout


def pixels(digits):
    return {"pixels": read_table(digits / "test.csv")[0]}


@pytest.mark.parametrize("name", WORKLOADS)
def test_nvrtc_compiles_every_kernel_of_a_workload(program, workload, name, monkeypatch):
    subject, cache = workload(name), program.folder / "cache"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(NVRTC))
    monkeypatch.setenv("RINGSTEP_KERNEL_CACHE", str(cache))
    monkeypatch.setenv("RINGSTEP_GPU_PRECOMPILE", "sm_90")
    program.run(subject.exported, subject.inputs)
    for mode in MODES:
        before = len(contents(cache))
        subject.by_ringstep(program, replace(FEW_STEPS, epochs=1, rows=None), mode)
        assert len(contents(cache)) > before > 0
    digest_bytes = 32
    assert all(image[digest_bytes:].startswith(b"\x7fELF") for image in contents(cache).values())


def test_kernels_compile_and_give_what_the_plain_evaluator_gives(ringstep, machine, monkeypatch):
    monkeypatch.setenv("SIMULATED_GPU_NVRTC", str(NVRTC / "libnvrtc.so.12"))
    assert example(ringstep, "check_kernels", "2").endswith("0 graphs failed\n")
    assert {"kernel", "graph", "cublaslt", "cudnn"} <= machine.counts().keys()


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_trains_as_in_keras_and_wholly_on_the_gpu(program, machine, workload, name):
    subject = workload(name)
    assert_same_losses(subject.by_ringstep(program, FEW_STEPS, device="gpu"), subject.by_keras(FEW_STEPS))
    calls = [name for name, _ in machine.calls()]
    assert calls.count("graph") == 2
    assert not {"kernel", "cublaslt", "cudnn"} & set(calls[calls.index("graph") :])


@pytest.mark.parametrize(("cards", "uses_nccl"), [(1, False), (2, True)])
def test_a_launch_trains_as_one_device_does(program, machine, workload, monkeypatch, cards, uses_nccl):
    monkeypatch.setenv("SIMULATED_GPUS", str(cards))
    subject, recipe = workload("cnn"), replace(ONE_STEP, rows=range(5))
    assert_same_training(subject.by_ringstep(program.launched(2), recipe, device="gpu"), subject.by_keras(recipe))
    assert ("nccl" in machine.counts()) == uses_nccl


@pytest.mark.parametrize(
    ("arguments", "uses_nccl"), [("CPU:0 GPU:0", False), ("--cards 0,0 GPU:0 GPU:1", False), ("GPU:0 GPU:1", True)]
)
def test_variables_and_collectives_on_a_parallel_device(ringstep, machine, arguments, uses_nccl):
    assert "work" in example(ringstep, "check_devices", *arguments.split())
    assert ("nccl" in machine.counts()) == uses_nccl


def test_variables_stay_on_the_gpu_and_batches_come_ahead(program, machine, digits):
    options = TRAIN | {"epochs": 2, "overwrite": True}
    on_cpu, on_gpu = (program.json_lines("train", MODEL, device=device, **options) for device in ("cpu", "gpu"))
    np.testing.assert_allclose([epoch["loss"] for epoch in on_gpu], [epoch["loss"] for epoch in on_cpu], rtol=1e-4)
    calls = machine.calls()
    replays = [at for at, (name, _) in enumerate(calls) if name == "graph"]
    assert len(replays) > 80
    assert all(calls[at - 1][1] < 1000 and calls[at + 1][1] < 1000 for at in replays)
    assert Counter(name for name, _ in calls)["download"] < len(replays) + 20


def test_the_default_never_touches_a_gpu(program, machine, digits):
    program.succeeds("train", MODEL, **TRAIN)
    assert not machine.log.exists()


def test_only_an_option_lowers_the_precision(program, machine, workload):
    subject = workload("cnn")
    expected, inputs = subject.keras_outputs()[:2], {"x": subject.inputs["x"][:2]}
    full, tf32, bfloat16 = (
        np.abs(program.run(subject.exported, inputs, device="gpu", precision=precision)["output"] - expected).max()
        / np.abs(expected).max()
        for precision in (None, "tf32", "bfloat16")
    )
    assert full < 1e-5 < tf32 < 1e-3 < bfloat16 < 3e-2


def test_an_op_without_a_kernel_runs_on_the_cpu_and_the_profile_shows_it(program, machine):
    spec, x = tf.TensorSpec([3, 3], tf.float32, "x"), np.float32([[2, 1, 0], [1, 3, 1], [0, 1, 4]])
    invert = tf.function(lambda x: {"y": tf.linalg.inv(x * 2) + 1}).get_concrete_function(spec)
    tf.saved_model.save(tf.Module(), program.folder / "model", invert)
    outputs = program.run("model", {"x": x}, device="gpu", profile="trace.json")
    assert_same_outputs(outputs["y"], invert(x)["y"].numpy())
    events = json.loads((program.folder / "trace.json").read_text())["traceEvents"]
    on_cpu = [re.search(r"routine<(\w+)", event["args"]["what"])[1] for event in events if event["cat"] == "cpu"]
    assert on_cpu == ["lu", "solve"]
    assert sum(event["cat"] == "gpu" for event in events) > 2


def test_a_failed_step_is_reported_as_on_the_cpu(program, machine, workload):
    subject = workload("transformer")
    inputs = program.npz("ids.npz", x=np.int32([[1] * 63 + [8000]]))
    call = {"input": inputs, "output": "out.npz"}
    on_cpu, on_gpu = (program.exits(1, "run", subject.exported, device=kind, **call).stderr for kind in ("cpu", "gpu"))
    assert on_gpu == on_cpu
    assert "8000" in on_gpu


@pytest.mark.parametrize("reader", ["print", "table"])
def test_a_failed_copy_to_an_op_on_the_host_is_an_error(program, machine, monkeypatch, reader):
    module, x = tf.Module(), np.arange(20_000)
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(x[:3], x[:3]), -1)
    read = {"print": lambda y: tf.raw_ops.Print(input=y, data=[y]), "table": module.table.lookup}[reader]
    call = tf.function(lambda x: {"y": read(x * 2)[:3]}).get_concrete_function(tf.TensorSpec(x.shape, tf.int64, "x"))
    tf.saved_model.save(module, program.folder / "model", call)
    monkeypatch.setenv("SIMULATED_GPU_READS", "100000")
    options = {"input": program.npz("x.npz", x=x), "output": "y.npz", "device": "gpu"}
    program.refuses("run", "model", naming=["cannot copy from a GPU"], **options)


def test_kernels_are_compiled_once_and_a_damaged_cache_is_mended(program, machine, digits):
    expected = program.run(MODEL, pixels(digits), device="gpu")
    whole, stamps = contents(machine.cache), {path: path.stat().st_ino for path in machine.cache.iterdir()}
    damaged = min(stamps)
    damaged.write_bytes(damaged.read_bytes()[:-9])
    np.testing.assert_equal(program.run(MODEL, pixels(digits), device="gpu"), expected)
    assert contents(machine.cache) == whole
    assert [path for path, stamp in stamps.items() if path.stat().st_ino != stamp] == [damaged]


@pytest.mark.parametrize(
    ("lacking", "naming"),
    [
        ("libcuda.so", "no GPU.*libcuda"),
        ("libnvrtc.so", "NVRTC.*LD_LIBRARY_PATH"),
        ("libcublasLt.so", "cuBLASLt.*LD_LIBRARY_PATH"),
        ("libcudnn.so", "cuDNN.*LD_LIBRARY_PATH"),
        ("libnccl.so.2", "NCCL.*LD_LIBRARY_PATH"),
    ],
)
def test_a_missing_library_is_named(program, machine, workload, lacking, naming):
    if lacking in subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True).stdout:
        pytest.skip(f"this machine has a real {lacking}")
    (machine.libraries / lacking).unlink()
    model, options = workload("cnn").train_call(program, replace(ONE_STEP, rows=range(2)), "label", device="gpu")
    (program.launched(2) if "nccl" in lacking else program).refuses("train", model, naming=[naming], **options)


@pytest.mark.parametrize(
    ("variable", "value", "naming"),
    [("SIMULATED_GPUS", "0", "no GPU"), ("SIMULATED_GPU_BYTES", "100000", r"out of memory: \d+ bytes are needed")],
)
def test_no_card_and_a_full_one_are_clear_errors(program, machine, digits, monkeypatch, variable, value, naming):
    monkeypatch.setenv(variable, value)
    program.refuses("train", MODEL, device="gpu", naming=[naming], **TRAIN)


OPS = """
import numpy as np, ringstep
from ringstep import errors, ops

x = np.load("x.npy")
models = (ringstep.load("digits/model", device=kind) for kind in ("cpu", "gpu"))
(on_cpu,), (on_gpu,) = (model.run({"pixels": x}).values() for model in models)
np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-4, atol=1e-5)

ringstep.configure(gpu_devices=[1, 1])
with ringstep.Device("/device:GPU:1"):
    y = ops.Relu(features=ops.Neg(x=-x))
assert y.device.endswith("GPU:1")
np.testing.assert_array_equal(y.numpy(), x)
for name in ("GPU:2", "TPU:0", "SYCL:0"):
    with np.testing.assert_raises_regex(errors.NotFoundError, name):
        ringstep.Device(name)
"""

KERAS = """
import keras, numpy as np, ringstep

def losses(fit, **options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([40]), keras.layers.Dense(20, "relu"), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    x = np.random.default_rng(0).normal(size=(30, 40)).astype(np.float32)
    history = fit(model, x, x[:, 0], batch_size=8, epochs=3, shuffle=False, verbose=0, **options)
    return [*history.history["loss"], model.evaluate(x, x[:, 0], verbose=0)]

np.testing.assert_allclose(losses(ringstep.fit, device="gpu"), losses(keras.Model.fit), rtol=1e-4)
"""


@pytest.mark.parametrize("script", [OPS, KERAS], ids=["ops", "keras"])
def test_python_reaches_the_gpu(program, machine, digits, script):
    np.save(program.folder / "x.npy", *pixels(digits).values())
    # In a process of its own, as the loader reads LD_LIBRARY_PATH only at the start.
    subprocess.run([sys.executable, "-c", script], cwd=program.folder, check=True)
    assert {"kernel", "cublaslt"} <= machine.counts().keys()
