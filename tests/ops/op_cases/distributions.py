"""Random ops with a state, and distributions beyond the uniform and the normal."""

import itertools

import numpy as np

from .language import FLOATS, call, refused

# TensorFlow keeps a kernel, and so its place in the stream, for each set of attributes.
_SEEDS = itertools.count(1)


def seeded(op, *inputs, **attrs):
    return call(op, *inputs, seed=next(_SEEDS), seed2=-(2**40), **attrs)


def plain():
    for shape in ([], [0], [3, 5], [41, 50]):
        for dtype in FLOATS:
            yield seeded("RandomUniform", shape, dtype=dtype).but(exact=True)
            yield seeded("RandomStandardNormal", shape, dtype=dtype)
        yield from (seeded("RandomUniformInt", shape, *np.array([-3, 10], t)) for t in (np.int32, np.int64))
    yield refused("maxval", "RandomUniformInt", [2], 3, 3)
    yield refused("-1", "RandomUniform", [-1], dtype=np.float32)


def cases():
    return [*plain()]
