"""A large batch is taken in turns. It trains as in Keras, in an arena that hardly grows with it."""

import re
from dataclasses import replace
from functools import cache

import pytest

from bench.workloads import WORKLOADS
from harness.agreement import assert_same_training
from harness.subject import MODES, ONE_STEP, Subject

pytestmark = [pytest.mark.parametrize("name", ["cnn", "lstm", "transformer"]), pytest.mark.parametrize("mode", MODES)]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Gives a workload with over four batches of examples, which no number of turns divides."""

    @cache
    def subject(name):
        x, y = WORKLOADS[name].examples(4 * WORKLOADS[name].batch_size + 3)
        return Subject(tmp_path_factory.mktemp(name), WORKLOADS[name].model(), {"x": x}, y)

    return subject


def test_one_step_matches_keras(program, large, name, mode):
    subject = large(name)
    for runner, options in [(program, {"threads": 1}), (program, {"replicas": 3}), (program.launched(2), {})]:
        assert_same_training(subject.by_ringstep(runner, ONE_STEP, mode, **options), subject.by_keras(ONE_STEP))


def test_the_arena_grows_far_less_than_the_batch(program, large, name, mode):
    def arena_bytes(recipe):
        model, options = large(name).train_call(program, recipe, mode, threads=2, explain=True)
        return int(re.search(r"arena_bytes=(\d+)", program.succeeds("train", model, **options).stderr)[1])

    assert arena_bytes(ONE_STEP) < 1.5 * arena_bytes(replace(ONE_STEP, rows=range(WORKLOADS[name].batch_size)))
