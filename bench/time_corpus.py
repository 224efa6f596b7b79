"""Times steady calls of each model of a corpus. On both sides, arrays go in and come out.

A case is a folder with `model/`, `model.pb` or `model.pbtxt`, its inputs in `input.npz`, and a `case.json` that holds
a `signature` or the names to `fetch`. One that TensorFlow's CPU kernels refuse is left out.
"""

import argparse
import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.saved_model.loader_impl import parse_saved_model

import ringstep
from bench.side_by_side import Call, compare


def in_ringstep(model: Path, case: dict[str, Any], inputs: dict[str, Any]) -> Call:
    loaded = ringstep.load(model)
    call = loaded.subgraph(inputs, case["fetch"]) if "fetch" in case else loaded.signatures[case["signature"]]
    return lambda: call(**inputs)


def in_tensorflow(model: Path, case: dict[str, Any], inputs: dict[str, Any]) -> Call:
    """A model of TensorFlow 1 runs in a session, and any other as a function."""
    saved = parse_saved_model(str(model)).meta_graphs[0] if model.is_dir() else None
    if saved and saved.HasField("object_graph_def"):
        loaded = tf.saved_model.load(str(model))
        tensors = partial(tf.nest.map_structure, tf.constant, inputs)
        return lambda: [x.numpy() for x in loaded.signatures[case["signature"]](**tensors()).values()]
    feeds, fetches = list(inputs), case.get("fetch")
    with tf.Graph().as_default():
        session = tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(allow_soft_placement=True))
        if saved:
            tf.compat.v1.saved_model.load(session, saved.meta_info_def.tags, str(model))
        elif model.suffix == ".pbtxt":
            tf.import_graph_def(text_format.Parse(model.read_text(), tf.compat.v1.GraphDef()), name="")
        else:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(model.read_bytes()), name="")
    if saved and not fetches:
        signature = saved.signature_def[case["signature"]]
        feeds, fetches = [signature.inputs[name].name for name in inputs], [x.name for x in signature.outputs.values()]
    return partial(session.make_callable(fetches, feeds), *inputs.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--only", default="", help="a pattern that is searched in each case's name")
    options = parser.parse_args()
    for path in sorted(path for folder in options.folders for path in folder.glob("*/case.json")):
        if re.search(options.only, path.parent.name):
            (model,) = path.parent.glob("model*")
            arguments = model, json.loads(path.read_text()), dict(np.load(path.with_name("input.npz")))
            theirs = in_tensorflow(*arguments)
            try:
                theirs()
            except tf.errors.OpError:
                continue
            compare(path.parent.name, in_ringstep(*arguments), theirs)


if __name__ == "__main__":
    main()
