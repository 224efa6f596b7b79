"""Gradients through the ops' primitives, and through their gradient ops, against Keras: one model per kind of layer."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from harness.agreement import assert_same_training
from harness.subject import MODES, ONE_STEP, Subject

ROWS, CLASSES = 7, 3
KINKED = ["relu", "relu6", "leaky_relu", "elu", "selu", "softplus", "softsign", "hard_sigmoid", "gelu", "mish"]


def ties():
    """Each branch starts at exactly 0, where only a convention decides the gradient."""
    functions = [*map(layers.Activation, KINKED), layers.PReLU(), ops.abs, ops.log_softmax]
    functions += [lambda x: ops.maximum(x, 0), lambda x: ops.clip(x, 0, 1), lambda x: ops.max(x, 1, keepdims=True)]
    functions += [lambda x: ops.prod(x + np.float32([0, 1, 2]), 1, keepdims=True), lambda x: ops.top_k(x, 2)[0]]
    return (4,), [[layers.Dense(3, kernel_initializer="zeros"), function] for function in functions]


def images():
    last = [
        layers.Conv2DTranspose(2, 3, strides=2, padding="same"),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.Resizing(4, 9, "nearest"),
        layers.Cropping2D(((1, 0), (2, 1))),
        layers.GroupNormalization(2),
        layers.GaussianNoise(0.5),
        lambda x: ops.pad(x, [[0, 0], [1, 2], [2, 0], [0, 0]], "reflect"),
    ]
    solid = [layers.Reshape((3, 2, 5, 4)), layers.Conv3D(2, 2, padding="same"), layers.MaxPooling3D((1, 2, 2))]
    return (6, 5, 2), [[layers.Conv2D(4, 1), *rest] for rest in [*([layer] for layer in last), solid]]


def sequences():
    attention = layers.MultiHeadAttention(2, 3)
    last = [
        lambda x: attention(x, x, use_causal_mask=True),
        layers.EinsumDense("abc,bcd->abd", (5, 2)),
        layers.GRU(3, unroll=True),
        layers.UnitNormalization(),
        lambda x: ops.cumsum(ops.flip(x, 1), 1),
        lambda x: ops.sort(x, 1),
        lambda x: ops.logsumexp(x, 2),
    ]
    return (5, 3), [[layers.Dense(4), layer] for layer in last]


@pytest.fixture(scope="module", params=[ties, images, sequences])
def subject(request, tmp_path_factory):
    keras.utils.set_random_seed(0)
    shape, branches = request.param()
    x, ends = keras.Input(shape, name="x"), []
    for branch in branches:
        y = x
        for layer in branch:
            y = layer(y)
        ends.append(layers.Flatten()(y))
    model = keras.Model(x, layers.Dense(CLASSES)(layers.Concatenate()(ends)))
    random = np.random.default_rng(0)
    inputs = {"x": random.normal(size=(ROWS, *shape)).astype(np.float32)}
    return Subject(tmp_path_factory.mktemp("model"), model, inputs, random.integers(CLASSES, size=ROWS, dtype=np.int32))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("replicas", [1, 3])
def test_one_step_matches_keras(program, subject, mode, replicas):
    assert_same_training(subject.by_ringstep(program, ONE_STEP, mode, replicas=replicas), subject.by_keras(ONE_STEP))
