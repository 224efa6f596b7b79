"""Random numbers, variables and assertions."""

import numpy as np

from .language import FLOATS, SPECIAL, Variable, call, refused, values

SEED = [7, -3]
# The counter carries from its low words into its high ones.
STREAM = np.uint64([0x0123456789ABCDEF]), np.uint64([2**64 - 2, 5])
WIDE_INTEGERS = (np.int32, np.int64)


def random_numbers():
    for op in ("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg"):
        yield from (call(op, seed) for seed in (SEED, np.int64([2**40, -(2**50)])))
        yield refused("seed", op, [1])
    yield call("StatelessRandomGetAlg")
    for version, source in (("", [SEED]), ("V2", [*STREAM, 1])):
        for shape in ([], [0], [3, 5], [41, 50]):
            for dtype in FLOATS:
                yield call(f"StatelessRandomUniform{version}", shape, *source, dtype=dtype).but(exact=True)
                yield call(f"StatelessRandomNormal{version}", shape, *source, dtype=dtype)
                yield call(f"StatelessTruncatedNormal{version}", shape, *source, dtype=dtype)
        for dtype in (*WIDE_INTEGERS, np.uint32, np.uint64):
            yield call(f"StatelessRandomUniformFullInt{version}", [3, 5], *source, dtype=dtype)
        for dtype in WIDE_INTEGERS:
            for bounds in ([-3, 10], [np.iinfo(dtype).min, np.iinfo(dtype).max]):
                yield call(f"StatelessRandomUniformInt{version}", [3, 5], *source, *np.array(bounds, dtype))
        yield refused("maxval", f"StatelessRandomUniformInt{version}", [2], *source, 3, 3)
    yield call("StatelessRandomUniformV2", [9], *STREAM, 3).but(exact=True)
    yield refused("alg = 2", "StatelessRandomUniformV2", [9], *STREAM, 2)


def variables():
    x = values(2, 3)
    for op in ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"):
        yield call(op, Variable(x), values(2, 3, seed=1))
    yield refused("[3]", "AssignAddVariableOp", Variable(x), values(3))
    yield call("ReadVariableOp", Variable(x), dtype=np.float32)
    yield from (call(op, Variable(x)) for op in ("VariableShape", "VarIsInitializedOp", "DisableCopyOnRead"))
    yield call("PreventGradient", x)
    yield call("PlaceholderWithDefault", x, shape=None)
    yield call("CheckNumerics", x, message="here")
    yield refused("here", "CheckNumerics", SPECIAL, message="here")
    yield call("Assert", np.True_, (x,))
    yield refused("assertion failed", "Assert", np.False_, (x,))


def cases():
    return [*random_numbers(), *variables()]
