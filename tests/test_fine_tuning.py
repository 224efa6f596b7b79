"""Freezing, clipping, schedules, class weights and early stopping do what they do in Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, losses, optimizers
from keras.optimizers import schedules

from harness.agreement import assert_same_training, assert_same_updates
from harness.digits import MODEL, TRAIN
from harness.program import CROSS_ENTROPY
from harness.subject import PlainExport, Recipe, Subject

ROWS, CLASSES, IDS = 25, 4, 7
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(ROWS, 6)).astype(np.float32)
Y = RANDOM.integers(CLASSES, size=ROWS, dtype=np.int32)
# Three steps an epoch, of which the last has a single row.
NINE_STEPS = Recipe("sgd", 0.3, epochs=3, batch_size=12)


def assert_agree(program, subject, expected, recipe=NINE_STEPS, **options):
    for replicas in (1, 3):
        assert_same_training(subject.by_ringstep(program, recipe, replicas=replicas, **options), expected)


def dense_model(head):
    keras.utils.set_random_seed(0)
    x = keras.Input((6,), name="x")
    return keras.Model(x, head(layers.Dense(9, "tanh")(x)))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return PlainExport(tmp_path_factory.mktemp("classifier"), dense_model(layers.Dense(CLASSES)), {"x": X}, Y)


def normalized_model():
    """`twin` normalizes the same tensor as `base_norm`, and the statistics differ from any batch's."""
    keras.utils.set_random_seed(0)
    x = keras.Input((6,), name="x")
    base = layers.Dense(8, "tanh", name="base")(layers.Dense(8, name="stem")(x))
    both = layers.BatchNormalization(name="base_norm")(base) + layers.BatchNormalization(name="twin")(base)
    model = keras.Model(x, layers.Dense(CLASSES, name="head")(layers.Dropout(0.3, name="base_dropout")(both)))
    for variable in model.weights:
        if "moving" in variable.path:
            variable.assign(np.random.default_rng(1).uniform(0.5, 1.5, variable.shape))
    return model


@pytest.fixture(scope="module")
def normalized(tmp_path_factory):
    return Subject(tmp_path_factory.mktemp("normalized"), normalized_model(), {"x": X}, Y)


@pytest.mark.parametrize(
    ("options", "frozen"),
    [
        ({"freeze": "base"}, ["base"]),
        ({"freeze": "base*"}, ["base", "base_norm", "base_dropout"]),
        ({"freeze": ["stem", "tw?n/*"]}, ["stem", "twin"]),
        ({"freeze": "*", "unfreeze": "head"}, ["stem", "base", "base_norm", "twin"]),
    ],
    ids=str,
)
def test_frozen_layers(program, normalized, options, frozen):
    assert normalized.exported.exists(), "it must be traced before Keras freezes anything"
    expected = normalized.fit(NINE_STEPS, NINE_STEPS.keras_optimizer(), map_layers(normalized, frozen))
    assert_agree(program, normalized, expected, **options)


def map_layers(subject, names):
    return [subject.model.get_layer(name) for name in names]


def test_a_plain_export_trains_once_its_batch_statistics_are_frozen(program, tmp_path):
    norm = layers.BatchNormalization(name="norm")
    subject = PlainExport(tmp_path, dense_model(lambda x: layers.Dense(CLASSES)(norm(x))), {"x": X}, Y)
    model, options = subject.train_call(program, NINE_STEPS, "label")
    program.refuses("train", model, **options, freeze="norm/gamma", naming=["batch statistics"])
    program.refuses("train", model, **options, freeze="moving_mean", naming=["only with `norm/moving_variance`"])
    assert_agree(program, subject, subject.fit(NINE_STEPS, NINE_STEPS.keras_optimizer(), [norm]), freeze="norm")


def test_statistics_that_a_loop_updates_are_not_frozen_in_silence(program, tmp_path):
    module = tf.Module()
    module.kernel, module.mean = tf.Variable(1.0), tf.Variable(0.0, trainable=False, name="norm/moving_mean")

    @tf.function(input_signature=[tf.TensorSpec([None, 6], name="x")], autograph=False)
    def training(x):
        def body(step, x):
            module.mean.assign(0.9 * module.mean + 0.1 * tf.reduce_mean(x))
            return step + 1, x - tf.reduce_mean(x)

        return tf.while_loop(lambda step, _: step < 3, body, (0, x * module.kernel))[1]

    tf.saved_model.save(module, str(tmp_path / "model"), {"training": training})
    options = {"data": program.npz("data.npz", x=X, y=X), "label": "y", "loss": "mse", "output": "trained"}
    program.refuses("train", "model", **options, freeze="norm", naming=["norm/moving_mean", "cannot be frozen"])


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    """Keras takes an embedding's gradient row by row, so repeated indices matter to its norm."""
    keras.utils.set_random_seed(0)
    x = keras.Input((3,), dtype="int32", name="x")
    rows = layers.Embedding(IDS, 5, embeddings_initializer="he_normal")(x)
    model = keras.Model(x, layers.Dense(CLASSES)(layers.Flatten()(rows)))
    ids = np.random.default_rng(0).integers(IDS, size=(ROWS, 3), dtype=np.int32)
    return PlainExport(tmp_path_factory.mktemp("embedded"), model, {"x": ids}, Y)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize(("kind", "bound"), [("global_clipnorm", 0.6), ("clipnorm", 0.2), ("clipvalue", 0.05)])
def test_clipping(program, embedded, optimizer, kind, bound):
    recipe = Recipe(optimizer, 0.1, epochs=3, batch_size=12)
    expected = embedded.fit(recipe, optimizers.get(optimizer).__class__(0.1, **{kind: bound}))
    assert_agree(program, embedded, expected, recipe, **{kind: bound})
    with pytest.raises(AssertionError, match="off by"):
        assert_same_updates(embedded.by_ringstep(program, recipe), expected)


# name: the options, and Keras's schedule. A training has nine steps, and an epoch three.
SCHEDULES = {
    "cosine": ({"schedule": "cosine_decay"}, schedules.CosineDecay(0.3, 9)),
    "warm_cosine": (
        {"schedule": "cosine_decay", "warmup_steps": 3, "decay_steps": 4, "alpha": 0.2},
        schedules.CosineDecay(0.0, 4, 0.2, warmup_target=0.3, warmup_steps=3),
    ),
    "warm_constant": ({"warmup_steps": 4}, schedules.CosineDecay(0.0, 1, 1.0, warmup_target=0.3, warmup_steps=4)),
    "restarts": (
        {"schedule": "cosine_decay_restarts", "first_decay_steps": 2, "m_mul": 0.8, "alpha": 0.1},
        schedules.CosineDecayRestarts(0.3, 2, m_mul=0.8, alpha=0.1),
    ),
    "even_restarts": ({"schedule": "cosine_decay_restarts", "t_mul": 1}, schedules.CosineDecayRestarts(0.3, 3, 1.0)),
    "exponential": ({"schedule": "exponential_decay", "decay_rate": 0.5}, schedules.ExponentialDecay(0.3, 3, 0.5)),
    "inverse_time": (
        {"schedule": "inverse_time_decay", "decay_rate": 0.7, "decay_steps": 2, "staircase": True},
        schedules.InverseTimeDecay(0.3, 2, 0.7, staircase=True),
    ),
    "linear": ({"schedule": "polynomial_decay"}, schedules.PolynomialDecay(0.3, 9)),
    "polynomial": (
        {"schedule": "polynomial_decay", "decay_steps": 6, "end_learning_rate": 0.05, "power": 2},
        schedules.PolynomialDecay(0.3, 6, 0.05, 2.0),
    ),
    "piecewise": (
        {"schedule": "piecewise_constant_decay", "boundaries": "2,5", "values": "0.3,0.1,0.2", "learning_rate": None},
        schedules.PiecewiseConstantDecay([2, 5], [0.3, 0.1, 0.2]),
    ),
}


@pytest.mark.parametrize("case", SCHEDULES)
def test_schedule(program, classifier, case):
    options, schedule = SCHEDULES[case]
    assert_agree(program, classifier, classifier.fit(NINE_STEPS, optimizers.SGD(schedule)), **options)


def test_a_schedule_also_scales_the_weight_decay_and_makes_no_new_plans(program, classifier):
    recipe = Recipe("adamw", 0.05, epochs=3, batch_size=12, weight_decay=0.5)
    expected = classifier.fit(recipe, optimizers.AdamW(schedules.CosineDecay(0.05, 9), weight_decay=0.5))
    assert_agree(program, classifier, expected, recipe, schedule="cosine_decay")

    model, options = classifier.train_call(program, recipe, "label", schedule="cosine_decay", explain=True)
    assert program.succeeds("train", model, **options).stderr.count("fallback_gathers=") == 2


@pytest.mark.parametrize(
    ("width", "labels", "loss", "keras_loss"),
    [
        (CLASSES, Y, CROSS_ENTROPY, losses.SparseCategoricalCrossentropy),
        (CLASSES, np.eye(CLASSES, dtype=np.float32)[Y], "categorical_crossentropy", losses.CategoricalCrossentropy),
        (1, (Y % 2).astype(np.float32), "binary_crossentropy", losses.BinaryCrossentropy),
    ],
    ids=["sparse", "one_hot", "binary"],
)
def test_class_weights(program, tmp_path, width, labels, loss, keras_loss):
    subject = PlainExport(tmp_path, dense_model(layers.Dense(width)), {"x": X}, labels, loss, keras_loss(True))
    expected = subject.fit(NINE_STEPS, NINE_STEPS.keras_optimizer(), class_weight={1: 2.5})
    assert_agree(program, subject, expected, class_weight="1=2.5")


def test_class_weights_by_name(program, classifier):
    expected = classifier.fit(NINE_STEPS, NINE_STEPS.keras_optimizer(), class_weight={0: 0.0, 2: 3.0})
    data = program.npz("named.npz", x=X, y=np.array(["ant", "bee", "c=d", "eel"])[Y])
    assert_agree(program, classifier, expected, data=data, class_weight=["c=d=3", "ant=0"])


# Two in three of these labels are the training's, so the validation improves for some epochs and then no more.
VALIDATION = {"x": X, "y": np.where(np.arange(ROWS) % 3 == 0, (Y + 1) % CLASSES, Y)}


@pytest.mark.parametrize(
    "arguments",
    [
        {"patience": 2},
        {"patience": 0, "restore_best_weights": False},
        {"patience": 3, "monitor": "val_accuracy"},
        {"patience": 1, "monitor": "loss", "min_delta": 0.04, "start_from_epoch": 12},
    ],
    ids=str,
)
def test_early_stopping(program, classifier, arguments):
    recipe, options = Recipe("adam", 0.03, epochs=40, batch_size=13), dict(arguments)
    expected = classifier.fit(
        recipe,
        recipe.keras_optimizer(),
        metrics=["accuracy"],
        validation_data=tuple(VALIDATION.values()),
        callbacks=[keras.callbacks.EarlyStopping(**{"restore_best_weights": True} | arguments)],
    )
    assert 2 < len(expected.losses) < recipe.epochs
    options["no_restore_best_weights"] = not options.pop("restore_best_weights", True)
    assert_agree(program, classifier, expected, recipe, validation=program.npz("held.npz", **VALIDATION), **options)


@pytest.mark.usefixtures("digits")
@pytest.mark.parametrize(
    ("options", "code", "naming"),
    [
        ({"freeze": "hid"}, 1, ["no variable matches `hid`", "hidden/kernel"]),
        ({"freeze": "*"}, 1, ["every trainable variable is frozen"]),
        ({"freeze": "hidden", "unfreeze": "digit"}, 1, ["no frozen variable matches `digit`"]),
        ({"global_clipnorm": 0}, 2, ["clipping", "positive"]),
        ({"global_clipnorm": 1, "clipvalue": 1}, 2, ["--clipvalue"]),
        ({"schedule": "cosine"}, 2, ["cosine_decay"]),
        ({"schedule": "cosine_decay", "power": 2}, 2, ["`power`"]),
        ({"schedule": "cosine_decay", "alpha": "nan"}, 2, ["alpha"]),
        ({"schedule": "exponential_decay"}, 2, ["decay_rate"]),
        ({"schedule": "piecewise_constant_decay", "boundaries": "1,2", "values": "1,2"}, 2, ["one more value"]),
        ({"alpha": 0.1}, 2, ["--schedule"]),
        ({"class_weight": "10=2"}, 1, ["no class `10`", "0 to 9"]),
        ({"class_weight": ["3=2", "03=1"]}, 1, ["two weights"]),
        ({"class_weight": "3=-1"}, 2, ["not negative"]),
        ({"class_weight": "3"}, 2, ["class and its weight"]),
        ({"class_weight": "3=2", "loss": "mse"}, 2, ["loss over classes"]),
        ({"patience": 1, "monitor": "val_loss"}, 1, ["without validation"]),
        ({"min_delta": 1}, 2, ["--patience"]),
        ({"checkpoint_seconds": -1}, 2, ["seconds"]),
        ({"logdir": "trained/logs"}, 1, ["trained/logs", "within"]),
        ({"logdir": "digits/train.csv"}, 1, ["train.csv"]),
        ({"label": None, "loss": None, "step": "train_step", "freeze": "hidden"}, 2, ["--freeze"]),
    ],
    ids=str,
)
def test_refusals(program, options, code, naming):
    program.refuses("train", MODEL, **TRAIN | options, code=code, naming=naming)
