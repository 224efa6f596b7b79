"""All-reduce gives the bits of TensorFlow's ring, between threads, through shared memory and over TCP."""

import itertools
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from harness.network import require

# The number of members in each task. A task is one of TensorFlow's servers, and one of our processes.
LAYOUTS = [(3,), (4,), (5,), (1, 1, 1), (1, 1, 1, 1), (1, 1, 1, 1, 1), (2, 1), (2, 2), (3, 2)]
OFFSETS = [[0], [0, -1], [1, -2, 3]]


@dataclass
class Case:
    dtype: tf.DType
    merge: str
    finish: str
    offsets: list
    inputs: np.ndarray


def make_cases(size):
    random = np.random.default_rng(size)

    def case(dtype, merge, finish, offsets, length):
        # Magnitudes that differ, so that the order of additions shows.
        spread = 10.0 ** random.uniform(-2, 2 if dtype.is_floating else 8, (size, length)) if merge != "Mul" else 3
        inputs = (random.standard_normal((size, length)) * spread).astype(dtype.as_numpy_dtype)
        return Case(dtype, merge, finish, offsets, inputs)

    # The lengths reach each way in which we move a tensor.
    for offsets, (length, finish) in itertools.product(OFFSETS, [(100, "Div"), (1001, "Id"), (150_001, "Div")]):
        yield case(tf.float32, "Add", finish, offsets, length)
    others = [tf.float16, tf.float64, tf.int32, tf.int64]
    for dtype, offsets in itertools.product(others, OFFSETS):
        yield case(dtype, "Add", "Div", offsets, 40_003)
    for dtype, merge in itertools.product([tf.float32, *others], ["Mul", "Min", "Max"]):
        yield case(dtype, merge, "Id", OFFSETS[2], 1001)
    for merge, finish in [("Add", "Id"), ("Add", "Div"), ("Mul", "Id"), ("Max", "Id")]:
        yield case(tf.bfloat16, merge, finish, [0], 40_003)


def start_cluster(layout, first_port):
    """The target and the settings of a session, and the members' devices."""

    def settings(devices):
        config = tf.compat.v1.ConfigProto(device_count={"CPU": devices}, inter_op_parallelism_threads=8)
        config.experimental.collective_group_leader = "/job:worker/replica:0/task:0"
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        return config

    cluster = {"worker": [f"127.0.0.1:{first_port + task}" for task in range(len(layout))]}
    servers = [tf.distribute.Server(cluster, "worker", task, config=settings(n)) for task, n in enumerate(layout)]
    devices = [f"/job:worker/task:{task}/device:CPU:{index}" for task, n in enumerate(layout) for index in range(n)]
    return servers[0].target, settings(layout[0]), devices


def collective(case, value, key):
    common = {"input": value, "group_size": len(case.inputs), "group_key": 1, "instance_key": key}
    common |= {"merge_op": case.merge, "final_op": case.finish, "communication_hint": "ring", "timeout_seconds": 120}
    # Only the second version takes bfloat16, and only the first takes offsets.
    if case.dtype == tf.bfloat16:
        return tf.raw_ops.CollectiveReduceV2(**common, ordering_token=[])
    return tf.raw_ops.CollectiveReduce(**common, subdiv_offsets=case.offsets)


def run_tensorflow(layout, first_port):
    """The bytes that each member gets in each case."""
    cases = list(make_cases(sum(layout)))
    target, settings, devices = start_cluster(layout, first_port)
    with tf.Graph().as_default():
        feeds, outputs = {}, [[] for _ in cases]
        for (index, case), (member, device) in itertools.product(enumerate(cases), enumerate(devices)):
            with tf.device(device):
                value = tf.compat.v1.placeholder(case.dtype, case.inputs[member].shape)
                feeds[value] = case.inputs[member]
                outputs[index].append(collective(case, value, index + 1))
        with tf.compat.v1.Session(target, config=settings) as session:
            results = session.run(outputs, feeds)
    return [[array.tobytes() for array in arrays] for arrays in results]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Gives a layout's cases and TensorFlow's results."""
    # TensorFlow's servers listen on every interface and admit anyone, so they get a network of their own.
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$0" "$@"']
    require(subprocess.run([*isolated, "true"]).returncode == 0, "cannot make a network namespace")
    path = tmp_path_factory.mktemp("ring") / "results"
    subprocess.run([*isolated, sys.executable, __file__, path], check=True, timeout=900)
    results = pickle.loads(path.read_bytes())
    return lambda layout: (list(make_cases(sum(layout))), results[layout])


@pytest.mark.parametrize("transport", ["auto", "tcp"])
@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: "+".join(map(str, layout)))
def test_bits_equal_tensorflows(ringstep, reference, tmp_path, layout, transport):
    cases, expected = reference(layout)
    lines = [" ".join(map(str, [case.dtype.name, case.merge, case.finish, *case.offsets])) for case in cases]
    (tmp_path / "cases").write_text("\n".join(lines))
    for (index, case), member in itertools.product(enumerate(cases), range(sum(layout))):
        (tmp_path / f"{index}.{member}").write_bytes(case.inputs[member].tobytes())

    driver = ringstep.parent / "examples/reduce_files"
    subprocess.run([driver, tmp_path, transport, *map(str, layout)], check=True, timeout=300)

    members = itertools.product(range(len(cases)), range(sum(layout)))
    wrong = [(lines[i], m) for i, m in members if (tmp_path / f"{i}.{m}.out").read_bytes() != expected[i][m]]
    assert not wrong


def test_the_cases_can_tell_orders_apart(reference):
    cases, expected = reference(LAYOUTS[0])
    sums = [
        pair for pair in zip(cases, expected, strict=True) if pair[0].dtype == tf.float32 and pair[0].finish == "Id"
    ]
    case, (result, *_) = sums[0]
    assert case.merge == "Add"
    np.testing.assert_allclose(np.frombuffer(result, np.float32), case.inputs.sum(axis=0), atol=1e-3)
    assert result != case.inputs.sum(axis=0).tobytes()


if __name__ == "__main__":
    by_layout = {layout: run_tensorflow(layout, 20000 + 10 * index) for index, layout in enumerate(LAYOUTS)}
    Path(sys.argv[1]).write_bytes(pickle.dumps(by_layout))
