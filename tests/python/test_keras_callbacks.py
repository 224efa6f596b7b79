"""Callbacks see and change a model that `ringstep.fit` trains, and it is whole however training ends."""

import json
import os
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import callbacks

import ringstep
from harness.agreement import assert_same_outputs
from harness.fitting import X, Y, assert_fits_alike, assert_same_history, small_model
from harness.jobs import DEADLINE_SECONDS
from harness.network import running
from ringstep._keras.mirrors import Mirror

BASE = {"x": X, "y": Y, "batch_size": 16, "epochs": 3}


def test_early_stopping_plateaus_and_checkpoints(tmp_path):
    model, saved = small_model(), []

    def arguments():
        saved.append(tmp_path / f"{len(saved)}.keras")
        watchers = [
            callbacks.ReduceLROnPlateau(patience=1, factor=0.5),
            callbacks.ModelCheckpoint(saved[-1], save_best_only=True),
            callbacks.EarlyStopping(patience=3, restore_best_weights=True),
        ]
        return BASE | {"epochs": 30, "validation_data": (X, (Y + 1) % 3), "callbacks": watchers}

    history = assert_fits_alike(model, arguments)
    assert len(history["loss"]) < 30
    assert history["learning_rate"][-1] < history["learning_rate"][0]
    expected, *ours = (keras.saving.load_model(path)(X).numpy() for path in saved)
    for outputs in ours:
        assert_same_outputs(outputs, expected)


class Meddler(callbacks.Callback):
    """Reads and writes after each batch: through Keras, and through functions that were traced before."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def on_train_batch_begin(self, batch, logs):
        self.model.optimizer.learning_rate = 0.01 * (1 + batch)

    def on_train_batch_end(self, batch, logs):
        self.seen.append([batch, logs["loss"], np.abs(self.model.predict_on_batch(X)).sum()])
        if batch == 1:
            self.model.set_weights([0.9 * weight for weight in self.model.get_weights()])
        if batch == 2:
            self.model.train_on_batch(X[:16], Y[:16])
        self.model.stop_training = len(self.seen) == 10

    def on_test_batch_end(self, batch, logs):
        self.last_test = batch


def test_batch_callbacks_read_and_write():
    meddlers = []

    def arguments():
        meddlers.append(Meddler())
        return BASE | {"callbacks": meddlers[-1:], "validation_data": (X, Y)}

    assert_fits_alike(small_model(), arguments, replicas=[2])
    np.testing.assert_allclose(meddlers[1].seen, meddlers[0].seen, rtol=1e-4)
    assert [meddler.last_test for meddler in meddlers] == [3, 3]


def test_weights_are_not_copied_for_a_callback_that_does_not_read_them(monkeypatch):
    taken, take, model = [], Mirror.take, small_model()
    monkeypatch.setattr(Mirror, "take", lambda mirror: (taken.append(id(mirror.handle)), take(mirror)))
    losses = []
    logger = callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: losses.append(logs["loss"]))
    # Whole batches only, as tracing a short one is a use of the weights.
    ringstep.fit(model, X, Y, 10, 3, verbose=0, callbacks=[logger])
    assert len(losses) == 15
    assert [taken.count(id(weight.handle)) for weight in model.weights] == [1] * 4


@pytest.mark.parametrize("verbose", [1, 2])
def test_progress_is_shown(capsys, verbose):
    history = ringstep.fit(small_model(), **BASE, verbose=verbose)
    shown = capsys.readouterr().out
    assert all(part in shown for part in ("Epoch 3/3", "4/4", f"loss: {history.history['loss'][-1]:.4f}"))
    assert (history.epoch, history.params["steps"]) == ([0, 1, 2], 4)


def test_a_failed_step_leaves_the_steps_before_it():
    labels, ours, theirs = np.where(np.arange(len(Y)) == 40, 7, Y), small_model(), small_model()
    with pytest.raises(ringstep.errors.InvalidArgumentError, match="7"):
        ringstep.fit(ours, X, labels, 16, shuffle=False, verbose=0)
    theirs.fit(X[:32], Y[:32], 16, shuffle=False, verbose=0)
    assert ours.optimizer.iterations == 2
    assert_same_outputs(ours(X).numpy(), theirs(X).numpy())


MEMBER = """
import json, os, sys, tensorflow as tf, ringstep
from harness.fitting import X, Y, small_model
model, rank = small_model(), int(os.environ["RINGSTEP_RANK"])
model.set_weights([weight + rank for weight in model.get_weights()])
ringstep.fit(model, X, Y, 25, 2, verbose=0)
history = ringstep.fit(model, tf.data.Dataset.from_tensor_slices((X + rank, Y)).batch(25), epochs=2, verbose=0)
print(json.dumps(history.history), flush=True)
ringstep.fit(model, X + rank, Y, 25, verbose=0)
"""


def test_a_job_trains_as_rank_0_would_alone(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    paths = os.pathsep.join([str(Path(__file__).parents[1]), os.environ["PYTHONPATH"]])
    job = {"RINGSTEP_SIZE": "2", "RINGSTEP_ADDRESS": address, "HOME": str(tmp_path), "PYTHONPATH": paths}
    with ExitStack() as stack:
        members = [
            stack.enter_context(running([sys.executable, "-c", MEMBER], env=os.environ | job | {"RINGSTEP_RANK": rank}))
            for rank in "01"
        ]
        model = small_model()
        model.fit(X, Y, 25, 2, verbose=0)
        expected = model.fit(X, Y, 25, 2, verbose=0, shuffle=False).history
        for member in members:
            output, messages = member.communicate(timeout=DEADLINE_SECONDS)
            assert output, messages
            assert_same_history(json.loads(output), expected)
            assert member.returncode == 1
    assert "rank 1 has other data" in messages
