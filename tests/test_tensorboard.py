"""A real TensorBoard shows the curves of `--logdir`, as it shows those of Keras's callback."""

import json
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

import keras
import numpy as np
import pytest

from harness.agreement import LOSS_TOLERANCE
from harness.digits import MODEL, TRAIN
from harness.program import DEADLINE_SECONDS
from harness.subject import PlainExport, Recipe


@contextmanager
def tensorboard(logdir):
    """Gives a function that waits for a curve to reach a step, and returns its steps and its values."""
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", logdir, "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://127.0.0.1:\d+", line)))
            yield lambda *arguments: curve(f"{address}/data/plugin/scalars", *arguments)
        finally:
            server.terminate()


def curve(address, run, tag, last_step):
    def get(path):
        with build_opener(ProxyHandler({})).open(f"{address}/{path}") as response:
            return json.load(response)

    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        points = tag in get("tags").get(run, {}) and get(f"scalars?run={run}&tag={tag}")
        if points and points[-1][1] >= last_step:
            return [step for _, step, _ in points], [value for _, _, value in points]
        time.sleep(0.1)
    pytest.fail(f"TensorBoard does not show {tag} of {run} up to step {last_step}: {get('tags')}")


@pytest.mark.usefixtures("digits")
def test_tensorboard_shows_the_curves(program, tmp_path):
    keras.utils.set_random_seed(0)
    random, x = np.random.default_rng(0), keras.Input((6,), name="x")
    arrays = {"x": random.normal(size=(30, 6)).astype(np.float32), "y": random.integers(3, size=30)}
    subject = PlainExport(tmp_path, keras.Model(x, keras.layers.Dense(3)(x)), {"x": arrays["x"]}, arrays["y"])
    recipe, logs = Recipe("sgd", 0.5, epochs=4, batch_size=10), tmp_path / "logs"
    subject.fit(
        recipe,
        keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.5, 12, 0.1)),
        metrics=["accuracy"],
        validation_data=tuple(arrays.values()),
        callbacks=[keras.callbacks.TensorBoard(logs / "keras", write_graph=False)],
    )
    options = {"schedule": "cosine_decay", "alpha": 0.1, "validation": program.npz("held.npz", **arrays)}
    subject.by_ringstep(program, recipe, **options, replicas=1, logdir=logs / "one")
    subject.by_ringstep(program.launched(3), recipe, **options, logdir=logs / "three")
    assert len(list((logs / "three/train").iterdir())) == 1, "only rank 0 writes"

    # Killed with no checkpoint due, this training draws its first epochs twice.
    options = TRAIN | {"epochs": 400, "batch_size": 512, "output": "again", "logdir": logs / "again"}
    command = program.command("train", MODEL, **options, json=True)
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, pipesize=4096) as first:
        first.stdout.readline()
        first.kill()
        assert first.wait(DEADLINE_SECONDS) == -signal.SIGKILL
    losses = [epoch["loss"] for epoch in program.json_lines("train", MODEL, **options)]

    with tensorboard(logs) as shown:
        scores = [(run, tag) for run in ("train", "validation") for tag in ("epoch_loss", "epoch_accuracy")]
        for run, tag in [*scores, ("train", "epoch_learning_rate")]:
            steps, values = shown(f"keras/{run}", tag, 3)
            for ours in ("one", "three"):
                assert shown(f"{ours}/{run}", tag, 3) == (steps, pytest.approx(values, rel=LOSS_TOLERANCE))
        assert shown("one/train", "batch_learning_rate", 0)[1][0] == 0.5
        assert shown("again/train", "epoch_loss", 399) == (list(range(400)), pytest.approx(losses))
