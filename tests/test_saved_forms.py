"""`train --label` finds a model's training behaviour in each form that Keras saves, or says that it is lost."""

import keras
import numpy as np
import pytest
import tf_keras

from harness.agreement import Training, assert_same_outputs, assert_same_training
from harness.program import CROSS_ENTROPY
from harness.subject import ONE_STEP, PlainExport

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(20, 6)).astype(np.float32)
Y = RANDOM.integers(3, size=20, dtype=np.int32)


def plain_export(folder, layer):
    keras.utils.set_random_seed(0)
    x = keras.Input((6,), name="x")
    logits = keras.layers.Dense(3)(layer(keras.layers.Dense(8, "tanh")(x)))
    return PlainExport(folder, keras.Model(x, logits), {"x": X}, Y)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [(lambda: keras.layers.Dropout(0.5), "dropout"), (keras.layers.BatchNormalization, "batch")],
    ids=["dropout", "batch_normalization"],
)
def test_a_plain_export_that_lost_its_training_mode_is_refused(program, tmp_path, layer, cause):
    subject = plain_export(tmp_path, layer())
    model, options = subject.train_call(program, ONE_STEP, "label")
    program.refuses("train", model, naming=[cause, "ringstep.export", "--signature serving_default"], **options)


def test_a_plain_export_trains_in_inference_mode_when_asked(program, tmp_path):
    ours = plain_export(tmp_path, keras.layers.Dropout(0.5)).by_ringstep(program, ONE_STEP, signature="serving_default")
    ours.after = [value for value in ours.after if value.dtype.kind == "f"]
    assert_same_training(ours, plain_export(tmp_path, keras.layers.Identity()).by_keras(ONE_STEP))


def test_a_plain_export_keeps_its_frozen_layer(program, tmp_path):
    keras.utils.set_random_seed(0)
    x = keras.Input((6,), name="x")
    model = keras.Model(x, keras.layers.Dense(3)(keras.layers.Dense(8, "tanh", trainable=False)(x)))
    subject = PlainExport(tmp_path, model, {"x": X}, Y)
    assert_same_training(subject.by_ringstep(program, ONE_STEP), subject.by_keras(ONE_STEP))


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_legacy_save_keeps_its_penalty_batch_statistics_and_frozen_layer(program, tmp_path, replicas):
    tf_keras.utils.set_random_seed(0)
    layers = tf_keras.layers
    model = tf_keras.Sequential(
        [
            layers.Input((6,), name="x"),
            layers.Dense(8, "tanh", kernel_regularizer=tf_keras.regularizers.L2(0.05)),
            layers.BatchNormalization(),
            layers.Dense(5, "relu", trainable=False),
            layers.Dense(3, "softmax"),
        ]
    )
    model.save(tmp_path / "legacy")
    (outputs,) = program.run("legacy", {"x": X}).values()
    assert_same_outputs(outputs, model(X).numpy())

    names, before = [weight.name for weight in model.weights], model.get_weights()
    model.compile(tf_keras.optimizers.SGD(1.0), CROSS_ENTROPY)
    expected = Training([model.train_on_batch(X, Y)], names, before, model.get_weights())

    options = {"data": program.npz("data.npz", x=X, y=Y), "label": "y", "loss": CROSS_ENTROPY, "output": "trained"}
    (epoch,) = program.json_lines(
        "train", "legacy", optimizer="sgd", learning_rate=1, batch_size=len(X), epochs=1, replicas=replicas, **options
    )
    after = tf_keras.models.load_model(tmp_path / "trained", compile=False).get_weights()
    assert_same_training(Training([epoch["loss"]], names, before, after), expected)
