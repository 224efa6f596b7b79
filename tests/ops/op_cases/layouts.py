"""Diagonals, searches, histograms, identities, and the older forms of array ops."""

import itertools

import numpy as np

from .language import ALL, NUMBERS, SPECIAL, Constant, call, each_dtype, refused, values

F = np.float32


def diagonals():
    for op, shapes in (
        ("Diag", [(3,), (2, 3), (0,)]),
        ("DiagPart", [(3, 3), (2, 3, 2, 3)]),
        ("MatrixDiag", [(3,), (2, 1, 3), (2, 0)]),
        ("MatrixDiagPart", [(3, 5), (2, 4, 2), (2, 0, 3)]),
    ):
        yield from (call(op, values(*shape)) for shape in shapes)
        yield from each_dtype(ALL[:-1], lambda dtype, op=op: call(op, values(2, 2, dtype=dtype)))
        yield call(op, F(1)).but(error=None if op == "DiagPart" else "")
    yield refused("halves", "DiagPart", values(2, 3))
    yield call("MatrixSetDiag", values(2, 3, 4), values(2, 3))
    yield refused("do not fit", "MatrixSetDiag", values(2, 3, 4), values(2, 4))
    x = values(2, 4, 5)
    forms = [("V2", {}), *(("V3", {"align": f"{a}_{b}"}) for a, b in itertools.product(("LEFT", "RIGHT"), repeat=2))]
    for (version, attrs), (k, stored) in itertools.product(forms, (([-2, 3], (6, 4)), ([2, 4], (3, 3)), (-1, (3,)))):
        yield call(f"MatrixDiagPart{version}", x, k, F(9), **attrs)
        yield call(f"MatrixSetDiag{version}", x, values(2, *stored), k, **attrs)
        yield from (
            call(f"MatrixDiag{version}", values(2, *stored), k, *size, F(9), **attrs) for size in ([4, 5], [-1, -1])
        )
    yield refused("lowest", "MatrixDiagPartV2", x, [1, 0], F(0))
    yield refused("diagonal 5", "MatrixDiagPartV2", x, [0, 5], F(0))
    yield refused("do not fit", "MatrixDiagV2", values(3, 4), [0, 1], -1, -1, F(0))


def searches():
    for op in ("LowerBound", "UpperBound"):
        yield from each_dtype(NUMBERS, lambda t, op=op: call(op, np.sort(values(2, 9, dtype=t)), values(2, 7, dtype=t)))
        yield call(op, F([[-1, 0, 0, 1, 6]]), SPECIAL[None], out_type=np.int64)
        yield call(op, values(2, 0), values(2, 3))
        yield refused("rows", op, values(2, 3), values(3, 3))
    x = values(5, 2, 6, dtype=np.int32, low=0, high=1)[:, :, [0, 1, 0, 2, 1, 0]][[0, 1, 0, 3, 1]]
    for op in ("UniqueV2", "UniqueWithCountsV2"):
        yield from (call(op, x, [axis], out_idx=np.int64) for axis in (0, 1, -1))
        yield from each_dtype(ALL, lambda dtype, op=op: call(op, values(12, dtype=dtype), []))
        yield from (call(op, x, [0]) for x in (SPECIAL, values(0, 2), F([[0, np.nan], [0, np.nan], [1, 0], [1, -0.0]])))
        yield refused("rank 1", op, x, [])
        yield refused("axis 3", op, x, [3])
    yield from (call("UnravelIndex", indices, [3, 4, 2]) for indices in (17, [0, 23, 5]))
    yield call("UnravelIndex", np.int64([2**33]), np.int64([2**20, 2**15]))
    yield refused("24", "UnravelIndex", [24], [3, 4, 2])
    yield refused("outside", "UnravelIndex", [0], [3, 0])
    yield from each_dtype(
        NUMBERS, lambda t: call("HistogramFixedWidth", values(4, 9, dtype=t, high=9), np.array([1, 7], t), 4)
    )
    yield from (call("HistogramFixedWidth", x, F([-1, 1]), 8, dtype=np.int64) for x in (SPECIAL[1:], values(0), F(0)))
    yield call("HistogramFixedWidth", values(3, 13_001), F([-2, 2.5]), 37)
    yield refused("NaN", "HistogramFixedWidth", SPECIAL, F([-1, 1]), 8)
    yield refused("value_range", "HistogramFixedWidth", values(3), F([1, 1]), 8)
    yield refused("nbins", "HistogramFixedWidth", values(3), F([0, 1]), 0)


def arrangements():
    yield call("SpaceToBatch", values(2, 3, 4, 2), [[1, 0], [0, 2]], block_size=2)
    yield refused("divide", "SpaceToBatch", values(2, 3, 4, 2), [[0, 0], [0, 0]], block_size=2)
    yield call("BatchToSpace", values(9, 2, 1, 2), np.int64([[1, 2], [0, 1]]), block_size=3)
    yield refused("divide", "BatchToSpace", values(3, 2, 1, 2), [[0, 0], [0, 0]], block_size=2)
    yield from each_dtype(
        ALL, lambda dtype: call("Reverse", values(2, 3, 2, dtype=dtype), np.array([True, True, False]))
    )
    yield refused("dims", "Reverse", values(2, 3), np.array([True]))
    yield from (
        call("Empty", shape, dtype=t, init=True) for shape in ([], [2, 0], [2, 3]) for t in (F, np.int64, np.bool_)
    )
    yield refused("-1", "Empty", [-1], dtype=F)
    tiles = values(2, 2, 3, 2, 2)
    yield call("TileGrad", tiles.reshape(4, 6, 2), [2, 3, 1]).but(
        graph_version=1, equivalent=(call("Sum", tiles, [0, 2]), list)
    )
    yield call("ParallelConcat", tuple(Constant(row) for row in values(3, 1, 2)), shape=[3, 2]).but(graph_version=100)


def identities():
    for op in ("GuaranteeConst", "DeepCopy", "DebugGradientIdentity", "DebugIdentityV2", "Copy", "CopyHost"):
        yield from each_dtype([F, np.int64, np.bytes_], lambda dtype, op=op: call(op, values(2, 3, dtype=dtype)))
    for op in ("DebugIdentity", "DebugIdentityV3", "DebugNanCount"):
        yield from (call(op, x, tensor_name="x:0") for x in (SPECIAL, values(0)))
    yield call("CheckNumericsV2", values(2), message="here")
    yield refused("here", "CheckNumericsV2", SPECIAL, message="here")
    yield from (call("DeviceIndex", device_names=names).but(graph_version=100) for names in (["GPU", "CPU"], ["GPU"]))
    yield call("Print", values(2), (values(5), np.bytes_(b"text")), message="here")
    yield call("PrintV2", np.bytes_(b"text"))
    yield refused("scalar", "PrintV2", np.array([b"text"]))


def cases():
    return [*diagonals(), *searches(), *arrangements(), *identities()]
