"""Settings and fixtures for every test that drives the built program."""

import os
from pathlib import Path

import pytest

# TensorFlow and Keras read these when they are imported.
os.environ.update(NO_GCE_CHECK="true", KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def ringstep():
    """The path of the program under test."""
    path = Path(os.environ.get("RINGSTEP", ROOT / "target/release/ringstep")).resolve()
    if not path.is_file():
        pytest.exit(f"{path} does not exist: run `cargo xtask test`, or set RINGSTEP to the program's path")
    return path
