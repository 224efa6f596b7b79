"""Times steady calls of each model of a corpus. On both sides, arrays go in and come out.

A case is a folder with `model/`, `model.pb` or `model.pbtxt`, its inputs in `input.npz`, and a `case.json` that holds
a `signature` or the names to `fetch`.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format

import ringstep
from bench.side_by_side import Call, compare


def in_ringstep(model: Path, case: dict[str, Any], inputs: dict[str, Any]) -> Call:
    loaded = ringstep.load(model)
    call = loaded.subgraph(inputs, case["fetch"]) if "fetch" in case else loaded.signatures[case["signature"]]
    return lambda: call(**inputs)


def in_tensorflow(model: Path, case: dict[str, Any], inputs: dict[str, Any]) -> Call:
    if model.is_dir():
        loaded = tf.saved_model.load(str(model))
        key = case["signature"]
        return lambda: [
            x.numpy() for x in loaded.signatures[key](**tf.nest.map_structure(tf.constant, inputs)).values()
        ]
    definition = tf.compat.v1.GraphDef()
    if model.suffix == ".pbtxt":
        text_format.Parse(model.read_text(), definition)
    else:
        definition.ParseFromString(model.read_bytes())
    with tf.Graph().as_default():
        tf.import_graph_def(definition, name="")
        session = tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(allow_soft_placement=True))
    call = session.make_callable(case["fetch"], list(inputs))
    return lambda: call(*inputs.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--only", default="", help="a pattern that is searched in each case's name")
    options = parser.parse_args()
    for path in sorted(path for folder in options.folders for path in folder.glob("*/case.json")):
        if re.search(options.only, path.parent.name):
            (model,) = path.parent.glob("model*")
            arguments = model, json.loads(path.read_text()), dict(np.load(path.with_name("input.npz")))
            compare(path.parent.name, in_ringstep(*arguments), in_tensorflow(*arguments))


if __name__ == "__main__":
    main()
