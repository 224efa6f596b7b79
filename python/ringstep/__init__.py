"""Runs and trains TensorFlow models on every core, with no TensorFlow installed.

    model = ringstep.load("model")
    outputs = model.signatures["serving_default"](x=array)
    model.fit({"x": x}, y, loss="mse", epochs=3)
    model.save("trained")

`ops` runs single ops, and `distributed` has collectives. `fit`, `export` and `function` need TensorFlow.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ringstep import _native, distributed, errors, ops
from ringstep._data import batches, read
from ringstep._model import Model, load
from ringstep._native import (
    Dataset,
    Device,
    ParallelDevice,
    Signature,
    Tensor,
    __version__,
    configure,
    connect,
    devices,
    tensor,
)
from ringstep._tracing import Traced, gradient, trace
from ringstep._training import Trainer, TrainOptions
from ringstep._variable import Variable

# Without the three that need TensorFlow, so that `from ringstep import *` does not.
__all__ = [
    "Dataset",
    "Device",
    "Model",
    "ParallelDevice",
    "Signature",
    "Tensor",
    "Traced",
    "TrainOptions",
    "Trainer",
    "Variable",
    "__version__",
    "batches",
    "configure",
    "connect",
    "devices",
    "distributed",
    "errors",
    "gradient",
    "load",
    "ops",
    "read",
    "tensor",
    "trace",
]

os.register_at_fork(after_in_child=_native.after_fork)

if TYPE_CHECKING:
    from ringstep._keras import export as export
    from ringstep._keras import fit as fit
    from ringstep._keras import function as function
else:

    def __getattr__(name: str) -> Any:
        if name in ("export", "fit", "function"):
            return getattr(import_module("ringstep._keras"), name)
        raise AttributeError(f"module 'ringstep' has no attribute {name!r}")
