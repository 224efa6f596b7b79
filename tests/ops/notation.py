"""Writes ops of TensorFlow's registry in ringstep's declaration notation: `python notation.py Conv2D Split`.

Without names it writes the ops that the manual lacks, which is the C library's `unsupported_ops.txt`.
"""

import re
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.op_def_pb2 import OpList
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import op_def_registry

MANUAL = Path(__file__).parents[2] / "docs/ops.md"


def _argument(arg):
    kind = arg.type_attr or arg.type_list_attr or tf.as_dtype(arg.type).name
    return f"{arg.name}: {'ref ' * arg.is_ref}{arg.number_attr and arg.number_attr + '*'}{kind}"


def _shape(shape):
    return "?" if shape.unknown_rank else f"[{', '.join(str(dim.size).replace('-1', '?') for dim in shape.dim)}]"


_VALUES = {
    "int": ("i", str),
    "float": ("f", lambda value: str(np.float32(value))),
    "bool": ("b", lambda value: str(value).lower()),
    "string": ("s", lambda value: f"'{value.decode()}'".replace("\n", "\\n")),
    "type": ("type", lambda value: tf.as_dtype(value).name),
    "shape": ("shape", _shape),
    "func": ("func", lambda value: f"'{value.name}'"),
}


def _attribute(attr):
    text = f"{attr.name}: {attr.type}"
    if not attr.HasField("default_value"):
        return text
    field, show = _VALUES[attr.type.removeprefix("list(").removesuffix(")")]
    if attr.type.startswith("list("):
        return f"{text} = [{', '.join(map(show, getattr(attr.default_value.list, field)))}]"
    return f"{text} = {show(getattr(attr.default_value, field))}"


def declaration(name):
    op = op_def_registry.get(name)
    text = f"{name}({', '.join(map(_argument, op.input_arg))})"
    if op.output_arg:
        text += f" -> ({', '.join(map(_argument, op.output_arg))})"
    if op.attr:
        text += f" {{{', '.join(map(_attribute, op.attr))}}}"
    return text


def unsupported():
    """The declarations of the other public ops, except those that the notation cannot express."""
    supported = set(re.findall(r"^(\w+)\(", MANUAL.read_text(), re.MULTILINE))
    ops = OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())).op
    names = [op.name for op in ops if not any(attr.type == "tensor" for attr in op.attr)]
    texts = [declaration(name) for name in sorted(set(names) - supported) if not name.startswith("_")]
    return [text for text in texts if not re.search(r"\bqu?int\d", text)]


if __name__ == "__main__":
    print(*map(declaration, sys.argv[1:]) if sys.argv[1:] else unsupported(), sep="\n")
