"""Fake quantization, and quantized integers."""

import itertools

import numpy as np

from .language import FLOATS, Quantized, call, each_dtype, refused, values

F = np.float32
BOTH = (False, True)
X, DY = values(2, 4, 30, 3)
X[0, :3] = [[0, 0.5, -0.5], [1.5, -1.5, 2.5], [1, -1, 2]]


def nudged():
    for bits, narrow in itertools.product((2, 8, 16), BOTH):
        attrs = {"num_bits": bits, "narrow_range": narrow}
        for low, high in ((-1.3, 2.2), (0.5, 2.0), (-1.5, 1.5)):
            yield call("FakeQuantWithMinMaxArgs", X, min=low, max=high, **attrs)
            yield call("FakeQuantWithMinMaxVars", X, F(low), F(high), **attrs)
        yield call("FakeQuantWithMinMaxArgsGradient", DY, X, min=-1.3, max=2.2, **attrs)
        yield call("FakeQuantWithMinMaxVarsGradient", DY, X, F(-1.3), F(2.2), **attrs)
        limits = F([-1.3, 0, -2.5]), F([2.2, 0, -0.5])
        yield call("FakeQuantWithMinMaxVarsPerChannel", X, *limits, **attrs)
        yield call("FakeQuantWithMinMaxVarsPerChannelGradient", DY, X, *limits, **attrs)
    yield from (call("FakeQuantWithMinMaxArgs", x) for x in (F(1.234), X[:0], F([np.inf, -np.inf])))
    yield refused("below max", "FakeQuantWithMinMaxArgs", X, min=1.0, max=1.0)
    yield refused("num_bits", "FakeQuantWithMinMaxArgs", X, num_bits=17)
    yield refused("min", "FakeQuantWithMinMaxVars", X, *limits)
    yield refused("min", "FakeQuantWithMinMaxVarsPerChannel", X[..., :2], *limits)


def symmetric():
    for signed, given, narrow in itertools.product(BOTH, repeat=3):
        attrs = {"signed_input": signed, "range_given": given, "narrow_range": narrow}
        for axis, limits in ((-1, F([-2, 1.5])), (2, F([[-2, 0, -0.5], [1, 2, 2.5]]))):
            # TensorFlow's kernel for this version takes only scalars for a given range.
            if axis == -1 or not given:
                yield call("QuantizeAndDequantizeV2", X, *limits, axis=axis, **attrs)
            yield call("QuantizeAndDequantizeV3", X, *limits, 5, axis=axis, **attrs)
        yield call("QuantizeAndDequantizeV4", X, F(-4), F(3), num_bits=3, round_mode="HALF_UP", **attrs)
    for given in BOTH:
        yield call("QuantizeAndDequantize", X, range_given=given, input_min=-1.0, input_max=2.0).but(graph_version=1)
    yield from each_dtype(FLOATS[:2], lambda t: call("QuantizeAndDequantizeV4", X.astype(t), t(0), t(0)))
    yield from (call("QuantizeAndDequantizeV2", x, F(0), F(0)) for x in (0 * X, F(0.3)))
    yield call("QuantizeAndDequantizeV4Grad", DY, X, F(-1), F(2))
    yield call("QuantizeAndDequantizeV4Grad", DY, X, *limits, axis=2)
    yield refused("input_max", "QuantizeAndDequantizeV2", X, F(1), F(0), range_given=True)
    yield refused("axis 3", "QuantizeAndDequantizeV2", X, F(0), F(1), axis=3)
    yield refused("num_bits", "QuantizeAndDequantizeV3", X, F(0), F(1), 63)


def integers():
    def as_plain(dtype):
        return lambda tf, *outputs: [tf.bitcast(outputs[0], dtype), *outputs[1:]]

    for dtype, mode in itertools.product(
        (np.uint8, np.int8, np.uint16, np.int16), ("MIN_COMBINED", "MIN_FIRST", "SCALED")
    ):
        name, info = f"q{dtype.__name__}", np.iinfo(dtype)
        levels = Quantized(values(4, 3, dtype=dtype, low=info.min, high=info.max))
        ranges = [({}, F([-1.3, 2.2])), ({"narrow_range": True}, F([0.5, 0.5]))]
        ranges += [({"axis": 1}, F([[-2, 0, -0.5], [1, 2, 2.5]]))] * (mode != "MIN_FIRST")
        for attrs, limits in ranges:
            yield call("QuantizeV2", X[0], *limits, T=name, mode=mode, **attrs).but(then=as_plain(dtype))
            yield call("Dequantize", levels, *limits, mode=mode, **attrs)
    yield call("Dequantize", Quantized(values(5, dtype=np.int32, low=-(2**30), high=2**30)), F(-3), F(4), mode="SCALED")
    to_even = {"T": "qint8", "round_mode": "HALF_TO_EVEN"}
    yield call("QuantizeV2", X, F(-128), F(127), mode="SCALED", **to_even).but(then=as_plain(np.int8))
    yield refused("SCALED", "QuantizeV2", X, F(-1), F(1), **to_even)
    yield refused("max_range", "QuantizeV2", X, F(1), F(-1), T="qint8")
    yield refused("limit", "Dequantize", levels, F([0, 1]), F([1, 2]), axis=1)


def cases():
    return [*nudged(), *symmetric(), *integers()]
