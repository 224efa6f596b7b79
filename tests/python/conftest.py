"""Fixtures for the tests of the Python package."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def script(tmp_path):
    """Runs Python code in a process of its own, in a folder that has the examples, and gives what it printed."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    def run(code, *arguments, python=(sys.executable,), env=None):
        (tmp_path / "script.py").write_text(code)
        command = [*python, "script.py", *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=400, env=env)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
