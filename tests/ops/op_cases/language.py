"""How cases are written down.

An input is an array, or Python integers for int32; it is fed through a placeholder of unknown shape. A tuple is a list
argument. `Variable` and `Constant` put their value into the graph in another way.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from ml_dtypes import bfloat16

FLOATS = [np.float32, np.float64, np.float16, bfloat16]
INTEGERS = [np.int32, np.int64, np.int8, np.int16, np.uint8, np.uint16, np.uint32, np.uint64]
NUMBERS = FLOATS + INTEGERS
COMPLEX = [np.complex64, np.complex128]
ALL = [*NUMBERS, np.bool_, np.complex64, np.bytes_]
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -2.5, 6, 30, -30, 200, -200, 1e-20])


@dataclass
class Variable:
    """An input that is a handle. The variable's value after the op is compared too."""

    value: np.ndarray


@dataclass
class Assigned:
    """As `Variable`, for a variable that the case's own graph makes: a reference, or else a resource."""

    value: np.ndarray
    is_resource: bool = False


@dataclass
class Quantized:
    """A constant of the quantized dtype that is as wide as these integers."""

    value: np.ndarray


@dataclass
class Constant:
    value: np.ndarray


@dataclass
class Case:
    op: str
    inputs: tuple
    attrs: dict = field(default_factory=dict)
    # TensorFlow refuses the call, and our message holds this text.
    error: str | None = None
    # TensorFlow may lack a kernel for these dtypes, and then there is nothing to compare.
    optional: bool = False
    # TensorFlow runs the op only in a graph, of this version.
    graph_version: int | None = None
    # Floats must be equal, not only close.
    exact: bool = False
    # Only so many outputs are defined.
    outputs: int | None = None
    # For a call that TensorFlow's CPU kernels refuse: an equivalent one, and how its outputs become this one's.
    equivalent: tuple | None = None
    # For results that are free in some way: from `tf` and the outputs to what is fixed about them.
    then: Callable | None = None
    # The variables' new values are compared as well as the outputs.
    changes_variables: bool = False
    # TensorFlow admits the op only in old graphs.
    is_retired: bool = False

    def but(self, **changes):
        return replace(self, **changes)


def call(op, *inputs, **attrs):
    return Case(op, inputs, attrs)


def refused(text, op, *inputs, **attrs):
    return Case(op, inputs, attrs, error=text)


def retired(op, successor):
    """An op that TensorFlow runs only in old graphs, on the inputs of a case of the op that replaced it."""
    return successor.but(op=op, equivalent=(successor, list), is_retired=True)


def each_dtype(dtypes, make):
    return [make(dtype).but(optional=True) for dtype in dtypes]


def values(*shape, dtype=np.float32, low=-3, high=3, seed=0):
    """Random values that depend only on the arguments."""
    rng = np.random.default_rng(zlib.crc32(repr((shape, low, high, seed)).encode()))
    if dtype is np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype is np.bytes_:
        return np.asarray(rng.integers(0, 12, shape)).astype("S2")
    if dtype in INTEGERS:
        least = max(int(np.ceil(low)), np.iinfo(dtype).min)
        return np.asarray(rng.integers(least, int(high), shape, endpoint=True)).astype(dtype)
    real, imaginary = rng.uniform(low, high, (2, *shape))
    return np.asarray(real + 1j * imaginary if dtype in COMPLEX else real).astype(dtype)
