"""Models as people have them fine-tune as they do in Keras, and TensorFlow reloads the results."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from harness.agreement import Training, assert_same_outputs, assert_same_training
from harness.kinks import rows_clear_of_kinks, without_kinks
from harness.program import CROSS_ENTROPY
from harness.subject import ONE_STEP, PlainExport, Recipe, Subject

ROWS, CLASSES, SIDE = 12, 5, 48
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.uniform(-1, 1, size=(ROWS, SIDE, SIDE, 3)).astype(np.float32)
LABELS = RANDOM.integers(CLASSES, size=ROWS, dtype=np.int32)


@pytest.fixture(scope="module")
def mobilenet():
    """MobileNetV2 under a new head. Its statistics are those of some images, as a trained network's would be."""
    keras.utils.set_random_seed(0)
    image = keras.Input((SIDE, SIDE, 3), name="x")
    base = keras.applications.MobileNetV2((SIDE, SIDE, 3), 0.35, False, None, image, "avg")
    norms = [layer for layer in base.layers if isinstance(layer, keras.layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0.0
    base(np.random.default_rng(1).uniform(-1, 1, (32, SIDE, SIDE, 3)), training=True)
    for norm in norms:
        norm.momentum = 0.9
    return keras.Model(image, keras.layers.Dense(CLASSES, name="head")(base.output))


def assert_tensorflow_reloads(program, subject, training):
    (reloaded,) = tf.saved_model.load(str(program.folder / "trained")).signatures["serving_default"](x=IMAGES).values()
    for variable, value in zip(subject.model.variables, training.after, strict=True):
        variable.assign(value)
    assert_same_outputs(reloaded.numpy(), subject.keras_outputs())


def assert_fine_tunes(program, subject, recipe, frozen=(), **options):
    assert subject.exported.exists(), "it must be traced before Keras freezes anything"
    expected = subject.fit(recipe, recipe.keras_optimizer(), frozen)
    for replicas in (1, 3):
        ours = subject.by_ringstep(program, recipe, replicas=replicas, **options)
        assert_same_training(ours, expected)
    assert_tensorflow_reloads(program, subject, ours)


def test_a_new_head_on_a_plain_export_of_mobilenet(program, mobilenet, tmp_path):
    subject, recipe = PlainExport(tmp_path, mobilenet, {"x": IMAGES}, LABELS), Recipe("sgd", 0.01, epochs=20)
    assert_fine_tunes(program, subject, recipe, mobilenet.layers[:-1], freeze="*", unfreeze="head")


def test_the_upper_blocks_of_mobilenet(program, mobilenet, tmp_path):
    subject, upper = Subject(tmp_path, mobilenet, {"x": IMAGES}, LABELS), ("block_15", "block_16", "Conv_1", "head")
    frozen = tuple(layer for layer in mobilenet.layers if not layer.name.startswith((*upper, "out_relu")))
    recipe = replace(ONE_STEP, rows=rows_clear_of_kinks(subject, 6, frozen))
    assert_fine_tunes(program, subject, recipe, frozen, freeze="*", unfreeze=[f"{name}*" for name in upper])


def test_all_of_mobilenet_without_kinks(program, mobilenet, tmp_path):
    """No batch is clear of all 35 ReLUs' kinks, and with them Keras itself is up to 2e-2 from float64."""
    assert_fine_tunes(program, Subject(tmp_path, without_kinks(mobilenet), {"x": IMAGES}, LABELS), ONE_STEP)


def legacy_model():
    """It has both of legacy Keras's batch normalizations: the fused one on images, and the plain one."""
    tf_keras.utils.set_random_seed(1)
    layers, penalty = tf_keras.layers, tf_keras.regularizers.L2(0.01)
    model = tf_keras.Sequential(
        [
            layers.Input((SIDE, SIDE, 3), name="x"),
            layers.Conv2D(6, 5, 8, activation="elu", kernel_regularizer=penalty, name="base_conv"),
            layers.BatchNormalization(name="base_fused"),
            layers.Flatten(),
            layers.Dense(16, "tanh", kernel_regularizer=penalty, name="hidden"),
            layers.BatchNormalization(name="base_plain"),
            layers.Dropout(0.4, name="dropout"),
            layers.Dense(CLASSES, "softmax", name="head"),
        ]
    )
    # Each trace would take the next seed, so the saved one would draw other masks than `fit` does.
    model.get_layer("dropout")._random_generator.make_legacy_seed = lambda: 7
    return model


@pytest.mark.parametrize("freeze", [None, "base_*"])
def test_a_legacy_model_with_dropout_and_a_penalty(program, tmp_path, freeze):
    model = legacy_model()
    model.save(tmp_path / "legacy")
    weights = model.weights
    names, before = [weight.name for weight in weights], [weight.numpy() for weight in weights]
    for layer in model.layers:
        layer.trainable = not (freeze and layer.name.startswith("base_"))
    model.compile(tf_keras.optimizers.SGD(0.05), CROSS_ENTROPY)
    losses = model.fit(IMAGES, LABELS, batch_size=7, epochs=10, shuffle=False, verbose=0).history["loss"]
    expected = Training(losses, names, before, [weight.numpy() for weight in weights])

    options = {"data": program.npz("data.npz", x=IMAGES, y=LABELS), "label": "y", "loss": CROSS_ENTROPY}
    options |= {"optimizer": "sgd", "learning_rate": 0.05, "batch_size": 7, "epochs": 10, "no_shuffle": True}
    for runner, replicas in [(program, 1), (program, 3), (program.launched(2), 1)]:
        epochs = runner.json_lines(
            "train", "legacy", **options, freeze=freeze, replicas=replicas, output="trained", overwrite=True
        )
        reloaded = tf_keras.models.load_model(tmp_path / "trained", compile=False)
        assert_same_training(Training([it["loss"] for it in epochs], names, before, reloaded.get_weights()), expected)
    assert_same_outputs(reloaded(IMAGES).numpy(), model(IMAGES).numpy())
