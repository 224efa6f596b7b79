"""Graphs that TensorFlow replicated for TPUs run unchanged, and TensorFlow imports the ones that we rewrote."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.tpu import training_loop
from tensorflow.python.tpu.ops import tpu_ops

v1 = tf.compat.v1
REWRITTEN = Path(__file__).parents[1] / "crates/ringstep/tests/replicate/fixtures"
STEPS, BATCH, FEATURES, HIDDEN, RATE = 6, 16, 5, 7, 0.02


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


@pytest.fixture(params=["functional", "frames"])
def control_flow(request):
    if request.param == "frames":
        v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


def run(program, graph, inputs, *fetches):
    (program.folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return program.run("graph.pb", inputs, fetch=list(fetches))


def train_step(weights, x, y, total):
    """One step of descent on a two-layer network. `total` sums over whoever shares the batch."""
    values = [tf.identity(weight) for weight in weights]
    loss = tf.reduce_sum(tf.square(tf.tanh(x @ values[0]) @ values[1] - y)) / BATCH
    gradients = tf.gradients(loss, values)
    updates = [weight.assign_sub(RATE * total(gradient)) for weight, gradient in zip(weights, gradients, strict=True)]
    with tf.control_dependencies(updates):
        return tf.identity(total(loss))


def problem():
    random = np.random.default_rng(0)
    shapes = [(FEATURES, HIDDEN), (HIDDEN, 1), (STEPS, BATCH, FEATURES), (STEPS, BATCH, 1)]
    *initial, x, y = (random.normal(size=shape).astype(np.float32) for shape in shapes)
    return initial, {"x": x, "y": y}


def on_one_device(initial, data):
    with tf.Graph().as_default(), v1.Session() as session:
        weights = [tf.Variable(value) for value in initial]
        x, y = (v1.placeholder(tf.float32, value.shape[1:]) for value in data.values())
        loss = train_step(weights, x, y, lambda value: value)
        session.run(v1.global_variables_initializer())
        losses = [session.run(loss, {x: data["x"][step], y: data["y"][step]}) for step in range(STEPS)]
        return np.array(losses), session.run(weights)


@pytest.mark.parametrize("replicas", [2, 8])
def test_a_training_loop_with_infeed_matches_one_device(replicas, control_flow, graph, program):
    initial, data = problem()
    weights, each = [tf.Variable(value) for value in initial], BATCH // replicas
    arrays = [v1.placeholder(tf.float32, value.shape, name) for name, value in data.items()]
    shapes, fed = [[each, FEATURES], [each, 1]], []
    for ordinal in range(replicas):
        last = []
        for step in range(STEPS):
            with tf.control_dependencies(last):
                rows = [array[step, ordinal * each : (ordinal + 1) * each] for array in arrays]
                last = [tpu_ops.infeed_enqueue_tuple(rows, shapes, device_ordinal=ordinal)]
        fed += last
    tf.group(fed, name="feed")

    def body(sum_of_losses):
        loss = train_step(weights, *tpu_ops.infeed_dequeue_tuple([tf.float32] * 2, shapes), v1.tpu.cross_replica_sum)
        with tf.control_dependencies([tpu_ops.outfeed_enqueue(loss)]):
            return sum_of_losses + loss

    with tf.control_dependencies([v1.global_variables_initializer(), v1.tpu.initialize_system()]):
        starts = [[tf.constant(float(replica))] for replica in range(replicas)]
    sums = v1.tpu.replicate(lambda start: training_loop.repeat(STEPS, body, [start]), starts)
    with tf.control_dependencies([tf.stack(tf.nest.flatten(sums), name="sums")]):
        for index, weight in enumerate(weights):
            tf.identity(weight.read_value(), f"trained{index}")
    reported = []
    for _ in range(STEPS):
        with tf.control_dependencies(reported[-1:]):
            reported.append(tpu_ops.outfeed_dequeue(tf.float32, [], device_ordinal=replicas - 1))
    tf.stack(reported, name="losses")

    outputs = run(program, graph, data, "feed", "sums", "losses", "trained0", "trained1")
    losses, trained = on_one_device(initial, data)
    np.testing.assert_allclose(outputs["losses"], losses, rtol=1e-5)
    np.testing.assert_allclose(outputs["sums"], losses.sum() + np.arange(replicas), rtol=1e-5)
    for index, expected in enumerate(trained):
        assert np.abs(expected - initial[index]).max() > 0.01
        np.testing.assert_allclose(outputs[f"trained{index}"], expected, rtol=1e-5, atol=1e-6)


def test_a_saved_function_with_replicas_and_a_variable(program):
    module = tf.Module()
    module.total = tf.Variable([1.0, 2.0])

    @tf.function(input_signature=[tf.TensorSpec([4, 2], name="x")])
    def serve(x):
        def replica(row):
            module.total.assign_add(v1.tpu.cross_replica_sum(row))
            return row * module.total + x[0]

        return {
            "rows": tf.stack(tf.nest.flatten(v1.tpu.replicate(replica, [[row] for row in tf.unstack(x)]))),
            "total": module.total + 0,
        }

    tf.saved_model.save(module, program.folder / "model", serve)
    x = np.arange(8, dtype=np.float32).reshape(4, 2)
    outputs, total = program.run("model", {"x": x}), x.sum(0) + np.float32([1, 2])
    np.testing.assert_array_equal(outputs["total"], total)
    np.testing.assert_array_equal(outputs["rows"], x * total + x[0])


def test_exchanges_and_the_compilation_result(graph, program):
    x = np.arange(3 * 2 * 6 * 2, dtype=np.float32).reshape(3, 2, 6, 2)

    def replica(own):
        return tpu_ops.all_to_all(own, 2, 1, 3), tpu_ops.collective_permute(own, [[0, 1], [1, 2], [2, 0]])

    parts = [[part] for part in tf.unstack(v1.placeholder(tf.float32, x.shape, "x"))]
    for name, results in zip(["mixed", "rolled"], zip(*v1.tpu.replicate(replica, parts), strict=True), strict=True):
        tf.stack(results, name=name)
    outputs = run(program, graph, {"x": x})
    np.testing.assert_array_equal(outputs["mixed"], [np.concatenate(block, 2) for block in np.split(x, 3, 2)])
    np.testing.assert_array_equal(outputs["rolled"], np.roll(x, 1, 0))
    assert not outputs["TPUCompilationResult"].item()


def test_a_device_assignment_chooses_the_queues(graph, program):
    topology = tf.tpu.experimental.Topology(
        mesh_shape=[2, 1, 1, 2], device_coordinates=[[[chip, 0, 0, core] for chip in (0, 1) for core in (0, 1)]]
    )
    assignment = tf.tpu.experimental.DeviceAssignment(topology, [[[1, 0, 0, 1]], [[0, 0, 0, 1]]])
    x = v1.placeholder(tf.float32, [2], "x")
    for replica in range(2):
        tpu_ops.infeed_enqueue(x[replica], device_ordinal=assignment.tpu_ordinal(replica))
    results = v1.tpu.replicate(lambda: tpu_ops.infeed_dequeue(tf.float32, []), [[], []], device_assignment=assignment)
    tf.stack(tf.nest.flatten(results), name="y")
    assert run(program, graph, {"x": np.float32([5, 6])})["y"].tolist() == [5, 6]


def test_a_replica_that_skips_a_sum_fails_the_others(graph, program):
    def replica(x):
        return tf.cond(x > 0, lambda: v1.tpu.cross_replica_sum(x), lambda: x)

    v1.tpu.replicate(replica, [[part] for part in tf.unstack(v1.placeholder(tf.float32, [2], "x"))])
    (program.folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    program.refuses("run", "graph.pb", input=program.npz("in.npz", x=np.float32([1, -1])), naming=["replica 1"])


def test_a_dequeue_that_nobody_feeds_is_an_error(graph, program):
    tpu_ops.infeed_enqueue(v1.placeholder(tf.float32, [], "x"), device_ordinal=0, name="send")
    v1.tpu.replicate(lambda: tpu_ops.infeed_dequeue(tf.float32, []), [[]])
    (program.folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    inputs = program.npz("in.npz", x=np.float32(1))
    program.refuses("run", "graph.pb", input=inputs, fetch="output_0_shard_0", naming=["InfeedDequeue", "`send`"])


def test_a_dequeue_that_is_fed_too_little_times_out(graph, program, monkeypatch):
    tpu_ops.infeed_enqueue(v1.placeholder(tf.float32, [], "x"), device_ordinal=0)
    v1.tpu.replicate(lambda: tpu_ops.infeed_dequeue(tf.float32, []), [[], []])
    (program.folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    monkeypatch.setenv("RINGSTEP_TIMEOUT_SECONDS", "0.5")
    program.refuses("run", "graph.pb", input=program.npz("in.npz", x=np.float32(1)), naming=["replica 1: .*Dequeue"])


def test_replicas_with_a_conditional_inside_a_loop_of_the_host(control_flow, graph, program):
    def replica(x):
        return x + v1.tpu.cross_replica_sum(tf.cond(x > 0, lambda: x * 2, lambda: x - 1))

    def body(step, x):
        return step + 1, tf.stack(tf.nest.flatten(v1.tpu.replicate(replica, [[x[0]], [x[1]]])))

    tf.identity(tf.while_loop(lambda step, _: step < 3, body, [0, v1.placeholder(tf.float32, [2], "x")])[1], "y")
    expected = start = np.float32([3, -4])
    for _ in range(3):
        expected = expected + np.where(expected > 0, expected * 2, expected - 1).sum()
    np.testing.assert_array_equal(run(program, graph, {"x": start}, "y")["y"], expected)


@pytest.mark.parametrize("name", ["edges", "infeed"])
def test_tensorflow_imports_a_rewritten_graph_and_we_run_what_it_exports(name, graph, program):
    tf.import_graph_def(v1.GraphDef.FromString((REWRITTEN / f"{name}.pb").read_bytes()), name="")
    last = graph.get_tensor_by_name("TPUReplicate/output_1_shard_2:0")
    assert (last.dtype, last.shape) == (tf.float32, [])
    enqueues = [op.name for op in graph.get_operations() if op.type == "InfeedEnqueueTuple"]
    assert len(enqueues) == {"edges": 0, "infeed": 3}[name]
    inputs = {"x": np.float32([1, 3, 5]), "w": np.float32(10), "TPUReplicate/input_0_shard_2": np.float32(4)}
    totals = [f"TPUReplicate/output_0_shard_{replica}" for replica in range(3)]
    outputs = run(program, graph, inputs, *enqueues, *totals)
    assert [outputs[total] for total in totals] == [30, 30, -40]


def test_reference_variables_are_tensorflows(graph, program):
    x = v1.placeholder(tf.float32, [3], "x")
    first, second = (tf.raw_ops.VariableV2(shape=[3], dtype=tf.float32) for _ in range(2))
    tf.raw_ops.IsVariableInitialized(ref=tf.raw_ops.Variable(shape=[], dtype=tf.int32), name="never")
    tf.raw_ops.IsVariableInitialized(ref=v1.assign(second, x * 3), name="set")
    v1.assign_sub(v1.assign_add(v1.assign(first, x), x * x), [0.5] * 3, name="updated")
    inputs, fetches = {"x": np.float32([1, 2, 3])}, ["never", "set", "updated"]
    with v1.Session() as session:
        expected = session.run({name: f"{name}:0" for name in fetches}, {x: inputs["x"]})
    np.testing.assert_equal(run(program, graph, inputs, *fetches), expected)
