"""The shipped example: the README's command, reports, CSV columns, shuffling and threads."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from harness.agreement import LOSS_TOLERANCE, assert_same_outputs
from harness.digits import MODEL, TASK, TRAIN, read_table
from harness.program import contents

pytestmark = pytest.mark.usefixtures("digits")


def tensorflow_outputs(model, pixels):
    (outputs,) = tf.saved_model.load(str(model)).signatures["serving_default"](pixels=pixels).values()
    return outputs.numpy()


def test_the_readme_command_learns_and_can_be_run_again(program, digits, pytestconfig):
    readme = (pytestconfig.rootpath / "README.md").read_text().replace("\\\n", " ")
    arguments = shlex.split(re.search(r"^cargo run --release -- (train .*)", readme, re.MULTILINE)[1], comments=True)
    (program.folder / "examples").mkdir()
    digits = digits.rename(program.folder / "examples/digits")
    for _ in range(2):
        assert "accuracy" in program.succeeds(*arguments).stdout

    pixels, labels = read_table(digits / "test.csv")
    trained = program.folder / arguments[arguments.index("--output") + 1]
    assert np.mean(tensorflow_outputs(trained, pixels).argmax(1) == labels) > 0.93


def test_inspect_names_the_signature_and_its_input(program):
    for report in (program.succeeds("inspect", MODEL).stdout, program.succeeds("inspect", MODEL, json=True).stdout):
        assert "serving_default" in report
        assert "pixels" in report
    assert isinstance(json.loads(report), dict)


def test_a_model_may_be_named_by_its_file(program, digits):
    pixels, _ = read_table(digits / "test.csv")
    (outputs,) = program.run(f"{MODEL}/saved_model.pb", {"pixels": pixels}).values()
    assert_same_outputs(outputs, tensorflow_outputs(digits / "model", pixels))


def test_each_epoch_is_reported(program, digits):
    epochs = program.json_lines("train", MODEL, **TRAIN | {"epochs": 3}, validation="digits/test.csv")
    assert [(epoch["epoch"], epoch["examples"]) for epoch in epochs] == [(1, 1437), (2, 1437), (3, 1437)]
    assert all(epoch["seconds"] > 0 for epoch in epochs)
    assert epochs[-1]["accuracy"] > epochs[0]["accuracy"]

    pixels, labels = read_table(digits / "test.csv")
    probabilities = tensorflow_outputs(program.folder / "trained", pixels)
    loss = -np.log(probabilities[np.arange(len(labels)), labels]).mean()
    assert epochs[-1]["validation_loss"] == pytest.approx(loss, rel=LOSS_TOLERANCE)
    assert epochs[-1]["validation_accuracy"] == pytest.approx(np.mean(probabilities.argmax(1) == labels))


def test_a_trained_model_matches_columns_by_name(program, digits):
    program.succeeds("train", MODEL, **TRAIN)
    rows = (digits / "train.csv").read_text().splitlines()
    (program.folder / "reversed.csv").write_text("".join(",".join(row.split(",")[::-1]) + "\n" for row in rows))
    (in_order,) = program.json_lines("evaluate", "trained", **TASK)
    (backwards,) = program.json_lines("evaluate", "trained", **TASK | {"data": "reversed.csv"})
    assert (backwards["loss"], backwards["accuracy"]) == (in_order["loss"], in_order["accuracy"])


def test_the_order_of_examples_depends_on_the_seed_alone(program):
    def losses(**options):
        epochs = program.json_lines("train", MODEL, **TRAIN | {"epochs": 2}, overwrite=True, **options)
        return [epoch["loss"] for epoch in epochs]

    expected = pytest.approx(losses(seed=1, replicas=1), rel=LOSS_TOLERANCE)
    for replicas in (2, 3, 7):
        assert losses(seed=1, replicas=replicas) == expected
    assert losses(seed=2, replicas=1) != expected
    assert losses(seed=1, replicas=1, no_shuffle=True) != expected


def test_a_shuffled_epoch_sees_every_example_once(program):
    # A rate this small leaves the weights as they are, so the epoch's loss is the whole table's.
    (epoch,) = program.json_lines("train", MODEL, **TRAIN, optimizer="sgd", learning_rate=1e-30)
    (evaluated,) = program.json_lines("evaluate", MODEL, **TASK)
    assert epoch["loss"] == pytest.approx(evaluated["loss"], rel=1e-6)


def test_training_leaves_its_inputs_alone(program, digits):
    before = contents(digits)
    program.succeeds("train", MODEL, **TRAIN)
    assert contents(digits) == before


def threads_while_training(program, threads):
    command = program.command(
        "train", MODEL, **TRAIN | {"epochs": 1_000_000}, threads=threads, replicas=threads, json=True
    )
    with subprocess.Popen(command, cwd=program.folder, stdout=subprocess.PIPE) as process:
        try:
            names = []
            for _ in range(20):
                assert process.stdout.readline()
                names.append([path.read_text().strip() for path in Path(f"/proc/{process.pid}/task").glob("*/comm")])
            return max(names, key=len)
        finally:
            process.kill()


def test_one_thread_starts_no_other(program):
    assert len(threads_while_training(program, 1)) == 1
    assert len(threads_while_training(program, 2)) > 1
