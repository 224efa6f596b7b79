"""Training from Python gives what the command gives."""

import json

import numpy as np
import pytest
import tensorflow as tf

import ringstep
from harness.digits import MODEL, TASK, read_table
from harness.program import CROSS_ENTROPY
from ringstep import errors


def untimed(history):
    return [{name: value for name, value in report.items() if name != "seconds"} for report in history]


@pytest.fixture
def model(digits):
    return ringstep.load(digits / "model")


@pytest.fixture
def examples(digits):
    pixels, labels = read_table(digits / "train.csv")
    return pixels[:200], labels[:200]


@pytest.mark.parametrize(
    ("shared", "ours", "theirs"),
    [
        ({"epochs": 2, "seed": 3, "batch_size": 100}, {}, {}),
        (
            {"optimizer": "sgd", "learning_rate": 0.02, "momentum": 0.5, "weight_decay": 0.01, "clipnorm": 0.5},
            {"shuffle": False, "class_weight": {3: 2.5}},
            {"no_shuffle": True, "class_weight": "3=2.5"},
        ),
        (
            {"schedule": "cosine_decay", "warmup_steps": 5, "freeze": "hidden", "global_clipnorm": 1},
            {"schedule_arguments": {"alpha": 0.3}},
            {"alpha": 0.3},
        ),
        ({"epochs": 9, "batch_size": 500, "patience": 1, "min_delta": 5, "monitor": "loss", "clipvalue": 0.1}, {}, {}),
    ],
)
def test_fit_gives_the_commands_reports_and_weights(program, digits, model, shared, ours, theirs):
    validation, saved = digits / "test.csv", program.folder / "saved"
    expected = program.json_lines("train", MODEL, **TASK | shared | theirs, validation=validation, output="trained")
    task = {"label": "digit", "loss": CROSS_ENTROPY}
    history = model.fit(digits / "train.csv", validation=validation, **task | shared | ours)
    assert untimed(history) == untimed(expected)
    np.testing.assert_equal(model.variables(), ringstep.load(program.folder / "trained").variables())
    assert [model.evaluate(validation, **task)] == program.json_lines("evaluate", "trained", data=validation, **task)

    model.save(saved)
    pixels, loaded = read_table(validation)[0], tf.saved_model.load(str(saved))
    for name, scores in loaded.signatures["serving_default"](pixels=tf.constant(pixels)).items():
        np.testing.assert_allclose(model.run(pixels, batch_size=100)[name], scores, rtol=1e-4, atol=1e-5)
    with pytest.raises(errors.AlreadyExistsError):
        model.save(saved)
    model.save(saved, overwrite=True)


def test_every_form_of_data_trains_alike(digits, examples, tmp_path):
    pixels, labels = examples
    np.savez(tmp_path / "data.npz", pixels=pixels, label=labels, number=labels)

    def parts():
        return ({"pixels": pixels[at : at + 70], "label": labels[at : at + 70]} for at in range(0, 200, 70))

    forms = [
        (pixels, labels),
        ({"pixels": np.asfortranarray(pixels, float)}, labels.tolist()),
        ({"pixels": pixels.tolist(), "label": labels},),
        (ringstep.read(tmp_path / "data.npz", ignore="number"),),
        (ringstep.batches(parts),),
    ]
    fits = [untimed(ringstep.load(digits / "model").fit(*form, loss=CROSS_ENTROPY, shuffle=False)) for form in forms]
    assert fits == [fits[0]] * len(forms)


def test_a_trainer_keeps_its_optimizer(digits, model, examples):
    trainer = model.trainer(loss=CROSS_ENTROPY, shuffle=False)
    losses = [trainer.fit(*examples)[0]["loss"] for _ in range(2)]
    history = ringstep.load(digits / "model").fit(*examples, loss=CROSS_ENTROPY, shuffle=False, epochs=2)
    assert losses == [report["loss"] for report in history]


def test_class_names(model, examples):
    names = np.array(list("abcdefghij"))[examples[1]]
    model.fit(examples[0], names, loss=CROSS_ENTROPY, epochs=10, learning_rate=0.01)
    assert model.classes == list("abcdefghij")
    assert (model.run(examples[0], class_names=True)["label"].astype(str) == names).mean() > 0.8


def test_a_whole_step(tmp_path):
    module = tf.Module()
    module.mean = tf.Variable(0.0)

    @tf.function(input_signature=[tf.TensorSpec([None], "float32", "x")], autograph=False)
    def step(x):
        return {"loss": module.mean.assign_add(tf.reduce_mean(x))}

    tf.saved_model.save(module, str(tmp_path), {"step": step})
    model = ringstep.load(tmp_path)
    model.fit({"x": [1, 3, 5, 7]}, step="step", batch_size=2, shuffle=False)
    assert model.variables()[0][1] == 8


def test_callbacks_watch_and_stop(model, examples):
    steps, seen = [], []

    def on_epoch(report):
        seen.append(model.evaluate(*examples, loss=CROSS_ENTROPY)["loss"])
        return np.int64(report["epoch"]) == 2

    options = {"loss": CROSS_ENTROPY, "epochs": 5, "batch_size": 100, "validation": examples}
    history = model.fit(*examples, **options, on_step=lambda report: steps.append(report) or 1, on_epoch=on_epoch)
    assert [(report["epoch"], report["step"]) for report in steps] == [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert seen == pytest.approx([report["validation_loss"] for report in history])


def test_an_exception_in_a_callback_leaves_a_checkpoint_to_resume_from(digits, model, examples, tmp_path):
    def fail(report):
        if (report["epoch"], report["step"]) == (2, 3):
            raise LookupError("mine")

    options, output = {"loss": CROSS_ENTROPY, "epochs": 3}, tmp_path / "trained"
    with pytest.raises(LookupError, match="mine"):
        ringstep.load(digits / "model").fit(*examples, **options, output=output, on_step=fail)
    assert not output.exists()
    resumed = ringstep.load(digits / "model").fit(*examples, **options, output=output)
    assert untimed(resumed) == untimed(model.fit(*examples, **options))[1:]
    np.testing.assert_equal(ringstep.load(output).variables(), model.variables())


def test_an_exception_after_an_epoch_takes_no_further_step(digits, model, examples):
    with pytest.raises(ZeroDivisionError):
        model.fit(*examples, loss=CROSS_ENTROPY, epochs=2, on_epoch=lambda report: 1 / 0)
    once = ringstep.load(digits / "model")
    once.fit(*examples, loss=CROSS_ENTROPY)
    np.testing.assert_equal(model.variables(), once.variables())


def test_batches_that_raise_are_an_error():
    with pytest.raises(errors.UnknownError, match="ZeroDivisionError"):
        ringstep.batches(lambda: [{"x": [1 / 0]}])


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"loss": None}, TypeError, "either a `loss`"),
        ({"epoch": 3}, TypeError, "no option 'epoch'"),
        ({"epochs": "3"}, TypeError, "epochs"),
        ({"epochs": -1}, errors.InvalidArgumentError, "`epochs` cannot be negative"),
        ({"monitor": "loss"}, TypeError, "needs `patience`"),
        ({"optimizer": "nadam"}, errors.Error, "nadam"),
        ({"batch_size": 0}, errors.InvalidArgumentError, "batch size"),
        ({"clipnorm": 1, "clipvalue": 1}, errors.InvalidArgumentError, "only one"),
        ({"schedule": "cosine_decay", "schedule_arguments": {"power": 2}}, errors.InvalidArgumentError, "power"),
    ],
)
def test_wrong_options_change_nothing(model, examples, options, error, cause):
    before = model.variables()
    with pytest.raises(error, match=cause):
        model.fit(*examples, **{"loss": CROSS_ENTROPY} | options)
    np.testing.assert_equal(model.variables(), before)


def test_inspect_gives_the_commands_report(program, model):
    assert model.inspect() == json.loads(program.succeeds("inspect", MODEL, json=True).stdout)
