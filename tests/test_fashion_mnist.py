"""A real model learns real data."""

import os

import numpy as np
import pytest
import tensorflow as tf

from bench.data import FASHION_MNIST, fashion_mnist
from harness.agreement import LOSS_TOLERANCE
from harness.program import CROSS_ENTROPY


@pytest.mark.skipif(
    not FASHION_MNIST.is_dir() and "CI" not in os.environ,
    reason="install Debian's dataset-fashion-mnist, or set FASHION_MNIST to the folder with the four .gz files",
)
def test_cnn_passes_88_percent_and_tensorflow_agrees(program, workload):
    (x, y), (test_x, test_y) = fashion_mnist("train"), fashion_mnist("t10k")
    train, test = program.npz("train.npz", x=x, y=y), program.npz("test.npz", x=test_x, y=test_y)
    task = {"label": "y", "loss": CROSS_ENTROPY}
    schedule = {"epochs": 6, "batch_size": 128, "learning_rate": 0.002}
    model = workload("cnn").exported
    last = program.json_lines("train", model, data=train, validation=test, output="trained", **task, **schedule)[-1]
    assert last["validation_accuracy"] > 0.88

    serve = tf.saved_model.load(str(program.folder / "trained")).signatures["serving_default"]
    logits = np.concatenate([serve(x=images)["output"] for images in np.split(test_x, 20)])
    accuracy = np.mean(logits.argmax(1) == test_y)
    loss = np.mean(tf.nn.sparse_softmax_cross_entropy_with_logits(test_y, logits))
    ranked = np.sort(logits)
    decided_by_rounding = np.mean(ranked[:, -1] - ranked[:, -2] < 1e-5)

    (evaluated,) = program.json_lines("evaluate", "trained", data=test, **task)
    assert accuracy > 0.88
    assert [last["validation_accuracy"], evaluated["accuracy"]] == pytest.approx(
        [accuracy] * 2, abs=decided_by_rounding + 1e-6
    )
    assert [last["validation_loss"], evaluated["loss"]] == pytest.approx([loss] * 2, rel=LOSS_TOLERANCE)
