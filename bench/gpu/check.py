"""Checks ringstep on this machine's GPU, and times it beside PyTorch and JAX. It exits with 1 if anything fails."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from bench.data import synthetic_ids, synthetic_images
from bench.gpu.weights import fill_in

MODES = {"label": ["--label", "y", "--loss", "sparse_categorical_crossentropy"], "step": ["--step", "train_step"]}
PEERS = {
    "eager PyTorch": ["bench.gpu.time_torch"],
    "torch.compile": ["bench.gpu.time_torch", "--compile"],
    "JAX": ["bench.gpu.time_jax"],
}
# The first epoch warms up, and is not counted.
TIMED_EPOCHS = 4
DEADLINE_SECONDS = 1800


class Failure(Exception):
    """Why a check did not pass."""


def with_libraries() -> dict[str, str]:
    """Lets ringstep find the libraries that PyTorch and JAX have installed."""
    folders = [str(path) for entry in sys.path if entry for path in sorted(Path(entry).glob("nvidia/*/lib"))]
    return os.environ | {"LD_LIBRARY_PATH": ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders]))}


def call(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    # A peer finds its own libraries, and must not be given others.
    environment = None if words[1:2] == ["-m"] else with_libraries()
    result = subprocess.run(words, capture_output=True, text=True, env=environment, timeout=DEADLINE_SECONDS)
    if result.returncode != 0:
        raise Failure(
            f"exit {result.returncode} from {' '.join(words)}\n{result.stdout[-3000:]}{result.stderr[-3000:]}"
        )
    return result


def reported(name: str, result: subprocess.CompletedProcess[str]) -> list[float]:
    return [json.loads(line)[name] for line in result.stdout.splitlines()]


class Workload:
    def __init__(self, name: str, scratch: Path) -> None:
        self.name, self.folder, self.scratch = name, Path("workloads", name), scratch
        self.description = json.loads((self.folder / "workload.json").read_text())
        fill_in(self.folder / "model")

    def schedule(self, data: Path, epochs: int) -> list[object]:
        return ["--data", data, "--epochs", epochs, "--batch-size", self.description["batch_size"]]

    def train(self, mode: str, *options: object, prefix: tuple[str, ...] = ()) -> subprocess.CompletedProcess[str]:
        output = ["--output", self.scratch / "trained", "--overwrite", "--json"]
        return call("bin/ringstep", *prefix, "train", self.folder / "model", *MODES[mode], *output, *options)

    def agreement(self, processes: int) -> str:
        """With one batch an epoch, an epoch's loss is a step's."""
        recorded = self.description["losses"]
        options = [*self.schedule(self.folder / "batch.npz", len(recorded)), "--no-shuffle"]
        prefix = ("launch", "-n", str(processes), "--") if processes > 1 else ()
        # Over a few steps of `resnet`, TensorFlow differs from itself by 5e-4.
        tolerance, worst = 2e-3 if self.name == "resnet" else 1e-4, 0.0
        for mode in MODES:
            result = self.train(mode, *options, "--device", "gpu", "--explain", prefix=prefix)
            losses = reported("loss", result)
            for source, expected in [
                ("TensorFlow", recorded),
                ("the CPU", reported("loss", self.train(mode, *options))),
            ]:
                if len(losses) != len(expected) or not np.allclose(losses, expected, rtol=tolerance, atol=0):
                    raise Failure(f"--{mode} gives the losses {losses}, and {source} {expected}")
                worst = max(worst, float(np.abs(np.divide(losses, expected) - 1).max()))
            card = re.search(r"^card (.*): graph_replays=[1-9]", result.stderr, re.MULTILINE)
            if card is None:
                raise Failure(f"--{mode} replayed no CUDA graph")
        return f"losses within {worst:.0e} of TensorFlow's and the CPU's, on card {card and card[1]}"

    def race(self, precision: str, steps: int) -> dict[str, float]:
        """Milliseconds a step in each contestant's best epoch."""
        rows, ids, data = steps * self.description["batch_size"], self.description["ids"], self.scratch / "data.npz"
        x, y = synthetic_ids(rows, **ids) if ids else synthetic_images(rows)
        np.savez(data, x=x, y=y)
        options = [*self.schedule(data, TIMED_EPOCHS), "--precision", precision]
        results = {"ringstep": self.train("label", *options, "--device", "gpu")}
        results |= {peer: call(sys.executable, "-m", *script, self.name, *options) for peer, script in PEERS.items()}
        return {name: 1e3 * min(reported("seconds", result)[1:]) / steps for name, result in results.items()}


def speed(workloads: list[Workload], precision: str, steps: int) -> str:
    print(f"\n| ms a step, {precision} | ringstep | {' | '.join(PEERS)} |\n|---|---|{'---|' * len(PEERS)}")
    over_eager, over_compiled = [], []
    for workload in workloads:
        times = workload.race(precision, steps)
        print(f"| `{workload.name}` | {' | '.join(f'{time:.3f}' for time in times.values())} |", flush=True)
        ours, eager, *compiled = times.values()
        over_eager.append(eager / ours)
        over_compiled.append(min(compiled) / ours)
    eager, fastest = geometric_mean(over_eager), geometric_mean(over_compiled)
    summary = f"{eager:.2f}x eager PyTorch (goal 2), {fastest:.2f}x the faster compiled peer (goal above 1)"
    if eager < 2 or fastest <= 1:
        raise Failure(summary)
    return summary


def last_line(*command: object) -> Callable[[], str]:
    return lambda: call(*command).stdout.splitlines()[-1]


def has_second_card() -> bool:
    probe = subprocess.run(
        ["bin/check_devices", "GPU:0", "GPU:1"], capture_output=True, text=True, env=with_libraries()
    )
    return "there is no device" not in probe.stderr


def checks(arguments: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, Callable[..., str], list[Any]]]:
    workloads = [Workload(name, scratch) for name in arguments.workloads]
    if "kernels" in arguments.parts:
        yield "kernels", last_line("bin/check_kernels"), []
    if "corpus" in arguments.parts:
        yield "corpus", last_line(sys.executable, "corpus/check.py", "--binary", "bin/ringstep-on-gpu", "corpus"), []
    if "devices" in arguments.parts:
        yield "a CPU and a GPU", last_line("bin/check_devices", "CPU:0", "GPU:0"), []
        yield "one card twice", last_line("bin/check_devices", "--cards", "0,0", "GPU:0", "GPU:1"), []
        yield "two processes", workloads[0].agreement, [2]
        if has_second_card():
            yield "two cards", last_line("bin/check_devices", "GPU:0", "GPU:1"), []
        else:
            print("skip two cards: there is no second one, so NCCL is not checked")
    if "training" in arguments.parts:
        yield from ((workload.name, workload.agreement, [1]) for workload in workloads)
    if "speed" in arguments.parts:
        yield "speed", speed, [workloads, arguments.precision, arguments.steps]


def main() -> None:
    parts = ["kernels", "corpus", "devices", "training", "speed"]
    names = json.loads(Path("workloads/names.json").read_text())
    parser = argparse.ArgumentParser(prog="check", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--precision", choices=["float32", "tf32"], default="float32", help="of all that is timed")
    parser.add_argument("--steps", type=int, default=200, help="in each timed epoch")
    has_failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name, check, arguments in checks(parser.parse_args(), Path(scratch)):
            try:
                print(f"pass {name}: {check(*arguments)}", flush=True)
            except (Failure, subprocess.TimeoutExpired) as failure:
                print(f"FAIL {name}: {failure}", flush=True)
                has_failed = True
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
