"""Writes the inputs that fuzzing starts from: `python tests/fuzz_seeds.py FOLDER` makes a subfolder for each target."""

import contextlib
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent / "ops"))

import op_oracle
import tensorflow as tf
from google.protobuf import text_format
from op_cases import CASES
from op_cases.language import Variable

CRATES = Path(__file__).parents[1] / "crates"
LARGEST = 4096


def joined(files):
    return b"<next file>".join(path.read_bytes() for path in files)


def checkpoint_files(index):
    return [index, *sorted(index.parent.glob("*.data-*"))]


def graph_of(case):
    with tf.Graph().as_default() as graph:
        tf.identity(op_oracle._apply(case, tf.constant, [])[-1])
    return graph.as_graph_def()


def seeds():
    fixtures = CRATES / "format/tests/fixtures"
    for index in fixtures.rglob("*.index"):
        yield "checkpoint", joined(checkpoint_files(index))
    for proto in fixtures.rglob("saved_model.pb"):
        yield "saved-model", joined([proto, *checkpoint_files(proto.parent / "variables/variables.index")])
    for cases in CASES.values():
        plain = [case for case in cases if not any(isinstance(x, Variable) for x in case.inputs)]
        for number, case in enumerate(plain[:: len(plain) // 5 + 1]):
            # TensorFlow refuses some cases already while it builds their graph.
            with contextlib.suppress(ValueError, TypeError):
                if (graph := graph_of(case)).ByteSize() <= LARGEST:
                    yield "graph", graph.SerializeToString()
                    yield from [("text-graph", text_format.MessageToString(graph, as_one_line=True).encode())][number:]


if __name__ == "__main__":
    for number, (target, seed) in enumerate(seeds()):
        path = Path(sys.argv[1], target, f"seed-{number}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(seed)
