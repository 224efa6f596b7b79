"""Random numbers, variables, optimizers and assertions."""

import numpy as np

from .language import FLOATS, SPECIAL, Variable, call, refused, values

SEED = [7, -3]
# The counter carries from its low words into its high ones.
STREAM = np.uint64([0x0123456789ABCDEF]), np.uint64([2**64 - 2, 5])
WIDE_INTEGERS = (np.int32, np.int64)

# The number of variables and of scalars before and after the gradient, and the attribute that switches the formula.
OPTIMIZERS = {
    "GradientDescent": (1, 1, 0, None),
    "Momentum": (2, 1, 1, "use_nesterov"),
    "KerasMomentum": (2, 1, 1, "use_nesterov"),
    "Adam": (3, 6, 0, "use_nesterov"),
    "AdamWithAmsgrad": (4, 6, 0, None),
    "AdaMax": (3, 5, 0, None),
    "RMSProp": (3, 4, 0, None),
    "CenteredRMSProp": (4, 4, 0, None),
    "Adagrad": (2, 1, 0, "update_slots"),
    "AdagradV2": (2, 2, 0, "update_slots"),
    "Adadelta": (3, 3, 0, None),
}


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


def optimizers():
    for name, (count, before, after, switch) in OPTIMIZERS.items():
        op = f"ResourceApply{name}"
        for dtype in (np.float32, np.float64):
            # Later slots are larger, which keeps a mean square above the squared mean.
            slots = [Variable(values(4, 9, dtype=dtype, low=at**3, high=at**3 + 1)) for at in range(count)]
            scalars = list(values(before + after, dtype=dtype, low=0.1, high=0.9))
            inputs = [*slots, *scalars[:before], values(4, 9, dtype=dtype, high=30), *scalars[before:]]
            yield from (call(op, *inputs, **({switch: on} if switch else {})) for on in {True, not switch})
        inputs[count + before] = values(9, dtype=dtype)
        yield refused("[9]", op, *inputs)


def cases():
    return [*random_numbers(), *variables(), *optimizers()]
