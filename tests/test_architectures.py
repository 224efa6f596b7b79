"""Models unlike the benchmark's: odd sizes, other layers, several inputs."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from bench.workloads import WORKLOADS
from harness.agreement import assert_same_outputs, assert_same_training
from harness.kinks import without_kinks
from harness.subject import MODES, ONE_STEP, Subject

ROWS, CLASSES, IDS = 11, 5, 13


def odd_convolutions():
    image = keras.Input((17, 13, 3), name="image")
    x = layers.Conv2D(7, (5, 3), strides=(2, 1), padding="same", activation="relu")(image)
    x = layers.MaxPooling2D(3, strides=2, padding="same")(x)
    x = layers.Conv2D(19, 3, dilation_rate=2, padding="same", activation="elu")(x)
    x = layers.Conv2D(33, 2, activation="tanh")(layers.ZeroPadding2D(((1, 0), (0, 2)))(x))
    return image, layers.Flatten()(layers.AveragePooling2D(2, padding="same")(x))


def depthwise():
    image = keras.Input((12, 10, 5), name="image")
    x = layers.DepthwiseConv2D(3, strides=2, padding="same", depth_multiplier=2, use_bias=False)(image)
    x = layers.ReLU(6)(layers.BatchNormalization()(x))
    x = layers.SeparableConv2D(9, 3, activation="hard_swish")(x)
    gate = layers.Dense(9, "sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(x))
    return image, layers.GlobalMaxPooling2D()(x * gate)


def group_norms():
    """Large enough for each example's scales and totals to be laid out."""
    image = keras.Input((37, 29, 3), name="image")
    fine = layers.Activation("silu")(layers.GroupNormalization(3)(layers.Conv2D(15, 3, padding="same")(image)))
    x = layers.GroupNormalization(-1)(layers.Conv2D(7, 3, padding="same", use_bias=False)(fine))
    return image, layers.GlobalAveragePooling2D()(layers.Concatenate()([layers.ELU()(x), fine]))


def sequence_convolutions():
    signal = keras.Input((23, 3), name="signal")
    x = layers.Conv1D(6, 5, padding="causal", activation="relu")(signal)
    x = layers.MaxPooling1D(2)(layers.SpatialDropout1D(0.3)(x))
    x = layers.LeakyReLU(0.1)(layers.Conv1D(11, 3, strides=2)(x))
    return signal, layers.GlobalAveragePooling1D()(x)


def several_inputs():
    user, item = (keras.Input((3,), dtype=dtype, name=name) for name, dtype in (("user", "int32"), ("item", "int64")))
    numbers = keras.Input((7,), name="numbers")
    shared = layers.Embedding(IDS, 5)
    x = layers.Concatenate()([layers.Flatten()(shared(user) * shared(item)), layers.BatchNormalization()(numbers)])
    return [user, item, numbers], layers.Dropout(0.2)(layers.Dense(21, "softplus")(x))


def frozen_layer():
    features = keras.Input((7,), name="features")
    x = layers.Dense(3, "selu")(features)
    x = layers.BatchNormalization(trainable=False)(layers.Dense(17, "relu", trainable=False)(x))
    return features, layers.LayerNormalization()(x)


def swish():
    features = keras.Input((7,), name="features")
    return features, layers.Dense(9, "swish")(features)


@tf.custom_gradient
def reversed_and_scaled(x, scale):
    """Its gradient is no derivative, uses an intermediate value, and skips an input."""
    squashed = tf.tanh(x)
    return squashed * scale, lambda arriving: (-arriving * (squashed + 2), None)


def custom_gradient():
    features = keras.Input((7,), name="features")
    x, scale = (layers.Dense(5, "silu")(features) for _ in range(2))
    return features, layers.Lambda(lambda pair: reversed_and_scaled(*pair), output_shape=(5,))([x, scale]) + scale


ARCHITECTURES = [
    odd_convolutions,
    depthwise,
    group_norms,
    sequence_convolutions,
    several_inputs,
    frozen_layer,
    swish,
    custom_gradient,
]


def subject_of(architecture, folder):
    keras.utils.set_random_seed(0)
    inputs, features = architecture()
    model = keras.Model(inputs, layers.Dense(CLASSES)(features))
    random = np.random.default_rng(0)

    def examples(x):
        shape = (ROWS, *x.shape[1:])
        return (random.normal(size=shape) if x.dtype == "float32" else random.integers(IDS, size=shape)).astype(x.dtype)

    labels = random.integers(CLASSES, size=ROWS, dtype=np.int32)
    return Subject(folder, model, {x.name: examples(x) for x in model.inputs}, labels)


@pytest.fixture(scope="module", params=ARCHITECTURES)
def subject(request, tmp_path_factory):
    return subject_of(request.param, tmp_path_factory.mktemp("model"))


def test_run_matches_tensorflow(program, subject):
    assert_same_outputs(program.run(subject.exported, subject.inputs)["output"], subject.keras_outputs())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("replicas", [1, 3])
def test_one_step_matches_keras(program, subject, mode, replicas):
    assert_same_training(subject.by_ringstep(program, ONE_STEP, mode, replicas=replicas), subject.by_keras(ONE_STEP))


def test_a_whole_batch_of_resnet_without_kinks(program, tmp_path):
    """With ELU, whose slope is continuous, one step can be compared at the size that the benchmark runs."""
    resnet = WORKLOADS["resnet"]
    x, y = resnet.examples(resnet.batch_size)
    subject = Subject(tmp_path, without_kinks(resnet.model()), {"x": x}, y)
    for mode, replicas in (("label", 1), ("label", 2), ("step", 3)):
        assert_same_training(
            subject.by_ringstep(program, ONE_STEP, mode, replicas=replicas), subject.by_keras(ONE_STEP)
        )
