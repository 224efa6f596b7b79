"""Trains one Keras model with `model.fit` and with `ringstep.fit`, from the same state."""

import keras
import numpy as np

import ringstep
from harness.agreement import LOSS_TOLERANCE, Training, assert_same_updates

ROWS = 50
X = np.random.default_rng(0).normal(size=(ROWS, 6)).astype(np.float32)
Y = (X[:, :3] + X[:, 3:]).argmax(1)


def small_model(optimizer=None, **options):
    keras.utils.set_random_seed(0)
    layers = [keras.Input([6]), keras.layers.Dense(8, "tanh"), keras.layers.Dropout(0.2), keras.layers.Dense(3)]
    model = keras.Sequential(layers)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer or keras.optimizers.Adam(0.02), loss, metrics=["accuracy"], **options)
    return model


def state_of(model):
    return model.variables + model.optimizer.variables


def outcome(model, train):
    """The history that `train` returns and what it did to the model and its optimizer, which are then put back."""
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    before = [variable.numpy() for variable in state_of(model)]
    history = train().history
    after = [variable.numpy() for variable in state_of(model)]
    for variable, value in zip(state_of(model), before, strict=True):
        variable.assign(value)
    return history, Training(history["loss"], [variable.path for variable in state_of(model)], before, after)


def assert_same_history(actual, expected, tolerance=LOSS_TOLERANCE):
    assert list(actual) == list(expected)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=tolerance, equal_nan=False, err_msg=name)


def assert_fits_alike(model, arguments, replicas=(1, 2, 3), tolerance=LOSS_TOLERANCE, with_updates=True):
    """`arguments` are those of `fit`, or a function that makes them afresh."""
    make = arguments if callable(arguments) else lambda: arguments
    history, training = outcome(model, lambda: model.fit(**make(), verbose=0))
    for count in replicas:
        ours = outcome(model, lambda count=count: ringstep.fit(model, **make(), verbose=0, replicas=count))
        assert_same_history(ours[0], history, tolerance)
        if with_updates:
            assert_same_updates(ours[1], training)
    return history
