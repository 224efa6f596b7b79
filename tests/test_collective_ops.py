"""Graphs of collective ops on several logical CPUs give TensorFlow's bits."""

import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

DEVICES = 5
# Groups last as long as TensorFlow's process, and MirroredStrategy takes the small keys.
KEYS = itertools.count(1000)


def _start():
    """Logical devices are fixed when TensorFlow starts, so the oracle has a process of its own."""
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * DEVICES)


@pytest.fixture(scope="module")
def oracle():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start) as process:
        yield lambda *call: process.submit(*call).result()


def _member(raw, op, rank, x, attrs):
    size, key = attrs.pop("group_size"), attrs.pop("key")
    keys = {"group_size": size, "group_key": key, "instance_key": key}
    if op.endswith("V3"):
        ranks = attrs.pop("ranks")
        communicator = raw.CollectiveInitializeCommunicator(group_key=key, rank=ranks[rank], group_size=size)
        return getattr(raw, op)(input=x, communicator=communicator, group_assignment=[], **attrs)
    if op.startswith("Bcast"):
        version, shape = op.removeprefix("Bcast"), x.shape.as_list()
        if rank != 1:
            return getattr(raw, f"CollectiveBcastRecv{version}")(T=x.dtype, shape=shape, **keys)
        return getattr(raw, f"CollectiveBcastSend{version}")(input=x, **keys, **({} if version else {"shape": shape}))
    if op.endswith("V2"):
        attrs["ordering_token"] = []
    return getattr(raw, op)(input=x, **keys, **attrs)


def _run_members(op, inputs, attrs):
    """A graph with every member's op, and what the members get when each runs its op eagerly on a thread."""
    import tensorflow as tf

    attrs = {"group_size": len(inputs), "key": next(KEYS), **attrs}

    def member(rank, x):
        with tf.device(f"/cpu:{rank}"):
            return tf.identity(_member(tf.raw_ops, op, rank, tf.identity(x), dict(attrs)), f"y{rank}")

    with tf.Graph().as_default() as graph:
        for rank, (name, value) in enumerate(inputs.items()):
            member(rank, tf.compat.v1.placeholder(value.dtype, value.shape, name))
    with ThreadPoolExecutor(len(inputs)) as threads:
        expected = [result.numpy() for result in threads.map(member, itertools.count(), inputs.values())]
    return graph.as_graph_def().SerializeToString(), expected


def check(program, graph, inputs, expected):
    (program.folder / "graph.pb").write_bytes(graph)
    outputs = program.run("graph.pb", inputs)
    for index, value in enumerate(expected):
        np.testing.assert_array_equal(outputs[f"y{index}"], value, strict=True)


def members(count, shape, dtype):
    random = np.random.default_rng(count)
    return {f"x{rank}": (random.normal(size=shape) * 9).astype(dtype) for rank in range(count)}


def reduction(merge, final="Id", **more):
    return {"merge_op": merge, "final_op": final, **more}


CASES = [
    *(
        ("CollectiveReduce", count, (7, 143), dtype, reduction("Add", "Div", subdiv_offsets=offsets))
        for count, offsets in [(3, [0]), (4, [0, -1]), (5, [0, 2, -3])]
        for dtype in (np.float16, np.float32, np.float64, np.int32, np.int64)
    ),
    *(("CollectiveReduceV2", 3, (301,), np.float32, reduction(merge)) for merge in ("Add", "Mul", "Min", "Max")),
    ("CollectiveReduceV2", 3, (3_200_000,), np.float32, reduction("Add", max_subdivs_per_device=2)),
    ("CollectiveReduceV2", 1, (), np.float32, reduction("Add", "Div")),
    ("CollectiveReduceV3", 3, (301,), np.float32, {"reduction": "Add", "ranks": [1, 2, 0]}),
    ("CollectiveGather", 3, (2, 5), np.int64, {"shape": [2, 5]}),
    ("CollectiveGatherV2", 4, (3,), np.float16, {}),
    ("CollectiveAllToAllV2", 3, (3, 4), np.float32, {}),
    ("CollectiveAllToAllV3", 3, (3, 4), np.int32, {"ranks": [1, 2, 0]}),
    ("Bcast", 3, (4, 2), np.float64, {}),
    ("BcastV2", 4, (5,), np.float32, {}),
]


@pytest.mark.parametrize(("op", "count", "shape", "dtype", "attrs"), CASES)
def test_results_are_tensorflows(op, count, shape, dtype, attrs, oracle, program):
    inputs = members(count, shape, dtype)
    graph, expected = oracle(_run_members, op, inputs, attrs)
    check(program, graph, inputs, expected)


def _assign_groups(inputs):
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        device = tf.compat.v1.placeholder(tf.int32, [], "device")
        pair = tf.raw_ops.CollectiveAssignGroupV2(
            group_assignment=[[0, 2, 4], [5, 3, 1]], device_index=device, base_key=10
        )
        results = [tf.identity(value, f"y{index}") for index, value in enumerate(pair)]
    with tf.compat.v1.Session(graph=graph) as session:
        return graph.as_graph_def().SerializeToString(), session.run(results, {device: inputs["device"]})


def test_a_group_is_assigned_by_its_row(oracle, program):
    for device in (4, 3):
        inputs = {"device": np.int32(device)}
        graph, expected = oracle(_assign_groups, inputs)
        check(program, graph, inputs, expected)
    program.refuses("run", "graph.pb", input=program.npz("absent.npz", device=np.int32(6)), naming=["device index 6"])


def _mirrored(inputs):
    """A function that `MirroredStrategy` traced, in a graph that supplies what it captured, and its results."""
    import tensorflow as tf

    strategy = tf.distribute.MirroredStrategy([f"CPU:{rank}" for rank in range(len(inputs))])

    def replica(x):
        context = tf.distribute.get_replica_context()
        mean = context.all_reduce("MEAN", x)
        return mean, context.all_reduce("SUM", x - mean), context.all_gather(x, axis=0)

    @tf.function
    def step(*parts):
        x = strategy.experimental_distribute_values_from_function(lambda own: parts[own.replica_id_in_sync_group])
        return tf.nest.flatten(strategy.experimental_local_results(strategy.run(replica, [x])))

    values = [tf.constant(value) for value in inputs.values()]
    function = step.get_concrete_function(*values)
    expected = [result.numpy() for result in function(*values)]
    captures = [None if held.dtype == tf.resource else held.numpy() for held in function.captured_inputs]
    with tf.Graph().as_default() as graph:
        arguments = [tf.compat.v1.placeholder(value.dtype, value.shape, name) for name, value in inputs.items()]
        for index, held in enumerate(captures):
            token = held is None and tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name=f"token{index}")
            arguments.append(token if held is None else tf.constant(held))
        function.add_to_graph(graph)
        dtypes = [result.dtype for result in function.outputs]
        for index, result in enumerate(tf.raw_ops.StatefulPartitionedCall(args=arguments, Tout=dtypes, f=function)):
            tf.identity(result, f"y{index}")
    return graph.as_graph_def().SerializeToString(), expected


def test_a_function_that_mirrored_strategy_traced(oracle, program):
    inputs = members(4, (3, 50), np.float32)
    graph, expected = oracle(_mirrored, inputs)
    assert b"CollectiveReduceV2" in graph
    assert b"CollectiveGatherV2" in graph
    check(program, graph, inputs, expected)


def test_an_absent_member_is_named_and_then_fails_the_run(oracle, program, monkeypatch):
    inputs = members(2, (3,), np.float32)
    graph, _ = oracle(_run_members, "CollectiveGatherV2", inputs, {})
    (program.folder / "graph.pb").write_bytes(graph)
    monkeypatch.setenv("RINGSTEP_WARN_SECONDS", "0.05")
    monkeypatch.setenv("RINGSTEP_TIMEOUT_SECONDS", "0.2")
    naming = ["still waiting .* 1 of 2 members", "timed out .* instance \\d+ of group"]
    program.refuses("run", "graph.pb", input=program.npz("one.npz", x0=inputs["x0"]), fetch="y0", naming=naming)
