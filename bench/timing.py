"""What the scripts that time a peer's training share: their arguments and their output."""

import argparse
import json

import numpy as np

from bench.data import Examples


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workload")
    parser.add_argument("--data", required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    return parser


def load_examples(path: str) -> Examples:
    with np.load(path) as arrays:
        return arrays["x"], arrays["y"]


def report_epoch(seconds: float) -> None:
    """Prints a line in the form of `ringstep train --json`, so that one reader serves every contestant."""
    print(json.dumps({"seconds": seconds}), flush=True)
