"""Times the Python package, or TensorFlow's same call, and prints the median microseconds.

`train` takes the arguments of `ringstep train --json`, and prints what that does.
"""

import argparse
import importlib
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

# The elements of each factor of a product, and the rows of a call of the digits example.
SIZES = {"op": 2, "large-op": 1 << 20, "signature": 1, "large-signature": 4096}
MODEL = "examples/digits/model"


def prepare(case: str, side: str) -> Callable[[], object]:
    """Both sides get their own tensors for an op. For a signature, arrays go in and come out."""
    library: Any = importlib.import_module(side)
    if case.endswith("op"):
        make, ops = (library.tensor, library.ops) if side == "ringstep" else (library.constant, library.raw_ops)
        x = make(np.ones(SIZES[case], np.float32))
        return lambda: ops.Mul(x=x, y=x)
    pixels = np.ones((SIZES[case], 64), np.float32)
    model = library.load(MODEL) if side == "ringstep" else library.saved_model.load(MODEL)
    return lambda: [np.asarray(each) for each in model.signatures["serving_default"](pixels=pixels).values()]


def time_call(call: Callable[[], object]) -> float:
    call()
    number = max(1, int(0.02 / min(timeit.repeat(call, number=1, repeat=20))))
    return statistics.median(timeit.repeat(call, number=number, repeat=25)) / number


def time_import() -> float:
    start = time.perf_counter()
    importlib.import_module("ringstep")
    return time.perf_counter() - start


def train(call: argparse.Namespace) -> None:
    import ringstep
    from bench.timing import load_examples, report_epoch

    x, y = load_examples(call.data)
    for report in ringstep.load(call.model).fit(x, y, loss=call.loss, epochs=call.epochs, batch_size=call.batch_size):
        report_epoch(report["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases = parser.add_subparsers(dest="case", required=True)
    for case in SIZES:
        cases.add_parser(case).add_argument("side", choices=["ringstep", "tensorflow"])
    cases.add_parser("import")
    training = cases.add_parser("train")
    for name, kind in [("model", str), ("--data", str), ("--loss", str), ("--epochs", int), ("--batch-size", int)]:
        training.add_argument(name, type=kind)
    call, _ = parser.parse_known_args()
    if call.case == "train":
        train(call)
    else:
        print(1e6 * (time_import() if call.case == "import" else time_call(prepare(call.case, call.side))))


if __name__ == "__main__":
    main()
