"""`ringstep.fit` gives what `model.fit` gives."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import ringstep
from harness.agreement import LOSS_TOLERANCE, assert_same_outputs
from harness.fitting import ROWS, X, Y, assert_fits_alike, assert_same_history, small_model
from harness.kinks import rows_clear_of_kinks

RANDOM = np.random.default_rng(1)
WEIGHTS = RANDOM.uniform(0, 2, ROWS)
IDS = RANDOM.integers(1, 20, (ROWS, 7)) * (np.arange(7) < RANDOM.integers(1, 8, (ROWS, 1)))
BASE = {"x": X, "y": Y, "batch_size": 16, "epochs": 3}


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


@pytest.mark.parametrize("name", ["mlp", "cnn", "resnet", "lstm", "transformer", "recommender"])
def test_workloads(workload, name):
    """`resnet` is held to what test_workloads.py holds it to, for the reasons given there."""
    subject = workload(name)
    model, x, y = subject.model, subject.inputs["x"], subject.labels
    rows = list(rows_clear_of_kinks(subject, 8)) if name == "resnet" else slice(None)
    model.compile(keras.optimizers.SGD(1.0), subject.keras_loss)
    assert_fits_alike(model, {"x": x[rows], "y": y[rows], "batch_size": len(y), "shuffle": False})
    model.compile("adam", subject.keras_loss)
    twenty_steps = {"x": x, "y": y, "batch_size": len(y), "epochs": 20, "shuffle": False}
    assert_fits_alike(model, twenty_steps, tolerance=2e-3 if name == "resnet" else LOSS_TOLERANCE, with_updates=False)
    plans = [plan for trace in model.train_function.ringstep["tracer"].traces.values() for plan in trace.native.plans()]
    assert [(replicas, gathers) for replicas, _, gathers in plans] == [(1, 0), (2, 0), (3, 0)]


def test_several_inputs_and_outputs():
    inputs = {"left": keras.Input([4], name="left"), "right": keras.Input([2], name="right")}
    hidden = layers.BatchNormalization()(layers.Dense(8, "tanh")(layers.concatenate(list(inputs.values()))))
    model = keras.Model(inputs, {"kind": layers.Dense(3, "softmax")(hidden), "size": layers.Dense(1)(hidden)})
    model.compile(
        keras.optimizers.RMSprop(0.01),
        {"kind": "sparse_categorical_crossentropy", "size": "huber"},
        loss_weights={"kind": 1.0, "size": 0.3},
        metrics={"kind": ["accuracy"], "size": ["mae"]},
    )
    data = {"x": {"left": X[:, :4], "right": X[:, 4:]}, "y": {"size": X[:, :1].astype(float), "kind": Y}}
    assert_fits_alike(model, BASE | data | {"sample_weight": WEIGHTS, "validation_split": 0.2})


def test_masking():
    model = keras.Sequential(
        [
            keras.Input([7], dtype="int32"),
            layers.Embedding(20, 5, mask_zero=True),
            layers.Bidirectional(layers.GRU(4, return_sequences=True)),
            layers.Dense(4, "softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", weighted_metrics=["accuracy"])
    assert_fits_alike(model, BASE | {"x": IDS, "y": IDS % 4})


@pytest.mark.parametrize("clipping", ["clipnorm", "global_clipnorm", "clipvalue"])
def test_penalties_constraints_and_clipping(clipping):
    penalized = layers.Dense(8, "tanh", kernel_regularizer="l2", activity_regularizer="l1")
    last = layers.Dense(1, "sigmoid", kernel_constraint=keras.constraints.MaxNorm(0.5))
    model = keras.Sequential([keras.Input([6]), layers.Dense(6, trainable=False), penalized, last])
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9, weight_decay=0.01, **{clipping: 0.05})
    model.compile(optimizer, "binary_crossentropy", metrics=["auc", "precision"])
    assert_fits_alike(model, BASE | {"y": Y % 2, "validation_data": (X[:9], Y[:9] % 2)})


class Autoencoder(keras.Model):
    """A step of its own, with noise, no labels, and a result that is no metric."""

    def __init__(self):
        super().__init__()
        self.encode, self.decode = layers.Dense(4), layers.Dense(6)
        self.seed, self.error = keras.random.SeedGenerator(3), keras.metrics.Mean("loss")

    def call(self, x):
        mean, spread = tf.split(self.encode(x), 2, -1)
        return self.decode(mean + tf.exp(spread) * keras.random.normal(tf.shape(mean), seed=self.seed))

    def train_step(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(self(x) - x))
        gradients = tape.gradient(loss, self.trainable_weights)
        self.optimizer.apply(gradients, self.trainable_weights)
        self.error.update_state(loss)
        return {"loss": self.error.result(), "norm": tf.linalg.global_norm(gradients)}


def test_a_custom_step():
    model = Autoencoder()
    model(X)
    model.compile(keras.optimizers.AdamW(0.01))
    assert_fits_alike(model, BASE | {"y": None})


OPTIMIZERS = {
    "schedule": lambda: keras.optimizers.Nadam(keras.optimizers.schedules.CosineDecay(0.05, 8, warmup_steps=2)),
    "average": lambda: keras.optimizers.Adagrad(0.1, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=5),
    "accumulation": lambda: keras.optimizers.Adamax(0.05, gradient_accumulation_steps=5),
    "loss_scale": lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1), dynamic_growth_steps=4),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers(name):
    assert_fits_alike(small_model(OPTIMIZERS[name]()), BASE, replicas=[2])


class Pieces(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.shift = 0

    def __len__(self):
        return 3

    def __getitem__(self, index):
        rows = slice(index * 10 + self.shift, index * 10 + self.shift + 8 + index)
        return X[rows], Y[rows]

    def on_epoch_end(self):
        self.shift += 1


def dataset():
    return tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(ROWS, seed=4).batch(16)


def generator():
    while True:
        yield from ((X[start : start + 10], Y[start : start + 10], WEIGHTS[:10]) for start in range(0, ROWS, 10))


ARGUMENTS = {
    "shuffled_batches": lambda: BASE | {"shuffle": "batch"},
    "class_weights": lambda: BASE | {"class_weight": {0: 2.0, 1: 0.5, 2: 1.0}},
    "later_epochs": lambda: BASE | {"initial_epoch": 2, "epochs": 6, "validation_split": 0.3, "validation_freq": 2},
    "short_epochs": lambda: BASE | {"batch_size": 8, "steps_per_epoch": 3, "epochs": 4},
    "tensors": lambda: BASE | {"x": tf.constant(X), "validation_data": (X, Y, WEIGHTS), "validation_batch_size": 7},
    "dataset": lambda: {"x": dataset(), "epochs": 3, "validation_data": dataset(), "validation_steps": 2},
    "unknown_length": lambda: {"x": dataset().filter(lambda x, _: len(x) > 2), "epochs": 2, "class_weight": {0: 3.0}},
    "generator": lambda: {"x": generator(), "steps_per_epoch": 3, "epochs": 3},
    "py_dataset": lambda: {"x": Pieces(), "epochs": 2, "shuffle": False},
}


@pytest.fixture(scope="module")
def model():
    return small_model()


@pytest.mark.parametrize("name", ARGUMENTS)
def test_arguments(model, name):
    assert_fits_alike(model, ARGUMENTS[name], replicas=[2])


def test_any_rows_batches_and_steps(model):
    random = np.random.default_rng(2)
    for _ in range(6):
        rows, size, steps = (int(random.integers(1, most)) for most in (ROWS, 20, 6))
        options = {"batch_size": size, "steps_per_epoch": steps if steps % 2 else None, "shuffle": size % 2 == 0}
        assert_fits_alike(model, {"x": X[:rows], "y": Y[:rows], "epochs": 3} | options, replicas=[3])


def test_steps_per_execution():
    assert_fits_alike(small_model(steps_per_execution=3), BASE | {"batch_size": 7}, replicas=[2])


def test_text_and_lookup_tables():
    texts = np.array([" ".join(f"word{number}" for number in row if number) for row in IDS], object)
    words = layers.TextVectorization(max_tokens=15, output_sequence_length=5)
    words.adapt(texts)
    pooled = [layers.Embedding(15, 4), layers.GlobalAveragePooling1D(), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input([], dtype="string"), words, *pooled])
    model.compile("adam", "sparse_categorical_crossentropy")
    assert_fits_alike(model, BASE | {"x": texts}, replicas=[2])


def test_an_unbuilt_model_is_built_and_keras_carries_on():
    def trained(first_fit):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([layers.Dense(5, "tanh"), layers.Dropout(0.3), layers.Dense(3, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy")
        first_fit(model, **BASE, verbose=0)
        return model.fit(**BASE, verbose=0).history, model.predict(X, verbose=0)

    ours, theirs = trained(ringstep.fit), trained(keras.Model.fit)
    assert_same_history(ours[0], theirs[0])
    assert_same_outputs(ours[1], theirs[1])


def test_refusals(model):
    with pytest.raises(ValueError, match="compile"):
        ringstep.fit(keras.Sequential([layers.Dense(1)]), X, Y)
    with pytest.raises(ValueError, match="run_eagerly"):
        ringstep.fit(small_model(run_eagerly=True), X, Y)
    with pytest.raises(ValueError, match="cardinality"):
        ringstep.fit(model, X, Y[:5])
    with pytest.raises(ValueError, match="from 0 rows"):
        ringstep.fit(model, X[:0], Y[:0])
    with pytest.raises(ValueError, match="replicas"):
        ringstep.fit(model, X, Y, replicas=0)
