"""Times one runtime on what `bench.export_inference` wrote: `python -m bench.time_inference CASE RUNTIME FOLDER...`.

It prints one JSON value a line. The cases are:

- `steady`: for each folder and each of its inputs, the batch size and the median milliseconds of a call.
- `cold`: the milliseconds from a new process's start to its first result, and its peak memory in MB.
- `new-shape`: the milliseconds that the first call on a new batch size takes longer than the later ones.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

SECONDS = 1.0
Call = Callable[[Any], Any]


def load(runtime: str, folder: Path) -> Call:
    if runtime == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
        return lambda x: session.run(None, {"x": x})[0]
    if runtime == "tensorflow":
        import tensorflow as tf

        loaded = tf.saved_model.load(str(folder / "model"))
        return lambda x: loaded.signatures["serving_default"](x=x)["y"]
    import ringstep

    signature = ringstep.load(folder / "model").signatures["serving_default"]
    return lambda x: signature(x=x)["y"]


def inputs(folder: Path) -> list[Any]:
    return sorted((np.load(path)["x"] for path in folder.glob("input-*.npz")), key=len)


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3


def steady_milliseconds(work: Callable[[], object]) -> float:
    work(), work()
    times: list[float] = []
    stop = time.perf_counter() + SECONDS
    while time.perf_counter() < stop or len(times) < 5:
        times.append(milliseconds(work))
    return median(times)


def steady(runtime: str, folder: Path) -> None:
    call = load(runtime, folder)
    for x in inputs(folder):
        # TensorFlow is spared the conversion of its input.
        given = sys.modules["tensorflow"].constant(x) if runtime == "tensorflow" else x
        print(json.dumps([len(x), steady_milliseconds(partial(call, given))]), flush=True)


def first(runtime: str, folder: Path) -> None:
    load(runtime, folder)(np.load(folder / "input-1.npz")["x"])
    print(flush=True)


def cold(runtime: str, folder: Path) -> None:
    """A runtime that is a path is the `ringstep` program."""
    command = [sys.executable, "-m", "bench.time_inference", "first", runtime, str(folder)]
    if os.sep in runtime:
        command = [runtime, "run", str(folder / "model"), "--input", str(folder / "input-1.npz")]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        if process.stdout is None or not process.stdout.readline():
            sys.exit(f"{runtime} gave no result")
        elapsed = time.perf_counter() - start
        process.stdout.read()
        print(json.dumps([elapsed * 1e3, os.wait4(process.pid, 0)[2].ru_maxrss / 1e3]))


def new_shape(runtime: str, folder: Path) -> None:
    call, (one, several) = load(runtime, folder), inputs(folder)
    call(one), call(one)
    works = [partial(call, several[:size]) for size in (2, 3, 4, 5, 6)]
    print(median(milliseconds(work) - median(milliseconds(work) for _ in range(5)) for work in works))


if __name__ == "__main__":
    case = {"steady": steady, "first": first, "cold": cold, "new-shape": new_shape}[sys.argv[1]]
    for each in sys.argv[3:]:
        case(sys.argv[2], Path(each))
