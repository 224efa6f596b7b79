"""An output appears whole or not at all, and replaces only what the user meant it to."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from harness.digits import MODEL, TRAIN
from harness.program import contents

pytestmark = pytest.mark.usefixtures("digits")


def test_nothing_is_left_beside_the_output(program):
    program.succeeds("train", MODEL, **TRAIN)
    assert sorted(path.name for path in program.folder.iterdir()) == ["digits", "trained"]


def test_an_existing_model_is_replaced_only_with_overwrite(program):
    program.succeeds("train", MODEL, **TRAIN)
    first = contents(program.folder / "trained")
    program.refuses("train", MODEL, **TRAIN, seed=5, naming=["trained", "--overwrite"])

    program.succeeds("train", MODEL, **TRAIN, seed=5, overwrite=True)
    second = contents(program.folder / "trained")
    weights = Path("variables/variables.data-00000-of-00001")
    assert second.keys() == first.keys()
    assert second[weights] != first[weights]
    assert sorted(path.name for path in program.folder.iterdir()) == ["digits", "trained"]


def test_a_failed_run_keeps_the_earlier_output(program):
    program.succeeds("train", MODEL, **TRAIN)
    program.refuses("train", MODEL, **TRAIN, optimizer="sgd", learning_rate=1e30, overwrite=True, naming=["loss"])


@pytest.mark.parametrize("file", ["trained", "trained/thesis.txt"])
def test_overwrite_replaces_nothing_but_a_saved_model(program, file):
    path = program.folder / file
    path.parent.mkdir(exist_ok=True)
    path.write_text("the only copy")
    program.refuses("train", MODEL, **TRAIN, overwrite=True, naming=["trained", "SavedModel"])


@pytest.mark.parametrize("output", [MODEL, f"./{MODEL}/", "digits/../digits/model", "link", "digits"])
def test_the_output_never_replaces_the_model(program, digits, output):
    (program.folder / "link").symlink_to(digits / "model")
    program.refuses("train", MODEL, **TRAIN | {"output": output}, overwrite=True, naming=["replace", "model"])


@pytest.mark.parametrize("option", ["data", "validation"])
def test_the_output_never_replaces_data_kept_inside_it(program, digits, option):
    program.succeeds("train", MODEL, **TRAIN)
    data = shutil.copy(digits / "train.csv", program.folder / "trained")
    program.refuses("train", MODEL, **TRAIN | {option: data}, overwrite=True, naming=["train.csv"])


@pytest.mark.parametrize("output", ["pixels.npz", "./pixels.npz", f"{MODEL}/saved_model.pb"])
def test_run_never_replaces_an_input(program, output):
    inputs = program.npz("pixels.npz", pixels=np.ones((2, 64), np.float32))
    program.refuses("run", MODEL, input=inputs, output=output, naming=[Path(output).name])
