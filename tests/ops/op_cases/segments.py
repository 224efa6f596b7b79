"""Sorted segments, and dealing rows out by id."""

import numpy as np

from .language import ALL, FLOATS, NUMBERS, call, each_dtype, refused, values

IDS, PICKED = [1, 1, 1, 3, 4, 4], [2, 0, 2, 4, 1, 3]


def sorted_segments():
    for op in ("SegmentSum", "SegmentProd", "SegmentMax", "SegmentMin", "SegmentMean"):
        yield from each_dtype(NUMBERS, lambda dtype, op=op: call(op, values(6, 2, dtype=dtype), IDS))
        yield call(op, values(6), np.int64(IDS))
        yield call(op, values(300, 2, 2), np.sort(values(300, dtype=np.int32, low=0, high=90)))
        yield call(op, values(0, 2), [])
        yield call(op, np.float32([np.nan, np.inf, -np.inf, 1]), [0, 1, 2, 3])
        yield refused("sorted", op, values(3), [0, 2, 1])
        yield refused("-1", op, values(2), [-1, 0])
        yield refused("do not fit", op, values(3), [0, 0])


def picked_segments():
    for fold in ("Sum", "Mean", "SqrtN"):
        for op, *count in ([f"SparseSegment{fold}"], [f"SparseSegment{fold}WithNumSegments", 7]):
            yield from each_dtype(FLOATS, lambda to, op=op, n=count: call(op, values(5, 2, dtype=to), PICKED, IDS, *n))
            yield call(op, values(5, 2, 3), np.int64(PICKED), np.int64(IDS), *count)
            yield call(op, values(5, 2), [], [], *count)
            many = [values(5000, dtype=np.int32, low=0, high=high) for high in (1999, 6)]
            yield call(op, values(2000, 9, low=0), many[0], np.sort(many[1]), *count)
            yield refused("index", op, values(1500, 2), many[0], np.sort(many[1]), *count)
            yield refused("index 4", op, values(4, 2), PICKED, IDS, *count)
            yield refused("sorted", op, values(5, 2), [0, 1, 2], [1, 0, 2], *count)
        yield refused("segment id 4", f"SparseSegment{fold}WithNumSegments", values(5, 2), PICKED, IDS, 4)


def gradients():
    for op in (f"SparseSegment{fold}Grad{version}" for fold in ("Sum", "Mean", "SqrtN") for version in ("", "V2")):
        yield from each_dtype(FLOATS, lambda dtype, op=op: call(op, values(5, 2, dtype=dtype), PICKED, IDS, 7))
        yield call(op, values(5, 2, 3), np.int64(PICKED), np.int64(IDS), 5)
        yield call(op, values(0, 2), [], [], 0)
        yield refused("index 4", op, values(5, 2), PICKED, IDS, 4)
        yield refused("segment id 4", op, values(4, 2), PICKED, IDS, 5)


def partitions():
    op = "DynamicPartition"
    yield from each_dtype(ALL, lambda dtype: call(op, values(6, 2, dtype=dtype), PICKED, num_partitions=6))
    yield call(op, values(2, 2, 3), [[1, 0], [0, 1]], num_partitions=2)
    yield call(op, values(3), 1, num_partitions=2)
    yield call(op, values(0, 3), [], num_partitions=2)
    yield refused("partition 4", op, values(6), PICKED, num_partitions=4)
    yield refused("do not fit", op, values(5), PICKED, num_partitions=6)


def cases():
    return [*sorted_segments(), *picked_segments(), *gradients(), *partitions()]
