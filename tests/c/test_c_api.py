"""The C programs beside this file, linked to our library, and to TensorFlow's where that has the same functions."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from harness.network import require_programs, running

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
WHEEL = Path(tf.__file__).parent
SHARED = ["saved_model", "training", "graphs", "eager", "custom_device"]
CPU = "/job:localhost/replica:0/task:0/device:CPU:"
VALGRIND = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=definite,indirect"]


def run(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=500, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def package(ringstep):
    """What `cargo xtask library` wrote."""
    return ringstep.parent / "c"


@pytest.fixture(scope="module")
def flags(package):
    require_programs("pkg-config")
    environment = os.environ | {"PKG_CONFIG_PATH": str(package / "lib/pkgconfig")}
    return [
        *run("pkg-config", "--cflags", "--libs", "tensorflow", env=environment).split(),
        f"-Wl,-rpath,{package}/lib",
    ]


@pytest.fixture(scope="module")
def programs(tmp_path_factory, flags):
    """By whose headers they were compiled against, and whose library they were linked to."""
    folder, headers = tmp_path_factory.mktemp("c"), f"-I{WHEEL}/include"
    run("cc", "-c", headers, *(HERE / f"{name}.c" for name in ["support", *SHARED[:-1]]), cwd=folder)
    run("c++", "-std=c++17", "-c", headers, HERE / "custom_device.c", cwd=folder)
    libraries = [f"-L{WHEEL}", f"-Wl,-rpath,{WHEEL}", "-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2"]
    run("c++", *folder.glob("*.o"), *libraries, "-o", folder / "theirs")
    run("cc", *folder.glob("*.o"), *flags, "-o", folder / "swapped")
    run("cc", "-g", "-Wall", "-Werror", "-DRINGSTEP", *HERE.glob("*.c"), *flags, "-pthread", "-o", folder / "ours")
    return {name: folder / name for name in ("theirs", "swapped", "ours")}


@pytest.fixture(params=["plain", "valgrind"])
def ours(request, programs, tmp_path):
    """Runs a program on our headers and library."""
    if request.param == "valgrind":
        require_programs("valgrind")
    prefix = VALGRIND if request.param == "valgrind" else []
    environment = os.environ | {"HOME": str(tmp_path)}
    return lambda *arguments: run(*prefix, programs["ours"], *arguments, env=environment)


def node_of(tensor):
    return tensor.split(":")[0]


def meta_graph_of(folder):
    return SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    """A SavedModel with a vocabulary file and a counter, and the names of its call, its saver and its restorer."""
    folder, module = tmp_path_factory.mktemp("words"), tf.Module()
    (folder / "words.txt").write_text("dog\nfox\nowl\n")
    lines = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticVocabularyTable(lines, 2)
    module.vectors, module.count = tf.Variable(tf.random.stateless_normal([5, 2], [1, 2])), tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(words):
        vectors = tf.tanh(tf.gather(module.vectors, module.table[tf.strings.lower(words)]))
        return {"a": module.count.assign_add(1), "b": vectors, "c": words + ", said the model, and went on"}

    tf.saved_model.save(module, str(folder / "model"), serve)
    meta = meta_graph_of(folder / "model")
    call, saver = meta.signature_def["serving_default"].outputs["a"].name, meta.saver_def
    return folder / "model", *map(node_of, [call, saver.save_tensor_name, saver.restore_op_name])


def arguments_of(name, words, folder):
    folder.mkdir()
    return [name, words[0], folder / "saved", *words[1:]] if name == "saved_model" else [name, folder / "saved"]


def assert_same_text(actual, expected):
    """Floats may differ by rounding."""
    number = re.compile(r"-?\d+\.\d*(?:e[-+]\d+)?")
    assert number.sub("#", actual) == number.sub("#", expected)
    found, wanted = (np.array(number.findall(text), float) for text in (actual, expected))
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", SHARED)
def test_results_are_tensorflows(name, programs, words, tmp_path):
    printed = {side: run(path, *arguments_of(name, words, tmp_path / side)) for side, path in programs.items()}
    assert printed["theirs"].count("\n") > 10
    assert_same_text(printed["swapped"], printed["theirs"])
    assert printed["ours"] == printed["swapped"]
    if name in ("saved_model", "training"):
        ours, theirs = (tf.train.load_checkpoint(str(tmp_path / side / "saved")) for side in ("ours", "theirs"))
        assert ours.get_variable_to_shape_map() == theirs.get_variable_to_shape_map()


@pytest.mark.parametrize("name", SHARED)
def test_shared_programs_are_clean_under_valgrind(name, programs, words, tmp_path):
    require_programs("valgrind")
    assert run(*VALGRIND, programs["ours"], *arguments_of(name, words, tmp_path / "files"))


def scenario(first, second):
    values = ["1 [ ] 20.00000", "1 [ ] 20.00000", "1 [ ] 23.00000", "1 [ ] 18.00000", "9 [ ] 0", "9 [ ] 1"]
    return [f"{device}: type {value}" for device, value in zip([first, second] * 3, values, strict=True)]


@pytest.mark.parametrize("second", "01")
def test_a_variable_on_two_devices(ours, second):
    assert ours("two_devices", "CPU:0", f"CPU:{second}").splitlines() == scenario(CPU + "0", CPU + second)


def test_a_variable_on_two_workers(ours, ringstep, tmp_path):
    """One is `ringstep worker`, and the other a `TF_Server` inside the program."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        inner = f"127.0.0.1:{probe.getsockname()[1]}"
    with running([ringstep, "worker", "--listen", "0"], env=os.environ | {"HOME": str(tmp_path)}) as worker:
        outer = worker.stdout.readline().split()[-1]
        cluster = tf.train.ClusterSpec({"worker": ["127.0.0.1:0", outer, inner]}).as_cluster_def()
        for task in (0, 2):
            server = tf.train.ServerDef(cluster=cluster, job_name="worker", task_index=task, protocol="grpc")
            (tmp_path / f"{task}.pb").write_bytes(server.SerializeToString())
        devices = [f"/job:worker/replica:0/task:{task}/device:CPU:0" for task in (1, 2)]
        assert ours("two_devices", *devices, tmp_path / "0.pb", tmp_path / "2.pb").splitlines() == scenario(*devices)


def test_replicas_with_infeed(ours):
    names, *lines = ours("replicas").splitlines()
    assert names == "TPUReplicate/output_0_shard_0, InfeedEnqueueTuple"
    assert [float(line.split()[-1]) for line in lines] == [9, 18, 27, 0.25, 0.75, 0.25, 0.75]


def test_files_memory_and_mistakes(ours, tmp_path):
    (tmp_path / "secret").write_text("hidden")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        path = tf.compat.v1.placeholder(tf.string, [], "path")
        tf.io.read_file(str(tmp_path / "secret"), "steal")
        tf.io.read_file(path, "read")
        tf.io.read_file(path + "_temp/../secret", "beside")
        tf.raw_ops.SaveV2(
            prefix=path + "/x", tensor_names=["x"], shape_and_slices=[""], tensors=[1], name="save_inside"
        )
        builder = tf.compat.v1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(session, ["serve"])
        builder.save()
    assert ours("safety", tmp_path / "model", tmp_path / "secret") == "fed: type 7 [ ] 'hidden'\n"


@pytest.fixture(scope="module")
def digits_call():
    signature = meta_graph_of(ROOT / "examples/digits/model").signature_def["serving_default"]
    tensors = [*signature.inputs.values(), *signature.outputs.values()]
    return ROOT / "examples/digits/model", *(node_of(tensor.name) for tensor in tensors)


def test_memory_is_flat_over_a_thousand_loads(programs, digits_call):
    heap, pages = np.loadtxt(run(programs["ours"], "cycles", *digits_call).splitlines()).T
    assert len(heap) == 1000
    assert np.median(heap[-100:]) - np.median(heap[100:200]) < 16 << 10
    assert np.median(pages[-100:]) - np.median(pages[100:200]) < 512


def test_one_thread_starts_none(programs, digits_call):
    assert run(programs["ours"], "threads", *digits_call).split() == ["0", "2"]


def test_the_library_passes_for_tensorflows(package):
    library = package / "lib/libtensorflow.so"
    assert library.stat().st_size < 30_000_000
    assert (package / "lib/libtensorflow_framework.so.2").resolve() == library.resolve()
    dynamic = run("readelf", "--dynamic", library)
    assert "soname: [libtensorflow.so.2]" in dynamic
    for needed in re.findall(r"Shared library: \[(.*)\]", dynamic):
        assert re.match(r"(libc|libm|libdl|libpthread|ld-linux.*)\.so", needed)

    def symbols(*paths):
        return set(re.findall(r" T (\S+)", run("nm", "--dynamic", "--defined-only", *paths)))

    theirs = symbols(WHEEL / "libtensorflow_cc.so.2", WHEEL / "libtensorflow_framework.so.2")
    added = [
        "TF_SetupTPUExecution",
        "TF_ShutdownTPUExecution",
        "TF_SetupReplicatedExecution",
        "TFE_RegisterParallelDevice",
    ]
    assert symbols(library) - theirs == {f"{name}@@tensorflow" for name in added}


@pytest.mark.parametrize("compiler", [["cc", "-xc", "-std=c11"], ["c++", "-xc++", "-std=c++11"]])
def test_each_header_stands_alone(package, compiler):
    run(*compiler, "-fsyntax-only", "-pedantic", "-Wall", "-Werror", f"-I{package}/include", *package.rglob("*.h"))


def test_the_manuals_example_runs(flags, tmp_path):
    (tmp_path / "digits.c").write_text(re.search(r"```c\n(.*?)```", (ROOT / "docs/c.md").read_text(), re.DOTALL)[1])
    run("cc", "-Wall", "-Werror", "digits.c", *flags, "-o", "digits", cwd=tmp_path)
    expected = tf.saved_model.load(ROOT / "examples/digits/model").signatures["serving_default"](tf.zeros([1, 64]))
    printed = np.array(run(tmp_path / "digits", cwd=ROOT).split(), float)
    np.testing.assert_allclose(printed, next(iter(expected.values()))[0], atol=1e-5)


def test_the_library_knows_the_ops_that_it_does_not_run():
    recorded = (ROOT / "crates/capi/src/unsupported_ops.txt").read_text()
    assert run(sys.executable, ROOT / "tests/ops/notation.py") == recorded
