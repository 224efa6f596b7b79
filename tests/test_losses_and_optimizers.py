"""Each loss and optimizer has Keras's formula and defaults."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from keras import layers, losses

from harness.agreement import LOSS_TOLERANCE, assert_same_training, assert_same_updates
from harness.program import CROSS_ENTROPY
from harness.subject import ONE_STEP, PlainExport, Recipe

ROWS, FEATURES, WIDTH = 24, 6, 4
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(ROWS, FEATURES)).astype(np.float32)
CLASSES = RANDOM.integers(WIDTH, size=ROWS, dtype=np.int32)
SOFT_CLASSES = RANDOM.dirichlet(np.ones(WIDTH), ROWS).astype(np.float32)
FLAGS = RANDOM.integers(2, size=(ROWS, WIDTH)).astype(np.float32)
NUMBERS = RANDOM.normal(size=(ROWS, WIDTH)).astype(np.float32) * 2  # On both sides of Huber's bend.


def dense(activation=None, width=WIDTH):
    return lambda hidden: layers.Dense(width, activation)(hidden)


def mixture(activation):
    """Probabilities that have no logits."""
    return lambda hidden: (dense(activation)(hidden) + dense(activation)(hidden)) / 2


def small_model(folder, head, labels, loss, from_logits=None):
    keras.utils.set_random_seed(0)
    x = keras.Input((FEATURES,), name="x")
    # Large weights make their decay stand out from the tolerance.
    hidden = layers.Dense(9, "tanh", kernel_initializer=keras.initializers.RandomNormal(stddev=1))(x)
    classes = {
        CROSS_ENTROPY: losses.SparseCategoricalCrossentropy,
        "categorical_crossentropy": losses.CategoricalCrossentropy,
        "binary_crossentropy": losses.BinaryCrossentropy,
    }
    keras_loss = loss if from_logits is None else classes[loss](from_logits=from_logits)
    return PlainExport(folder, keras.Model(x, head(hidden)), {"x": X}, labels, loss, keras_loss)


# name: the output layer, the labels, the loss, and whether the output is logits
LOSSES = {
    "sparse_logits": (dense(), CLASSES, CROSS_ENTROPY, True),
    "sparse_softmax": (dense("softmax"), CLASSES, CROSS_ENTROPY, False),
    "sparse_int64_column": (dense(), CLASSES.astype(np.int64)[:, None], CROSS_ENTROPY, True),
    "categorical_logits": (dense(), SOFT_CLASSES, "categorical_crossentropy", True),
    "categorical_softmax": (dense("softmax"), np.eye(WIDTH)[CLASSES], "categorical_crossentropy", False),
    "binary_logits": (dense(), FLAGS, "binary_crossentropy", True),
    "binary_sigmoid": (dense("sigmoid"), FLAGS, "binary_crossentropy", False),
    "binary_one_column": (dense("sigmoid", 1), CLASSES % 2, "binary_crossentropy", False),
    "mse": (dense(), NUMBERS, "mse"),
    "mse_one_column": (dense(width=1), NUMBERS[:, 0], "mse"),
    "mae": (dense(), NUMBERS, "mae"),
    "huber": (dense(), NUMBERS, "huber"),
}


@pytest.mark.parametrize("case", LOSSES)
def test_loss(program, tmp_path, case):
    subject = small_model(tmp_path, *LOSSES[case])
    expected = subject.by_keras(ONE_STEP)
    assert_same_training(subject.by_ringstep(program, ONE_STEP), expected)

    data = program.npz("test.npz", x=X, y=subject.labels)
    (result,) = program.json_lines("evaluate", subject.exported, data=data, label="y", loss=subject.loss)
    assert result["loss"] == pytest.approx(expected.losses[0], rel=LOSS_TOLERANCE)


@pytest.mark.parametrize(
    ("head", "labels", "loss", "from_logits"),
    [
        (mixture("softmax"), CLASSES, CROSS_ENTROPY, False),
        (mixture("softmax"), SOFT_CLASSES, "categorical_crossentropy", False),
        (mixture("sigmoid"), FLAGS, "binary_crossentropy", False),
        (mixture("softmax"), CLASSES, CROSS_ENTROPY, True),
    ],
    ids=["sparse", "categorical", "binary", "as_logits"],
)
def test_from_logits_overrides_the_graph(program, tmp_path, head, labels, loss, from_logits):
    subject = small_model(tmp_path, head, labels, loss, from_logits)
    ours = subject.by_ringstep(program, ONE_STEP, from_logits=str(from_logits).lower())
    assert_same_training(ours, subject.by_keras(ONE_STEP))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return small_model(tmp_path_factory.mktemp("classifier"), *LOSSES["sparse_logits"])


@pytest.mark.parametrize("learning_rate", [None, 0.02])
@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw", "rmsprop"])
def test_optimizer(program, classifier, optimizer, learning_rate):
    recipe = Recipe(optimizer, learning_rate, epochs=7, batch_size=10)
    assert_same_training(classifier.by_ringstep(program, recipe), classifier.by_keras(recipe))


@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [("sgd", {"momentum": 0.9}), ("rmsprop", {"momentum": 0.5}), ("sgd", {"weight_decay": 0.1})],
    ids=str,
)
def test_optimizer_settings(program, classifier, optimizer, settings):
    recipe = Recipe(optimizer, epochs=7, batch_size=10, **settings)
    assert_same_training(classifier.by_ringstep(program, recipe), classifier.by_keras(recipe))


def test_adam_is_the_default(program, classifier):
    recipe = Recipe("adam", epochs=7, batch_size=10)
    assert_same_training(classifier.by_ringstep(program, recipe, optimizer=None), classifier.by_keras(recipe))


def test_the_tolerance_tells_adam_from_adamw(classifier):
    adam = Recipe("adam", epochs=7, batch_size=10)
    with pytest.raises(AssertionError, match="off by"):
        assert_same_updates(classifier.by_keras(adam), classifier.by_keras(replace(adam, optimizer="adamw")))
