"""Times representative ops of every family, at a small and a large size.

Each is a function of a SavedModel. TensorFlow's is called on its own tensors, and ringstep's on arrays. Strings stay
inside the model on both sides, since converting them would take longer than most ops.
"""

import argparse
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import tensorflow as tf

import ringstep
from bench.op_table import Inputs, cases
from bench.side_by_side import compare

# The side of a square matrix, from which all other sizes follow.
SIDES = {"small": 32, "large": 1024}


def traced(function: Callable[..., Any], inputs: list[Any], module: Any) -> tuple[Any, dict[str, Any]]:
    """The concrete function, and the arrays that it takes. The strings become variables of `module`."""
    held = {f"x{at}": tf.Variable(x) for at, x in enumerate(inputs) if x.dtype.kind in "SO"}
    arrays = {f"x{at}": x for at, x in enumerate(inputs) if f"x{at}" not in held}
    module.held.append(held)

    def call(**given: Any) -> Any:
        values = given | {name: variable.read_value() for name, variable in held.items()}
        results = tf.nest.flatten(function(*(values[name] for name in sorted(values))), expand_composites=True)
        return {f"y{at}": tf.reshape(y, [-1])[:1] if y.dtype == tf.string else y for at, y in enumerate(results)}

    specs = {name: tf.TensorSpec(x.shape, x.dtype, name) for name, x in arrays.items()}
    return tf.function(call, autograph=False).get_concrete_function(**specs), arrays


def export(pattern: str, folder: str) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Saves a model with a signature for each chosen case, and gives each one's name, function and arrays."""
    module, chosen = tf.Module(), {}
    module.held = []
    for size, side in SIDES.items():
        for title, (function, *inputs) in cases(Inputs(side, module.held)).items():
            if re.search(pattern, name := f"{title} {size}"):
                chosen[name] = traced(function, inputs, module)
    tf.saved_model.save(module, folder, {name.replace(" ", "_"): function for name, (function, _) in chosen.items()})
    yield from ((name, *chosen[name]) for name in sorted(chosen))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern that is searched in each case's name")
    with tempfile.TemporaryDirectory() as folder:
        model = None
        for name, function, arrays in export(parser.parse_args().only, folder):
            model = model or ringstep.load(folder)
            signature, tensors = model.signatures[name.replace(" ", "_")], tf.nest.map_structure(tf.constant, arrays)
            compare(name, partial(signature, **arrays), partial(function, **tensors))


if __name__ == "__main__":
    main()
