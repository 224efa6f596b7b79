"""Shapes, slices, joins, padding and diagonals."""

import numpy as np

from .language import ALL, FLOATS, Constant, call, each_dtype, refused, values

X = values(3, 4, 5)


def shapes():
    for op in ("Shape", "Size", "Rank", "ZerosLike", "OnesLike", "Identity", "Snapshot", "StopGradient"):
        yield from (call(op, x) for x in (X, values(), values(0, 2), values(2, dtype=np.int64)))
    yield from (call(op, values(2, dtype=np.bytes_)) for op in ("Shape", "Size", "ZerosLike", "Identity"))
    yield from (call(op, X, out_type=np.int64) for op in ("Shape", "Size"))
    yield from (call(op, (X, values(dtype=np.float32))) for op in ("ShapeN", "IdentityN"))
    yield call("EnsureShape", X, shape=[3, None, 5])
    yield refused("[3, ?]", "EnsureShape", X, shape=[3, None])
    yield from each_dtype(ALL, lambda dtype: call("Reshape", values(2, 6, dtype=dtype), [3, -1, 2]))
    yield from (call("Reshape", values(0, 6), shape) for shape in ([-1, 3], [0, -1], [0, 2, -1], [5, 0]))
    yield call("Reshape", values(1, 1), [])
    yield from (refused("", "Reshape", X, shape) for shape in ([7, -1], [-1, -1], [0, -1], [-2, 30], [2**30] * 3))
    yield from (call("ExpandDims", X, axis) for axis in (0, 3, -1, -4, [1]))
    yield refused("axis 4", "ExpandDims", X, 4)
    yield from (call("Squeeze", values(1, 3, 1), axis=axes) for axes in ([], [0], [-1, 0]))
    yield refused("size 1", "Squeeze", X, axis=[1])
    yield from each_dtype(ALL, lambda dtype: call("Transpose", values(2, 3, 4, dtype=dtype), [2, 0, 1]))
    yield call("Transpose", values(40, 50), np.int64([1, 0]))
    yield from (refused("", "Transpose", X, order) for order in ([0, 1], [0, 1, 1], [0, 1, 3]))
    yield from (call("InvertPermutation", order) for order in ([2, 0, 1], np.int64([1, 0]), []))
    yield from (refused("", "InvertPermutation", order) for order in ([0, 0], [1, 2], [-1]))
    yield from each_dtype(ALL, lambda dtype: call("BroadcastTo", values(3, 1, dtype=dtype), [2, 3, 4]))
    yield call("BroadcastTo", values(1), [0])
    yield refused("broadcast", "BroadcastTo", X, [3, 4, 1])
    for op in ("BroadcastArgs", "BroadcastGradientArgs"):
        pairs = [([2, 1, 3], [4, 1]), ([1, 3], [1, 3]), ([1, 3], [3]), ([], [2, 1]), ([1], []), ([0, 1], [1, 1])]
        yield from (call(op, *pair) for pair in pairs)
        yield refused("broadcast", op, [2], [3])
    yield from each_dtype(ALL, lambda dtype: call("Tile", values(2, 1, 3, dtype=dtype), [2, 3, 1]))
    yield from (call("Tile", X, multiples) for multiples in ([2, 2, 2], [1, 0, 2], [1, 1, 1]))
    yield from (refused("", "Tile", X, multiples) for multiples in ([2], [1, -1, 1]))
    yield from each_dtype(ALL, lambda dtype: call("Fill", [2, 3], values(dtype=dtype)))
    yield from (refused("", "Fill", *inputs) for inputs in (([-1], 1), ([2], [1, 2])))
    yield from (call("Range", *bounds) for bounds in ((0, 5, 1), (3, 18, 4), (5, -6, -3), (2, 2, 1), (0, 3000, 1)))
    yield from (call("Range", *np.array([0.1, 1, 0.1], dtype)) for dtype in (np.float32, np.float64))
    yield call("Range", *np.int64([2**60, 2**60 + 5000, 999]))
    yield from (refused("steps", "Range", *bounds) for bounds in ((0, 5, 0), (5, 0, 1)))


def subscripts():
    """Random combinations of everything that a strided slice can do."""
    rng = np.random.default_rng(0)
    for _ in range(60):
        kinds = list(rng.choice(["span", "span", "shrink_axis"], rng.integers(0, 4)))
        for extra in ("ellipsis", "new_axis", "new_axis"):
            if not kinds or rng.random() < 0.4:
                kinds.insert(rng.integers(0, len(kinds) + 1), extra)
        is_index = np.array(kinds) == "shrink_axis"
        begin = np.where(is_index, rng.integers(-3, 3, len(kinds)), rng.integers(-7, 8, len(kinds)))
        strides = np.where(is_index, 1, rng.choice([1, 1, 2, -1, -3], len(kinds)))
        masks = {
            f"{kind}_mask": sum(1 << at for at, other in enumerate(kinds) if other == kind)
            for kind in ("shrink_axis", "ellipsis", "new_axis")
        }
        masks |= {f"{side}_mask": int(rng.integers(0, 1 << len(kinds))) for side in ("begin", "end")}
        yield call("StridedSlice", X, begin, rng.integers(-7, 8, len(kinds)), strides, **masks)


def slices():
    yield from subscripts()
    yield from each_dtype(ALL, lambda dtype: call("StridedSlice", values(5, 2, dtype=dtype), [4], [0], [-2]))
    yield call("StridedSlice", X, *np.int64([[-(2**62)], [2**62], [2**62]]))
    yield refused("index 3", "StridedSlice", X, [3], [4], [1], shrink_axis_mask=1)
    yield refused("stride", "StridedSlice", X, [0], [1], [0])
    yield refused("4 axes", "StridedSlice", X, [0] * 4, [1] * 4, [1] * 4)
    cut = [1, 3], [2, 0], [1, -2]
    yield call("StridedSliceGrad", list(X.shape), *cut, values(2, 5), shrink_axis_mask=1)
    yield refused("[3, 5]", "StridedSliceGrad", list(X.shape), *cut, values(3, 5), shrink_axis_mask=1)
    yield from (call("TensorStridedSliceUpdate", X, *cut, new, shrink_axis_mask=1) for new in (values(2, 5), values(5)))
    yield from (call("Slice", X, *box) for box in (([1, 0, 2], [2, -1, 1]), ([3, 0, 0], [-1, 4, 0])))
    yield from (
        refused("slice", "Slice", X, *box) for box in (([1, 0, 0], [3, 1, 1]), ([-1, 0, 0], [1] * 3), ([0], [1]))
    )
    parts = values(2, 3), values(2, 0), values(2, 1)
    yield call("ConcatV2", parts, -1)
    yield call("Concat", 1, parts)
    yield from each_dtype(ALL, lambda dtype: call("ConcatV2", tuple(values(2, 2, 3, dtype=dtype)), 0))
    yield from (refused("axis", "ConcatV2", parts, axis) for axis in (0, 2))
    yield call("ConcatOffset", -1, ([2, 3], [2, 0], [2, 4]))
    yield refused("join", "ConcatOffset", 0, ([2, 3], [2, 4]))
    for axis in (0, 1, -1):
        yield call("Pack", tuple(X), axis=axis)
        yield call("Unpack", X, num=X.shape[axis], axis=axis)
        yield call("ReverseV2", X, [axis])
        yield call("Roll", X, [-7], [axis])
    yield call("Pack", (1, 2, 3))
    yield refused("join", "Pack", parts)
    yield refused("2 elements", "Unpack", X, num=2)
    yield call("ReverseV2", X, [0, 2])
    yield refused("twice", "ReverseV2", X, [0, -3])
    yield call("Roll", X, [1, 2, 1], [0, 2, 0])
    yield from (call("Split", axis, X, num_split=count) for axis, count in ((1, 2), (-1, 5), (0, 1)))
    yield refused("divide", "Split", 0, X, num_split=2)
    yield from (call("SplitV", X, sizes, -1, num_split=3) for sizes in ([1, 0, 4], [2, -1, 1]))
    yield from (refused("", "SplitV", X, sizes, -1, num_split=2) for sizes in ([1, 1], [-1, -1], [6, -1], [7, -2]))


def padding():
    margins = [[0, 0], [1, 2], [3, 0]]
    yield from each_dtype(ALL, lambda dtype: call("Pad", values(2, 3, 4, dtype=dtype), margins))
    yield call("Pad", values(0, 2), [[1, 1], [0, 1]])
    yield call("PadV2", X, margins, np.float32(7))
    yield from (refused("", "Pad", X, wrong) for wrong in (margins[:2], [[0, 0], [0, 0], [-1, 0]]))
    for mode in ("REFLECT", "SYMMETRIC"):
        yield call("MirrorPad", X, margins, mode=mode)
        yield from each_dtype(
            [*FLOATS, np.int32], lambda t, m=mode: call("MirrorPadGrad", values(2, 7, 8, dtype=t), margins, mode=m)
        )
    yield call("MirrorPad", values(3), [[3, 3]], mode="SYMMETRIC")
    yield refused("mirror", "MirrorPad", values(3), [[3, 0]], mode="REFLECT")
    for op in ("DepthToSpace", "SpaceToDepth"):
        yield call(op, values(2, 4, 6, 8), block_size=2)
        yield refused("divide", op, values(2, 4, 6, 8), block_size=3)
    for block, amounts in (([2, 3], [[1, 1], [0, 1]]), ([2], [[0, 0]]), ([1, 5], [[0, 1], [0, 0]])):
        yield call("SpaceToBatchND", values(2, 4, 5, 3), Constant(np.int32(block)), amounts)
        yield call("BatchToSpaceND", values(60, 2, 3, 2), Constant(np.int32(block)), amounts)
    yield refused("divide", "SpaceToBatchND", X, Constant(np.int32([3])), [[0, 0]])
    yield refused("divide", "BatchToSpaceND", X, Constant(np.int32([2])), [[0, 0]])


def diagonals():
    yield from (call("MatrixBandPart", X, *limits) for limits in ((-1, 0), (0, -1), (1, 2), np.int64([0, 0])))
    yield call("MatrixBandPart", values(3, 3, dtype=np.bool_), -1, 0)
    yield refused("9 diagonals", "MatrixBandPart", X, 9, 0)
    for offset, length in ((0, 4), (2, 3), (-1, 3), ([1, 1], 4)):
        yield call("MatrixDiagPartV3", X, offset, np.float32(0))
        yield call("MatrixSetDiagV3", X, values(3, length), offset)
        yield from (
            call("MatrixDiagV3", values(3, length), offset, *size, np.float32(9))
            for size in ((-1, -1), (4, 5), (-1, 7))
        )
    yield refused("diagonal 5", "MatrixDiagPartV3", X, 5, np.float32(0))


def cases():
    return [*shapes(), *slices(), *padding(), *diagonals()]
