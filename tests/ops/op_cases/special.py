"""Special functions, and other functions of numbers and of sequences."""

import numpy as np

from .language import FLOATS, INTEGERS, call, each_dtype, refused, values

# Each function with an interval in which it is finite.
DOMAINS = {
    (-9, 9): "Dawsn FresnelCos FresnelSin BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1",
    (0.1, 12): "Lgamma Digamma Expint Spence BesselK0 BesselK0e BesselK1 BesselK1e BesselY0 BesselY1",
    (0.01, 0.99): "Erfinv Ndtri",
}
EDGES = np.float64([np.nan, 0, 1, -1, 0.5, -2.5, 2, 30])
WIDE = (np.float32, np.float64)


def functions():
    for (low, high), names in DOMAINS.items():
        for op in names.split():
            x = values(3, 7, dtype=np.float64, low=low, high=high)
            yield from each_dtype(FLOATS, lambda dtype, op=op, x=x: call(op, x.astype(dtype)))
            yield from (call(op, x) for x in (EDGES, values(0, 2), values(low=low, high=high)))
    for dtype in WIDE:
        a, x = values(5, 1, dtype=dtype, low=0.2, high=6), values(7, dtype=dtype, low=0.1, high=9)
        yield from (call(op, a, x) for op in ("Igamma", "Igammac", "IgammaGradA", "RandomGammaGrad"))
        yield from (call("Zeta", a + 1, x), call("Polygamma", np.floor(a), x))
        yield call("Betainc", x, dtype(2.5), x / 9)
    for op in ("Igamma", "Igammac", "IgammaGradA", "RandomGammaGrad", "Zeta", "Polygamma"):
        yield from (call(op, EDGES[1:7, None], EDGES[1:]), call(op, values(0), values()))
        yield refused("[2]", op, values(2), values(3))
    yield call("Zeta", np.float64([[2], [3]]), np.float64([-1000.25, np.nan]))
    yield call("Betainc", *np.meshgrid(EDGES[1:], EDGES[1:], EDGES[1:]))
    yield refused("[1]", "Betainc", values(2), values(1), values(2))


def bits():
    for dtype in WIDE:
        x = np.array([np.nan, np.inf, -np.inf, 1, -1, 0.3, 0], dtype)
        yield call("NextAfter", x[:, None], x).but(exact=True)
    yield from each_dtype(INTEGERS, lambda t: call("PopulationCount", values(2, 9, dtype=t, low=-120, high=120)))
    yield call("PopulationCount", values(0, dtype=np.int32))


def sequences():
    for dtype in WIDE:
        yield from (call("LinSpace", dtype(-1.5), dtype(7), count) for count in (1, 2, np.int64(31)))
    yield refused("num", "LinSpace", np.float32(0), np.float32(1), 0)
    yield refused("start", "LinSpace", values(2), np.float32(1), 3)
    op = "CumulativeLogsumexp"
    yield from each_dtype(FLOATS, lambda dtype: call(op, values(3, 5, dtype=dtype), -1))
    for exclusive in (False, True):
        yield from (call(op, values(4, 3, high=300), 0, exclusive=exclusive, reverse=on) for on in (False, True))
    yield call(op, np.float32([-np.inf, -np.inf, 1, np.inf, 2]), 0)
    yield from (call(op, values(0, 2), 0), refused("axis", op, values(2), 1))
    for dtype, wide in (
        (np.float32, np.float32),
        (np.float64, np.float64),
        (np.int8, np.float32),
        (np.int64, np.float64),
    ):
        yield call("IsotonicRegression", values(3, 2, 9, dtype=dtype), output_dtype=wide)
    yield from (call("IsotonicRegression", values(*shape)) for shape in ([0, 3], [5], []))


def cases():
    return [*functions(), *bits(), *sequences()]
