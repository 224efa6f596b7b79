"""Runs every example of the manual's page on Python, with real workers, a real job and a real Ray cluster."""

import os
import re
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import ringstep as package
from harness.network import Host, require_programs, running
from harness.program import CROSS_ENTROPY

ROOT = Path(__file__).parents[2]
*IN_ONE_PROCESS, JOB, RAY = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)


def assert_trained_as_by_one_process(folder, epochs):
    model = package.load(ROOT / "examples/digits/model")
    history = model.fit(ROOT / "examples/digits/train.csv", label="digit", loss=CROSS_ENTROPY, epochs=epochs)
    for (_, actual), (_, expected) in zip(package.load(folder).variables(), model.variables(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    return history


def test_the_examples_for_one_process(script, ringstep, monkeypatch):
    monkeypatch.setenv("RINGSTEP_SECRET", "s" * 32)
    code = "\n".join(IN_ONE_PROCESS)
    with ExitStack() as stack:
        for address in ("alpha:2222", "beta:2222"):
            worker = stack.enter_context(running([ringstep, "worker", "--listen", "127.0.0.1:0"]))
            code = code.replace(address, worker.stdout.readline().split()[-1])
        assert "{'pixels': (dtype('float32'), (None, 64))}" in script(code)


def test_the_job(script, tmp_path):
    script(JOB, python=[sys.executable, "-m", "ringstep.distributed", "-n", "3"])
    assert_trained_as_by_one_process(tmp_path / "shared", epochs=1)


def test_the_ray_recipe(script, tmp_path):
    """Ray runs in a network namespace with only loopback, and in one for processes, so that none outlives the test."""
    require_programs("unshare", "nsenter", "ip")
    # Ray's sockets need a short path.
    with ExitStack() as stack, tempfile.TemporaryDirectory() as folder:
        start = "import ray\nray.init('local', num_cpus=2, include_dashboard=False, object_store_memory=100 << 20, "
        start += f"_node_ip_address='127.0.0.1', _temp_dir={folder!r})\n"
        python = Host(stack).command("unshare", "--pid", "--kill-child", "--mount-proc", sys.executable)
        environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        printed = script(start + RAY, python=python, env=environment | {"HOME": folder})
    history = assert_trained_as_by_one_process(tmp_path / "trained-on-ray", epochs=3)
    assert float(re.search(r"^[\d.]+$", printed, re.MULTILINE)[0]) == pytest.approx(history[-1]["loss"], rel=1e-4)
