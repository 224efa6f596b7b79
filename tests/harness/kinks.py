"""Finds a batch whose gradient does not depend on rounding.

A ReLU input within rounding of zero gets a slope of 0 in one correct program and 1 in another. Behind batch
normalization, whose gradients mostly cancel, one such input changes an update by more than the tolerance.
"""

from functools import cache

import keras
import numpy as np
import tensorflow as tf

from harness.subject import freezing

CLEARANCE = 1e-5  # About ten times the rounding error of a normalized activation.
ATTEMPTS = 5000


@cache
def rows_clear_of_kinks(subject, count, frozen=()):
    """`count` rows that, as one batch in Keras, give no `ReLU` layer above the frozen ones an input near zero."""
    relus = [layer for layer in subject.model.layers if isinstance(layer, keras.layers.ReLU) and layer not in frozen]
    probe = keras.Model(subject.model.input, [relu.input for relu in relus])

    @tf.function(autograph=False)
    def clearance(inputs):
        # A channel that is dead for the whole batch is exactly zero in every program.
        distances = [tf.where(values == 0, np.inf, tf.abs(values)) for values in probe(inputs, training=True)]
        return tf.reduce_min([tf.reduce_min(each) for each in distances])

    random = np.random.default_rng(0)
    batches = (tuple(random.choice(len(subject.labels), count, replace=False)) for _ in range(ATTEMPTS))
    with freezing(frozen):
        rows = next(rows for rows in batches if clearance(subject.keras_inputs(rows)) > CLEARANCE)
    subject.reset()
    return rows


def without_kinks(model):
    """The same architecture and weights with ELU, whose slope is continuous, in place of ReLU."""

    def smooth(layer):
        return keras.layers.ELU() if isinstance(layer, keras.layers.ReLU) else layer

    return keras.models.clone_model(model, clone_function=smooth)
