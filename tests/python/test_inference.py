"""What calls keep of a model's weights never outlives a change to them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import ringstep
from harness.agreement import assert_same_outputs

IMAGES = np.random.default_rng(0).normal(size=(12, 64, 64, 3)).astype("float32")


@pytest.fixture
def network():
    keras.utils.set_random_seed(0)

    def normalized(layer, x):
        return layers.BatchNormalization(moving_mean_initializer="normal", beta_initializer="normal")(layer(x))

    x = images = keras.Input(IMAGES.shape[1:], name="images")
    x = layers.ReLU()(normalized(layers.Conv2D(35, 5), layers.ZeroPadding2D(2)(x)))
    wide = layers.ReLU(6.0)(normalized(layers.Conv2D(100, 1), x))
    wide = keras.activations.swish(normalized(layers.DepthwiseConv2D(5, padding="same"), wide))
    wide *= layers.Conv2D(100, 1, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(wide))
    x = layers.ReLU()(x + normalized(layers.Conv2D(35, 1), wide))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    x = normalized(layers.Conv2D(50, 3, padding="same"), x)
    x = layers.DepthwiseConv2D(3, 2)(layers.ZeroPadding2D(((0, 1), (0, 1)))(x))
    return keras.Model(images, layers.Dense(300, name="scores")(layers.Flatten()(layers.AveragePooling2D(4)(x))))


def assert_steady(call, reference):
    """The first call packs nothing, the second packs, and the third uses what was packed."""
    for images in (IMAGES[:1], IMAGES):
        first, *later = (np.array(call(images)) for _ in range(3))
        assert_same_outputs(first, np.asarray(reference(images)))
        np.testing.assert_array_equal(later, [first, first])


def test_a_function_sees_each_assignment(network):
    call = ringstep.function(lambda images: network(images, training=False))
    assert_steady(call, network)
    for kind in ("kernel", "moving_variance", "bias"):
        for variable in network.variables:
            if variable.name == kind:
                variable.assign(variable * 0.75 + 0.001)
        assert_steady(call, network)


def test_a_model_sees_what_training_changes(network, tmp_path):
    network.export(tmp_path / "before", verbose=False)
    model = ringstep.load(tmp_path / "before")

    def call(images):
        return next(iter(model.run(images).values()))

    assert_steady(call, network)
    before = call(IMAGES)
    model.fit({"images": IMAGES, "y": before + 1}, label="y", loss="mean_squared_error", signature="serving_default")
    model.save(tmp_path / "after")
    trained = tf.saved_model.load(str(tmp_path / "after"))
    assert_steady(call, trained.serve)
    assert np.abs(call(IMAGES) - before).max() > 0.01
