"""A stateful random op moves through its stream as TensorFlow's does, call after call, on one replica and on three."""

import pytest
import tensorflow as tf

from harness.gradients import check, eagerly

OPS, SEEDS = tf.raw_ops, {"seed": 11, "seed2": 5}


def classes(sampler, x):
    true_classes = tf.argmax(x, 1)[:, None]
    sampled, *counts = sampler(true_classes=true_classes, num_true=1, num_sampled=4, unique=True, range_max=6, **SEEDS)
    return tf.concat([tf.cast(sampled, tf.float32), counts[0][:, 0], counts[1]], 0)


DRAWS = {
    "dropout": lambda x: x * tf.cast(OPS.RandomUniform(shape=tf.shape(x), dtype=tf.float32, **SEEDS) > 0.4, x.dtype),
    "normal": lambda x: x + OPS.RandomStandardNormal(shape=tf.shape(x), dtype=tf.float32, **SEEDS),
    "truncated": lambda x: x + OPS.TruncatedNormal(shape=tf.shape(x), dtype=tf.float32, **SEEDS),
    "bounded": lambda x: OPS.ParameterizedTruncatedNormal(
        shape=[5, 3], means=x[:, 0], stdevs=1.0, minvals=-1.0, maxvals=2.0, **SEEDS
    ),
    "integers": lambda x: OPS.RandomUniformInt(shape=[7], minval=0, maxval=99, **SEEDS),
    "shuffle": lambda x: OPS.RandomShuffle(value=tf.reshape(x, [-1]), **SEEDS),
    "multinomial": lambda x: OPS.Multinomial(logits=x, num_samples=6, **SEEDS),
    "gamma": lambda x: OPS.RandomGamma(shape=[2], alpha=tf.exp(x), **SEEDS),
    "poisson": lambda x: OPS.RandomPoissonV2(shape=[2], rate=x * x * 9, **SEEDS),
    "log_uniform": lambda x: classes(OPS.LogUniformCandidateSampler, x),
    "learned": lambda x: classes(OPS.LearnedUnigramCandidateSampler, x),
}


@pytest.mark.parametrize("name", DRAWS)
def test_later_calls_go_on_where_tensorflows_do(program, name):
    def thrice(x, w):
        return [tf.map_fn(lambda _: tf.cast(DRAWS[name](x), tf.float32), w, parallel_iterations=1)]

    check(program, thrice, eagerly(tf.function(thrice, autograph=False)))
