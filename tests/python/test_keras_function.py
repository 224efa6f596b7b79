"""`ringstep.function` behaves as `tf.function` does."""

import gc
import weakref
from collections import namedtuple

import numpy as np
import pytest
import tensorflow as tf

import ringstep
from harness.agreement import assert_same_outputs
from harness.fitting import X, Y, small_model

Pair = namedtuple("Pair", "left right")


def assert_same(actual, expected):
    tf.nest.assert_same_structure(actual, expected, expand_composites=True)
    for ours, theirs in zip(*(tf.nest.flatten(each, True) for each in (actual, expected)), strict=True):
        assert type(ours) is type(theirs)
        if theirs is not None:
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            compare = assert_same_outputs if theirs.dtype.is_floating else np.testing.assert_array_equal
            compare(np.asarray(ours), np.asarray(theirs))


def test_nested_arguments_and_results():
    offset = tf.constant(X[0])

    def compute(pair, table, *, scale=2.0, ragged=None):
        total = tf.constant(0.0)
        for row in pair.left:
            if row[0] > 0:
                total += row[1]
        text = tf.strings.join([table["b"], "!"])
        return {"sum": Pair(pair.left * scale + offset, None), "rest": [total, table["a"][1] + 1, text, 3, ragged * 2]}

    ragged = tf.ragged.constant([[1.0, 2.0], [], [3.0]])
    arguments = (Pair(X, "unused"), {"b": tf.constant("é\0"), "a": [None, np.int16(4)]})
    for keywords in ({"ragged": ragged}, {"scale": -1, "ragged": ragged[:2]}):
        expected = tf.function(compute)(*arguments, **keywords)
        assert_same(ringstep.function(compute, replicas=3)(*arguments, **keywords), expected)


@pytest.mark.parametrize(
    "options", [{}, {"reduce_retracing": True}, {"input_signature": [tf.TensorSpec([None]), tf.TensorSpec([])]}]
)
def test_it_traces_when_tensorflow_does(options):
    def traces_and_results(decorator):
        shapes = []

        @decorator(**options)
        def scaled(x, factor=1.0):
            shapes.append(x.shape.as_list())
            return x * factor

        calls = [(2, 1.0), (2, 1.0), (3, 1.0), (4, 1.0), (2, 2.0), (2, tf.constant(3.0)), (2, tf.constant(4.0))]
        return shapes, [scaled(tf.ones(size), factor=factor) for size, factor in calls]

    ours, theirs = traces_and_results(ringstep.function), traces_and_results(tf.function)
    assert ours[0] == theirs[0]
    assert_same(ours[1], theirs[1])


def test_variables_stay_in_step_whoever_touches_them(tmp_path):
    def trail(decorator):
        variable, seen = tf.Variable([1.0, 2.0]), []
        theirs = tf.function(lambda: variable.assign(variable * 0.5)).get_concrete_function()
        first, second = decorator(lambda: variable.assign_add([1.0, 3.0])), decorator(lambda v: v.assign(v[::-1]))
        checkpoint = tf.train.Checkpoint(variable=variable)
        path = checkpoint.write(tmp_path / "state")
        actions = [
            *[first, lambda: second(variable)] * 3,
            theirs,
            variable.numpy,
            lambda: variable + 1,
            lambda: variable.scatter_add(tf.IndexedSlices([1.0], [0])),
            lambda: tf.constant(checkpoint.write(path) is None),
            lambda: tf.constant(checkpoint.read(path) is None),
        ]
        for index in np.random.default_rng(0).integers(len(actions), size=200):
            seen.append(np.array(actions[index]()).tolist())
        return seen

    assert trail(ringstep.function) == trail(tf.function)


def test_a_pipeline_sees_current_values():
    variable = tf.Variable(0)
    values = tf.data.Dataset.range(1).map(lambda _: variable.read_value())
    step = ringstep.function(lambda: variable.assign_add(1))
    assert [(int(step()), int(next(iter(values)))) for _ in range(3)] == [(1, 1), (2, 2), (3, 3)]


def test_methods_make_their_own_variables_and_let_go_of_their_objects():
    class Counter:
        count = None

        @ringstep.function
        def add(self, amount):
            if self.count is None:
                self.count = tf.Variable(10)
            return self.count.assign_add(amount)

    one, other = Counter(), Counter()
    assert [int(counter.add(tf.constant(2))) for counter in (one, other, one)] == [12, 12, 14]
    assert (int(one.count), int(Counter().add(1))) == (14, 11)
    gone = weakref.ref(one)
    del one
    gc.collect()
    assert gone() is None


def test_a_training_loop():
    def trained(decorator):
        model = small_model()

        @decorator
        def step(x, y):
            with tf.GradientTape() as tape:
                loss = model.loss(y, model(x, training=True))
            model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
            return loss

        return [step(X[start : start + 16], Y[start : start + 16]) for start in range(0, 50, 16)], model(X)

    assert_same(trained(ringstep.function(replicas=3)), trained(tf.function))


def test_tapes_and_other_traces_see_through_it():
    weight = tf.Variable(3.0)
    square = ringstep.function(lambda x: weight * x * x)
    assert square(tf.constant(2.0)) == 12
    with tf.GradientTape() as tape:
        result = square(tf.constant(2.0))
    assert tape.gradient(result, weight) == 4
    assert ringstep.function(lambda x: square(x) + 1)(tf.constant(1.0)) == 4


def test_tables_and_refusals():
    entries = tf.lookup.KeyValueTensorInitializer(["a", "b"], tf.constant([0, 1], tf.int64))
    static, words = tf.lookup.StaticVocabularyTable(entries, 5), tf.constant(["b", "z", "a"])
    assert_same(ringstep.function(static.lookup)(words), static.lookup(words))
    mutable = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    with pytest.raises(NotImplementedError, match="captures a MutableHashTable"):
        ringstep.function(mutable.lookup)(words)
    batches = iter(tf.data.Dataset.range(3))
    with pytest.raises(NotImplementedError, match="IteratorResource"):
        ringstep.function(lambda: next(batches))()
    with pytest.raises(NotImplementedError, match="PyFunc"):
        ringstep.function(lambda x: tf.numpy_function(np.sin, [x], tf.float32))(X)
