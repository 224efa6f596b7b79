"""Settings and fixtures for every test that drives the built program."""

import os
import shutil
import signal
from functools import cache
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import package  # noqa: E402
from harness.program import Program  # noqa: E402

# TensorFlow and Keras read these when they are imported.
os.environ.update(NO_GCE_CHECK="true", KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

# A shell's background jobs ignore Ctrl-C and pass that on, and the tests that send it would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])

ROOT = Path(__file__).parent.parent
PROGRAM = Path(os.environ.get("RINGSTEP", ROOT / "target/release/ringstep")).resolve()

# Before any test module is read, so that each can `import ringstep` as a user does.
package.put_on_path(beside=PROGRAM)


@pytest.fixture(scope="session")
def ringstep():
    """The path of the program under test."""
    if not PROGRAM.is_file():
        pytest.exit(f"{PROGRAM} does not exist: run `cargo xtask test`, or set RINGSTEP to the program's path")
    return PROGRAM


@pytest.fixture
def program(ringstep, tmp_path):
    return Program(ringstep, tmp_path)


@pytest.fixture
def digits(tmp_path):
    """A copy of the digits example in the test's own folder, which the test may damage."""
    return shutil.copytree(ROOT / "examples/digits", tmp_path / "digits")


@pytest.fixture(scope="session")
def workload(tmp_path_factory):
    """Gives a benchmark workload by name, with one batch of synthetic examples."""
    from bench.workloads import WORKLOADS
    from harness.subject import Subject

    @cache
    def subject(name):
        workload = WORKLOADS[name]
        x, y = workload.examples(workload.batch_size)
        return Subject(tmp_path_factory.mktemp(name), workload.model(), {"x": x}, y)

    return subject
