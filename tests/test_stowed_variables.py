"""Training keeps the file's own variables on disk, which changes no result."""

import os
import shutil
import subprocess

import numpy as np
import pytest
import tensorflow as tf

from harness.program import CROSS_ENTROPY, DEADLINE_SECONDS, contents

IDLE_FLOATS = 12 << 20


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A small classifier beside a large variable that no signature reads."""
    module, folder = tf.Module(), tmp_path_factory.mktemp("stowed")
    module.weights = tf.Variable(tf.random.stateless_normal([8, 3], [0, 1]))
    module.idle = tf.Variable(tf.range(IDLE_FLOATS, dtype="float32"), trainable=False)
    serve = tf.function(lambda x: {"scores": x @ module.weights})
    tf.saved_model.save(module, str(folder), serve.get_concrete_function(tf.TensorSpec([None, 8], name="x")))
    return folder


def train(program, model, name, scratch):
    """Trains a copy that is emptied after the first epoch. Gives the output, and the bytes of memory at that time."""
    copy, random = shutil.copytree(model, program.folder / f"{name}-source"), np.random.default_rng(0)
    data = program.npz("data.npz", x=random.random((6, 8), np.float32), y=np.arange(6) % 3)
    # The reports of so many epochs do not fit in a pipe, so the program is still there to be looked at.
    command = program.command("train", copy, data=data, label="y", loss=CROSS_ENTROPY, epochs=3000, json=True)
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(
        [*command, "--output", program.folder / name], env=environment, stdout=subprocess.PIPE
    ) as run:
        assert run.stdout.readline()
        with open(f"/proc/{run.pid}/statm") as sizes:
            resident = int(sizes.read().split()[1]) * os.sysconf("SC_PAGESIZE")
        for path in (copy / "variables").iterdir():
            path.write_bytes(b"")
        run.communicate(timeout=DEADLINE_SECONDS)
    assert run.returncode == 0
    return program.folder / name, resident


def test_an_unread_variable_takes_no_memory_and_is_saved_as_it_was(program, model):
    (scratch := program.folder / "scratch").mkdir()
    stowed, less = train(program, model, "stowed", scratch)
    held, more = train(program, model, "held", program.folder / "no such folder")

    assert more - less > 0.8 * 4 * IDLE_FLOATS
    assert not contents(scratch)
    assert contents(stowed) == contents(held)
    np.testing.assert_array_equal(tf.saved_model.load(str(stowed)).idle, np.arange(IDLE_FLOATS))
