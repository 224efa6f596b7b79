"""The benchmark's models run and train as they do in Keras, on any number of replicas."""

import re
from dataclasses import replace

import pytest
import tensorflow as tf

from harness.agreement import (
    LOSS_TOLERANCE,
    assert_same_losses,
    assert_same_outputs,
    assert_same_training,
)
from harness.kinks import rows_clear_of_kinks
from harness.program import contents
from harness.subject import MODES, ONE_STEP, TWENTY_STEPS

pytestmark = pytest.mark.parametrize("name", ["mlp", "cnn", "resnet", "lstm", "transformer", "recommender"])
each_mode = pytest.mark.parametrize("mode", MODES)

REPLICAS = [1, 2, 3, 7]
# Batches of 13 and then 4 examples: the first splits unevenly, and the second leaves some of 7 replicas with none.
SHORT_LAST_BATCH = replace(TWENTY_STEPS["sgd"], epochs=2, rows=range(17), batch_size=13)


def loss_tolerance(name):
    """Over 20 steps of `resnet`, TensorFlow differs from itself by 5e-4."""
    return 2e-3 if name == "resnet" else LOSS_TOLERANCE


def test_run_matches_tensorflow(program, workload, name):
    subject = workload(name)
    expected = subject.keras_outputs()
    for options in [{}, {"batch_size": 13}, *({"replicas": replicas} for replicas in REPLICAS)]:
        outputs = program.run(subject.exported, subject.inputs, **options)
        assert list(outputs) == ["output"]
        assert_same_outputs(outputs["output"], expected)


def test_run_in_training_mode_matches_tensorflow(program, workload, name):
    subject = workload(name)
    outputs = program.run(subject.exported, subject.inputs, signature="training", replicas=3)
    assert_same_outputs(outputs["output"], subject.keras_outputs(training=True))


@each_mode
@pytest.mark.parametrize("replicas", REPLICAS)
def test_one_step_matches_keras(program, workload, name, mode, replicas):
    subject = workload(name)
    recipe = replace(ONE_STEP, rows=rows_clear_of_kinks(subject, 8)) if name == "resnet" else ONE_STEP
    assert_same_training(subject.by_ringstep(program, recipe, mode, replicas=replicas), subject.by_keras(recipe))


@each_mode
@pytest.mark.parametrize("optimizer", TWENTY_STEPS)
def test_twenty_losses_match_keras(program, workload, name, mode, optimizer):
    subject, recipe = workload(name), TWENTY_STEPS[optimizer]
    assert_same_losses(subject.by_ringstep(program, recipe, mode), subject.by_keras(recipe), loss_tolerance(name))


@pytest.mark.parametrize("replicas", REPLICAS)
def test_twenty_losses_do_not_depend_on_replicas(program, workload, name, replicas):
    subject, recipe = workload(name), TWENTY_STEPS["adam"]
    ours = subject.by_ringstep(program, recipe, replicas=replicas)
    assert_same_losses(ours, subject.by_keras(recipe), loss_tolerance(name))


@each_mode
def test_short_last_batch(program, workload, name, mode):
    subject = workload(name)
    for replicas in REPLICAS:
        ours = subject.by_ringstep(program, SHORT_LAST_BATCH, mode, replicas=replicas)
        assert_same_losses(ours, subject.by_keras(SHORT_LAST_BATCH))


@each_mode
def test_fewer_examples_than_replicas(program, workload, name, mode):
    subject = workload(name)
    recipe = replace(ONE_STEP, rows=rows_clear_of_kinks(subject, 2) if name == "resnet" else range(2))
    for replicas in (3, 7):
        ours = subject.by_ringstep(program, recipe, mode, replicas=replicas)
        assert_same_training(ours, subject.by_keras(recipe))


@each_mode
@pytest.mark.parametrize("shuffle", [False, True], ids=["in_order", "shuffled"])
def test_the_same_command_gives_the_same_bits(program, workload, name, mode, shuffle):
    recipe = replace(TWENTY_STEPS["adam"], epochs=2, rows=range(30), batch_size=12)

    def train():
        losses = workload(name).by_ringstep(program, recipe, mode, replicas=3, no_shuffle=not shuffle).losses
        return losses, contents(program.folder / "trained")

    same = train() == train()
    assert same


@each_mode
def test_replicas_split_all_of_the_work(program, workload, name, mode):
    """An op without a partition rule gathers its inputs. The answer is still right, so only the count shows it."""
    model, options = workload(name).train_call(program, ONE_STEP, mode, replicas=3, explain=True)
    explanation = program.succeeds("train", model, **options).stderr
    plans = re.findall(r"^plan \d+: replicas=(\d+) .*fallback_gathers=(\d+)", explanation, re.MULTILINE)
    assert set(plans) == {("3", "0")}


def test_tensorflow_runs_the_trained_model(program, workload, name):
    subject = workload(name)
    subject.by_ringstep(program, TWENTY_STEPS["sgd"], epochs=2)
    trained = program.folder / "trained"
    expected = tf.saved_model.load(str(trained)).signatures["serving_default"](**subject.inputs)["output"].numpy()
    assert_same_outputs(program.run(trained, subject.inputs)["output"], expected)
    assert (expected != subject.keras_outputs()).any()


@each_mode
def test_a_launch_trains_as_one_process_does(program, workload, name, mode):
    subject = workload(name)
    recipe = replace(ONE_STEP, rows=rows_clear_of_kinks(subject, 8)) if name == "resnet" else ONE_STEP
    assert_same_training(subject.by_ringstep(program.launched(3), recipe, mode), subject.by_keras(recipe))
    ours = subject.by_ringstep(program.launched(3), SHORT_LAST_BATCH, mode, replicas=2)
    assert_same_losses(ours, subject.by_keras(SHORT_LAST_BATCH))


def test_a_launch_keeps_to_the_losses_and_outputs_of_one_process(program, workload, name):
    subject, recipe, job = workload(name), TWENTY_STEPS["adam"], program.launched(3)
    assert_same_losses(subject.by_ringstep(job, recipe), subject.by_keras(recipe), loss_tolerance(name))
    assert_same_outputs(job.run(subject.exported, subject.inputs, batch_size=13)["output"], subject.keras_outputs())
