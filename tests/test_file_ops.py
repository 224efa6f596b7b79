"""Ops that touch files: what a model may reach, and that the results are TensorFlow's."""

import os
import socket

import numpy as np
import pytest
import tensorflow as tf

from harness.graphs import frozen, saved

v1 = tf.compat.v1
PATH = tf.TensorSpec([], tf.string, "path")
SECRET = b"private words"


def nested(action):
    """`action` in a function, in a branch, in a loop."""

    def body(step, result):
        return step + 1, tf.cond(step >= 0, lambda: tf.function(action, autograph=False)(result), lambda: result)

    return lambda path: {"result": tf.while_loop(lambda step, _: step < 1, body, [0, path])[1]}


def done(path, effect):
    with tf.control_dependencies([effect]):
        return tf.identity(path)


ACTIONS = {
    "ReadFile": tf.io.read_file,
    "MatchingFiles": lambda path: tf.io.matching_files(path)[0],
    "RestoreV2": lambda path: tf.reshape(
        tf.raw_ops.RestoreV2(prefix=path, tensor_names=["text"], shape_and_slices=[""], dtypes=[tf.string])[0], []
    ),
    "WriteFile": lambda path: done(path, tf.io.write_file(path, "changed")),
    "SaveV2": lambda path: done(
        path, tf.raw_ops.SaveV2(prefix=path, tensor_names=["text"], shape_and_slices=[""], tensors=["changed"])
    ),
    "MergeV2Checkpoints": lambda path: done(
        path, tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=[path], destination_prefix=path + "-merged")
    ),
}
WRITERS = ["WriteFile", "SaveV2", "MergeV2Checkpoints"]


def plant(folder):
    """A file and a checkpoint of the same name."""
    folder.mkdir(exist_ok=True)
    (folder / "secret").write_bytes(SECRET)
    tf.raw_ops.SaveV2(prefix=str(folder / "secret"), tensor_names=["text"], shape_and_slices=[""], tensors=[SECRET])


def refuses_path(program, path, *options, naming="--allow-path"):
    inputs = program.npz("path.npz", path=np.array(os.fsencode(path)))
    program.refuses("run", "model", *options, input=inputs, naming=[naming])


@pytest.mark.parametrize("op", ACTIONS)
def test_a_model_stays_in_its_folder_unless_allowed(op, program, tmp_path):
    model, outside = saved(tmp_path / "model", nested(ACTIONS[op]), PATH), tmp_path / "model-private"
    plant(outside)
    (model / "variables/folder").symlink_to(outside)
    for suffix in ("", ".index", ".data-00000-of-00001"):
        (model / f"link{suffix}").symlink_to(outside / f"secret{suffix}")
    for path in (outside / "secret", "model/../model-private/secret", "model/variables/folder/secret", "model/link"):
        refuses_path(program, path)
    refuses_path(program, "model/absent/../../model-private/secret")
    refuses_path(program, outside / "secret", "--allow-path", model)
    assert program.json_lines("inspect", model)[0]["signatures"]["serving_default"]["file_ops"] == [op]
    assert f"touch files: {op}" in program.succeeds("inspect", model).stdout

    plant(model)
    if op in WRITERS:
        refuses_path(program, "model/secret")
    else:
        assert (
            b"secret" in (result := program.run(model, {"path": b"model/secret"})["result"].item()) or result == SECRET
        )
    program.run(model, {"path": b"model-private/secret"}, allow_path=outside)


def test_a_link_to_nowhere_is_not_written_through(program, tmp_path):
    saved(tmp_path / "model", nested(ACTIONS["WriteFile"]), PATH)
    (tmp_path / "allowed").mkdir()
    (tmp_path / "allowed/link").symlink_to(tmp_path / "new")
    refuses_path(program, "allowed/link", "--allow-path", "allowed")


def test_a_pipe_is_not_waited_for(program, tmp_path):
    os.mkfifo(saved(tmp_path / "model", nested(tf.io.read_file), PATH) / "pipe")
    refuses_path(program, "model/pipe", naming="not a regular file")


def test_a_frozen_graph_has_no_folder(program, tmp_path):
    plant(tmp_path)
    fetch = frozen(tmp_path / "graph.pb", lambda: tf.io.read_file("secret"))
    program.refuses("run", "graph.pb", *fetch, input=program.npz("none.npz"), naming=["--allow-path"])


def test_a_url_is_never_opened(program, tmp_path):
    saved(tmp_path / "model", nested(tf.io.read_file), PATH)
    with socket.create_server(("127.0.0.1", 0)) as server:
        refuses_path(program, f"http://127.0.0.1:{server.getsockname()[1]}/x", "--allow-path", "/", naming="network")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_matching_files_are_tensorflows(program, tmp_path):
    for name in ("a/x1.txt", "a/x2.txt", "a/.x3.txt", "a/{y}.csv", "b/x1.txt", "b/c/x9.txt"):
        tf.io.write_file(str(tmp_path / "tree" / name), name)
    patterns = ["*/x?.txt", "a/*", "[!a]/*", "[^a]/*", "*/*/*", "a/x1.txt", "absent/*", "a/absent", "a/{y}*", "*"]
    patterns = [f"{tmp_path}/tree/{pattern}" for pattern in patterns]
    fetches = frozen(
        tmp_path / "graph.pb", lambda: [*map(tf.io.matching_files, patterns), tf.io.matching_files(patterns)]
    )
    program.succeeds("run", "graph.pb", *fetches, input=program.npz("none.npz"), allow_path="tree", output="found.npz")
    with np.load(tmp_path / "found.npz") as found:
        for fetch, pattern in zip(fetches, [*patterns, patterns], strict=True):
            assert list(found[fetch.removeprefix("--fetch=")]) == list(tf.io.matching_files(pattern).numpy()), pattern


@pytest.mark.parametrize("sharded", [False, True])
def test_a_saver_writes_what_tensorflow_restores_and_reads_what_it_wrote(sharded, program, tmp_path):
    # TensorFlow's shards race to make this.
    (tmp_path / "theirs/model_temp").mkdir(parents=True)
    table = np.arange(60, dtype=np.float32).reshape(10, 6)
    with tf.Graph().as_default() as graph:
        devices = iter(["/cpu:0", "/cpu:1", "/cpu:0"] * 9)
        with v1.device(lambda op: next(devices) if op.type == "VarHandleOp" else op.device):
            parts = v1.get_variable(
                "table",
                (10, 6),
                initializer=lambda shape, dtype, partition_info: table[partition_info.var_offset[0] :][: shape[0]],
                partitioner=v1.fixed_size_partitioner(3),
            )
        v1.Variable(["a", "bc"], name="words")
        whole, saver = tf.identity(parts, "whole"), v1.train.Saver(sharded=sharded)
        with tf.control_dependencies([v1.global_variables_initializer()]):
            v1.no_op("ready")
        with v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
            session.run("ready")
            saver.save(session, str(tmp_path / "theirs/model"))
    assert ("MergeV2Checkpoints" in {op.type for op in graph.get_operations()}) == sharded

    feeds = {saver.saver_def.filename_tensor_name: b"ours/model"}
    program.run("theirs", feeds, fetch=saver.saver_def.save_tensor_name, allow_path="ours")
    assert sorted(path.name for path in (tmp_path / "ours").iterdir()) == ["model.data-00000-of-00001", "model.index"]
    reader = tf.train.load_checkpoint(tmp_path / "ours/model")
    np.testing.assert_array_equal(reader.get_tensor("table"), table)
    assert list(reader.get_tensor("words")) == [b"a", b"bc"]
    np.testing.assert_array_equal(program.run("theirs", {}, fetch=whole.name)[whole.name], table)

    def restore(dtype=tf.float32, key="table"):
        return tf.raw_ops.RestoreV2(
            prefix="theirs/model", tensor_names=[key], shape_and_slices=["10 6 2,5:1,2"], dtypes=[dtype]
        )

    frozen(tmp_path / "graph.pb", restore)
    np.testing.assert_array_equal(
        program.run("graph.pb", {}, fetch="RestoreV2", allow_path="theirs")["RestoreV2"], table[2:7, 1:3]
    )
    for build, cause in [
        (lambda: restore(tf.int32), "stored as float32"),
        (lambda: restore(key="absent"), "no tensor"),
    ]:
        fetch = frozen(tmp_path / "graph.pb", build)
        program.refuses("run", "graph.pb", *fetch, input="inputs.npz", allow_path="theirs", naming=[cause])


def test_tensorflow_reads_a_lone_slice(program, tmp_path):
    part, where = np.arange(6).reshape(2, 3), {"tensor_names": ["x"], "shape_and_slices": ["9 3 4,2:-"]}
    fetch = frozen(tmp_path / "graph.pb", lambda: done("", tf.raw_ops.SaveV2(prefix="out/x", tensors=[part], **where)))
    program.succeeds("run", "graph.pb", *fetch, input=program.npz("none.npz"), allow_path="out")
    np.testing.assert_array_equal(
        tf.raw_ops.RestoreV2(prefix=str(tmp_path / "out/x"), dtypes=[tf.int64], **where)[0], part
    )
