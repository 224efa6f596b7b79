"""Gathers, scatters, segments and searches."""

import numpy as np

from .language import ALL, NUMBERS, SPECIAL, Variable, call, each_dtype, refused, values

X = values(3, 4, 5)
PICKS = [[2, 0], [1, 1], [0, 2]]


def gathers():
    yield from each_dtype(ALL, lambda dtype: call("GatherV2", values(3, 2, dtype=dtype), PICKS, 0))
    yield from (call("GatherV2", X, picks, -1) for picks in (1, [], np.int64(PICKS), np.int16([4])))
    for axis, batch in ((1, 1), (2, 1), (2, -1), (2, 2)):
        yield call("GatherV2", values(3, 3, 4), np.stack([PICKS] * 3), axis, batch_dims=batch)
    yield from (refused(f"index {index} is out of range", "GatherV2", X, [0, index], 0) for index in (3, -1))
    yield refused("differ", "GatherV2", X, [[0], [1]], 1, batch_dims=1)
    yield call("Gather", X, PICKS)
    yield from (call("ResourceGather", Variable(X), PICKS, dtype=np.float32, batch_dims=batch) for batch in (0, 1))
    yield refused("[0, 3)", "ResourceGather", Variable(X), [3], dtype=np.float32)
    for vectors in (PICKS, [1, 2, 3], [[[2]], [[0]]], np.zeros((2, 0), np.int64), np.zeros((0, 2), np.int32)):
        yield call("GatherNd", X, vectors)
    yield call("GatherNd", X, [[0, 4], [1, 1], [-1, 0]], bad_indices_policy="IGNORE")
    yield refused("coordinate 4", "GatherNd", X, [[0, 4]])
    yield refused("4 coordinates", "GatherNd", X, [0] * 4)
    yield call("ResourceGatherNd", Variable(X), PICKS, dtype=np.float32)
    for axis in (-1, 0, 1):
        yield call("OneHot", [[0, 2], [-1, 3]], 3, *np.float32([5, -1]), axis=axis)
    yield from each_dtype(ALL, lambda dtype: call("OneHot", np.uint8([0, 200]), 300, *values(2, dtype=dtype)))
    yield from (call("OneHot", np.int64([1, 2**32 + 1]), depth, 1, 0) for depth in (0, 2))
    yield refused("depth", "OneHot", [0], -1, 1, 0)
    for batch, time, lengths in ((0, 1, [0, 4, 2]), (2, 0, [3, 1, 2, 0, 3]), (1, 2, [5, 3, 2, 4])):
        yield call("ReverseSequence", X, lengths, batch_dim=batch, seq_dim=time)
    yield refused("length 5", "ReverseSequence", X, [5, 0, 0], seq_dim=1)


def scatters():
    vectors, rows = [[2, 0], [1, 3], [2, 0]], values(3, 5)
    yield from each_dtype([*NUMBERS, np.bool_], lambda t: call("ScatterNd", vectors, values(3, 5, dtype=t), [3, 4, 5]))
    yield call("ScatterNd", [[0], [9]], values(2), [3], bad_indices_policy="IGNORE")
    yield refused("coordinate 9", "ScatterNd", [[0], [9]], values(2), [3])
    for kind in ("Update", "Add", "Sub", "Max", "Min"):
        for op, base in ((f"TensorScatter{kind}", X), (f"ResourceScatterNd{kind}", Variable(X))):
            yield call(op, base, vectors, rows)
            yield refused("coordinate 4", op, base, [[0, 4]], rows[:1])
            yield refused("[2, 5]", op, base, vectors, rows[:2])
    for kind in ("Update", "Add", "Sub", "Mul", "Div", "Max", "Min"):
        op = f"ResourceScatter{kind}"
        yield call(op, Variable(X), [[2], [0], [2]], values(3, 1, 4, 5))
        yield call(op, Variable(values(4, dtype=np.int32, high=99)), np.int64([1, 3]), 3)
        yield refused("index 3", op, Variable(X), [3], X[:1])
    for kind in ("Sum", "Prod", "Max", "Min"):
        op = f"UnsortedSegment{kind}"
        yield from each_dtype(NUMBERS, lambda t, op=op: call(op, values(4, 2, dtype=t), [2, 0, -1, 2], 4))
        yield call(op, values(3, 2, 4), np.int64(PICKS), 3)
        yield call(op, values(0, 2), [], 2)
        yield refused("segment id 2", op, values(2), [0, 2], 2)
        yield refused("[3]", op, values(2), [0, 1, 1], 2)
    for op in ("DynamicStitch", "ParallelDynamicStitch"):
        yield call(op, (3, [[0, 4], [2, 1]]), (values(2), values(2, 2, 2)))
    for ids in (np.int32([1, 1, 5, 0]), np.int32(PICKS)):
        yield from (call("DenseBincount", ids, 2, values(0), binary_output=binary) for binary in (False, True))
        yield call("DenseBincount", ids, 3, values(*ids.shape))
    yield refused("negative value -1", "DenseBincount", [-1], 3, values(0))
    yield call("DynamicStitch", ([0, 1, 2], [1]), ([7, 8, 9], [1]))
    yield refused("-1", "DynamicStitch", ([0, -1],), (values(2),))


def searches():
    yield from (call("Where", values(3, 4, dtype=dtype)) for dtype in (np.int32, np.uint8, np.float64))
    yield from (call("Where", x) for x in (SPECIAL, values(0, 2), values(20, 30, dtype=np.bool_)))
    for op in ("Unique", "UniqueWithCounts"):
        yield from each_dtype([*NUMBERS, np.bool_, np.bytes_], lambda t, op=op: call(op, values(20, dtype=t)))
        yield from (call(op, x, out_idx=np.int64) for x in (np.tile(SPECIAL, 2), []))
        yield refused("vector", op, X)
    yield from (call("ListDiff", values(20, dtype=t), values(4, dtype=t)) for t in (np.int32, np.bytes_))
    for boundaries in ([], [0.0], [-1.0, 0.0, 0.0, 0.5, 6.0]):
        yield from (call("Bucketize", x, boundaries=boundaries) for x in (SPECIAL, values(9, dtype=np.int64)))
    yield refused("sorted", "Bucketize", X, boundaries=[1.0, 0.0])


def cases():
    return [*gathers(), *scatters(), *searches()]
