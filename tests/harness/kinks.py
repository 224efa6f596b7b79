"""Finds a batch whose gradient does not depend on rounding.

A ReLU input within rounding of zero gets a slope of 0 in one correct program and 1 in another. Behind batch
normalization, whose gradients mostly cancel, one such input changes an update by more than the tolerance.
"""

from functools import cache

import keras
import numpy as np
import tensorflow as tf

CLEARANCE = 1e-5  # About ten times the rounding error of a normalized activation.
ATTEMPTS = 5000


@cache
def rows_clear_of_kinks(subject, count):
    """`count` rows that, as one batch in Keras, give no `ReLU` layer an input near zero."""
    relus = [layer for layer in subject.model.layers if isinstance(layer, keras.layers.ReLU)]
    probe = keras.Model(subject.model.input, [relu.input for relu in relus])

    @tf.function(autograph=False)
    def clearance(inputs):
        return tf.reduce_min([tf.reduce_min(tf.abs(values)) for values in probe(inputs, training=True)])

    random = np.random.default_rng(0)
    batches = (tuple(random.choice(len(subject.labels), count, replace=False)) for _ in range(ATTEMPTS))
    rows = next(rows for rows in batches if clearance(subject.keras_inputs(rows)) > CLEARANCE)
    subject.reset()
    return rows
