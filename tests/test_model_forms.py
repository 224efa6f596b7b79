"""Every form that a model comes in: those that open, and those that get a message."""

import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

from harness.graphs import frozen, saved

v1 = tf.compat.v1
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(scope="module", params=[False, True], ids=["references", "resources"])
def graph_mode(request, tmp_path_factory):
    """A TensorFlow 1 training graph in all its forms, and its results after one and after two steps."""
    folder, results = tmp_path_factory.mktemp("graph_mode"), []
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        y = tf.tanh(x @ v1.Variable(X.T, name="w", use_resource=request.param), "y")
        doubled = tf.multiply(y, 2, "doubled")
        step, saver = v1.train.MomentumOptimizer(0.3, 0.9).minimize(tf.reduce_sum(y * y)), v1.train.Saver()
        session.run(v1.global_variables_initializer())
        for number in (1, 2):
            session.run(step, {x: X})
            results.append(session.run(y, {x: X}))
            saver.save(session, str(folder / "run/model.ckpt"), number, write_meta_graph=number == 1)
        shutil.copytree(folder / "run", folder / "text_meta")
        saver.export_meta_graph(str(folder / "text_meta/model.ckpt-2.meta"), as_text=True)
        for name, as_text in [("binary", False), ("text", True)]:
            builder = v1.saved_model.Builder(str(folder / name))
            signature = v1.saved_model.predict_signature_def
            builder.add_meta_graph_and_variables(session, ["eval", "cpu"], {"f": signature({"x": x}, {"y": doubled})})
            builder.add_meta_graph(["serve"], {"f": signature({"x": x}, {"y": y})})
            builder.save(as_text)
        constants = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
        tf.io.write_graph(constants, str(folder), "frozen.pbtxt")
    (folder / "run").rename(folder / "moved")
    return folder, results


def test_a_checkpoint_opens_by_any_of_its_names(graph_mode, program):
    folder, results = graph_mode
    for name, step in [
        ("moved", 2),
        ("moved/checkpoint", 2),
        ("moved/model.ckpt-1", 1),
        ("moved/model.ckpt-1.meta", 1),
        ("moved/model.ckpt-2.index", 2),
        ("moved/model.ckpt-2.data-00000-of-00001", 2),
        ("text_meta", 2),
    ]:
        np.testing.assert_allclose(program.run(folder / name, {"x": X}, fetch="y")["y"], results[step - 1], 1e-5)
    variables = program.json_lines("inspect", folder / "moved")[0]["variables"]
    assert {variable["name"]: variable["trainable"] for variable in variables} == {"w": True, "w/Momentum": False}
    program.refuses("run", folder / "moved", input="inputs.npz", naming=["--fetch"])


@pytest.mark.parametrize("form", ["binary", "text"])
def test_tags_choose_a_graph(form, graph_mode, program):
    model, (_, y) = graph_mode[0] / form, graph_mode[1]
    np.testing.assert_allclose(program.run(model, {"x": X})["y"], y, 1e-5)
    np.testing.assert_allclose(program.run(model, {"x": X}, tags="cpu,eval")["y"], 2 * y, 1e-5)
    program.refuses("inspect", model, tags="eval", naming=["tags", "cpu"])


def test_a_text_model_trains_and_tensorflow_loads_it(graph_mode, program, tmp_path):
    data = program.npz("data.npz", x=X, label=np.zeros((4, 4), np.float32))
    program.succeeds("train", graph_mode[0] / "text", data=data, label="label", loss="mse", signature="f", output="out")
    reloaded = tf.saved_model.load(tmp_path / "out", ["serve"]).signatures["f"](x=tf.constant(X))["y"]
    np.testing.assert_allclose(program.run("out", {"x": X})["y"], reloaded, 1e-5)
    assert np.square(reloaded).sum() < np.square(graph_mode[1][1]).sum()


def test_a_text_graph_runs_as_editors_save_it(graph_mode, program, tmp_path):
    text = (graph_mode[0] / "frozen.pbtxt").read_text()
    for variant in (text, "\ufeff" + text.replace("\n", "\r\n"), "# it's a { comment\n" * 200 + text):
        (tmp_path / "graph.txt").write_text(variant)
        np.testing.assert_allclose(program.run("graph.txt", {"x": X}, fetch="y")["y"], graph_mode[1][1], 1e-5)
    for damaged, cause in [
        (text.replace("op:", "opp:"), "opp"),
        (text[: text.index("attr") + 7], "end"),
        ("node { attr { value { " + "func { attr { value { " * 100_000, "nest"),
    ]:
        (tmp_path / "graph.txt").write_text(damaged)
        program.refuses("inspect", "graph.txt", naming=["graph.txt", cause])


def test_other_files_say_what_they_are_and_what_to_do(program, tmp_path):
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])
    model.save(tmp_path / "model.keras")
    model.save(tmp_path / "model.h5")
    saved(tmp_path / "plain", lambda x: x + 1, tf.TensorSpec([3]))
    (tmp_path / "model.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "plain")).convert())
    tf.train.Checkpoint(weight=tf.Variable(1.0)).save(tmp_path / "weights/ckpt")
    program.refuses("inspect", "model.keras", naming=["Keras model file", "export"])
    program.refuses("inspect", "model.h5", naming=["HDF5", "export"])
    program.refuses("inspect", "model.tflite", naming=["TensorFlow Lite", "SavedModel"])
    program.refuses("inspect", "weights", naming=["weights but no graph", "SavedModel"])


def test_compiled_and_python_ops_say_what_they_are_and_what_to_do(program, tmp_path):
    from tensorflow.compiler.tf2xla.python import xla

    def stable_hlo():
        return xla.call_module([v1.placeholder(tf.float32, [3])], version=9, module=b"", Tout=[tf.float32], Sout=[[3]])

    inputs = program.npz("x.npz", Placeholder=X[0])
    fetch = frozen(tmp_path / "jax.pb", stable_hlo)
    program.refuses("run", "jax.pb", *fetch, input=inputs, naming=["XlaCallModule", "JAX", "KERAS_BACKEND"])
    assert "KERAS_BACKEND" in program.succeeds("inspect", "jax.pb").stdout
    fetch = frozen(tmp_path / "python.pb", lambda: v1.py_func(abs, [v1.placeholder(tf.float32, [3])], tf.float32))
    program.refuses("run", "python.pb", *fetch, input=inputs, naming=["PyFunc", "Python code"])


def test_a_profile_is_a_trace_of_every_thread(program, digits, tmp_path):
    options = {"input": digits / "test.csv", "ignore": "digit", "replicas": 2, "threads": 2}
    for _ in range(2):
        program.succeeds("run", digits / "model", profile="trace.json", **options)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"load", "plan", "kernel"} <= {event["cat"] for event in events}
    assert all(event["ph"] == "X" and event["ts"] >= 0 and event["dur"] >= 0 for event in events)
    assert len({event["tid"] for event in events if "dot" in event["args"]["what"].lower()}) == 2
    program.refuses("run", digits / "model", profile=digits / "test.csv", **options, naming=["not a trace"])
