"""Sparse and ragged tensors."""

import numpy as np

from .language import ALL, FLOATS, NUMBERS, call, each_dtype, refused, values

L = np.int64
PLACES, SHAPE = L([[0, 1], [0, 3], [2, 0], [2, 3], [4, 2]]), L([6, 4])
SHUFFLED, OUTSIDE = PLACES[[3, 0, 4, 2, 1]], L([[0, 1], [0, 3], [2, 0], [2, 3], [7, 2]])
OUTER, INNER = L([0, 2, 2, 3]), L([0, 3, 4, 6])


def dense_results():
    op = "SparseToDense"
    yield from each_dtype(ALL, lambda to: call(op, PLACES, SHAPE, values(5, dtype=to), values(dtype=to, seed=1)))
    yield call(op, [1, 3], [5], 7, -1)
    yield call(op, 2, [4], 7, -1)
    yield call(op, PLACES[:0], SHAPE, values(0), values())
    yield call(op, SHUFFLED, SHAPE, values(5), values(), validate_indices=False)
    yield refused("out of order", op, SHUFFLED, SHAPE, values(5), values())
    yield refused("coordinate 7", op, OUTSIDE, SHAPE, values(5), values())

    op = "SparseTensorDenseMatMul"
    yield from each_dtype(FLOATS, lambda to: call(op, PLACES, values(5, dtype=to), SHAPE, values(4, 3, dtype=to)))
    yield call(op, np.int32(SHUFFLED), values(5), SHAPE, values(3, 6), adjoint_a=True, adjoint_b=True)
    yield call(op, PLACES[:0], values(0), SHAPE, values(4, 3))
    yield refused("cannot multiply", op, PLACES, values(5), SHAPE, values(5, 3))
    yield refused("coordinate 7", op, OUTSIDE, values(5), SHAPE, values(4, 3))

    op = "SparseTensorDenseAdd"
    yield from each_dtype(NUMBERS, lambda to: call(op, SHUFFLED, values(5, dtype=to), SHAPE, values(6, 4, dtype=to)))
    yield refused("must be the same", op, PLACES, values(5), SHAPE, values(6, 5))

    for op in ("SparseReduceSum", "SparseReduceMax"):
        yield from each_dtype(NUMBERS, lambda to, op=op: call(op, SHUFFLED, values(5, dtype=to), SHAPE, [1]))
        for axes in (0, [-1], [0, 1], []):
            yield from (call(op, PLACES, values(5), SHAPE, axes, keep_dims=keep) for keep in (False, True))
        yield refused("axis 2", op, PLACES, values(5), SHAPE, [2])


def sparse_results():
    other = L([[0, 0], [0, 3], [2, 3], [5, 1]])
    for dtype in (np.float32, np.float64, np.int32):
        first, second = np.array([1, 2, 3, 4, 0], dtype), np.array([1, -2, 1, 6], dtype)
        yield from (call("SparseAdd", PLACES, first, SHAPE, other, second, SHAPE, dtype(least)) for least in (0, 2))
    yield call("SparseAdd", PLACES[:0], values(0), SHAPE, other, values(4), SHAPE, np.float32(0))
    yield refused("must be the same", "SparseAdd", PLACES, values(5), SHAPE, other, values(4), SHAPE + 1, np.float32(0))

    yield from each_dtype(ALL, lambda to: call("SparseReorder", SHUFFLED, values(5, dtype=to), SHAPE))
    yield call("SparseReorder", PLACES[:0], values(0), SHAPE)
    yield refused("do not fit", "SparseReorder", PLACES, values(4), SHAPE)

    yield from (call("SparseReshape", SHUFFLED, SHAPE, L(shape)) for shape in ([24], [2, -1, 3], [6, 4], [1, -1]))
    yield call("SparseReshape", L([[5, 2**40 - 1]]), L([2**20, 2**40]), L([2**30, -1]))
    yield call("SparseReshape", PLACES[:0], L([0, 4]), L([-1, 2]))
    yield from (refused("cannot reshape", "SparseReshape", PLACES, SHAPE, L(to)) for to in ([5, -1], [-1, -1], [25]))

    op = "SparseFillEmptyRows"
    yield from each_dtype(ALL, lambda to: call(op, SHUFFLED, values(5, dtype=to), SHAPE, values(dtype=to, seed=1)))
    yield call(op, PLACES[:0], values(0), SHAPE, values())
    yield call(op, L([[0], [1]]), values(2), L([2]), values())
    yield refused("row 7", op, OUTSIDE, values(5), SHAPE, values())


def ragged():
    def gather(levels, data, indices):
        return call("RaggedGather", levels, data, indices, OUTPUT_RAGGED_RANK=len(levels) + np.ndim(indices) - 1)

    yield from each_dtype(ALL, lambda dtype: gather((INNER,), values(6, dtype=dtype), [2, 0, 2]))
    yield from (gather((OUTER, INNER), values(6, 2), indices) for indices in ([2, 1, 0], [[0, 2], [1, 1]], []))
    yield gather((INNER,), values(6), [3]).but(error="index 3")
    yield gather((INNER,), values(5), [0]).but(error="do not fit")

    for dtype in (np.int32, np.int64, np.float32, np.float64):
        yield call("RaggedRange", np.array([0, 5, 8], dtype), np.array([4, 5, 1], dtype), np.array([3, 1, -2], dtype))
        yield call("RaggedRange", dtype(1), np.array([4, 0], dtype), dtype(1), Tsplits=np.int32)
    yield call("RaggedRange", np.float32(0), np.float32(1), np.float32(0.3))
    yield refused("delta", "RaggedRange", [0], [4], [0])
    yield refused("equally long", "RaggedRange", [0, 1], [4], [1])

    def dense(shape, data, default, levels, *kinds):
        return call("RaggedTensorToTensor", L(shape), data, default, levels, row_partition_types=list(kinds))

    yield from each_dtype(ALL, lambda to: dense(-1, values(6, dtype=to), values(dtype=to), (INNER,), "ROW_SPLITS"))
    for shape in (-1, [2, -1, 2, 2], [4, 3, 5, -1], [0, 1, 1, 2]):
        yield dense(shape, values(6, 2), values(2), (OUTER, INNER), "ROW_SPLITS", "ROW_SPLITS")
        ids = (L(4), L([0, 0, 2]), L([0, 0, 0, 1, 2, 2]))
        yield dense(shape, values(6, 2), values(), ids, "FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS")
    yield dense([3], values(6), values(), (INNER,), "ROW_SPLITS").but(error="does not fit")

    yield from each_dtype(ALL, lambda dtype: call("RaggedTensorToSparse", (INNER,), values(6, dtype=dtype)))
    yield call("RaggedTensorToSparse", (OUTER, INNER), values(6, 2))
    yield call("RaggedTensorToSparse", (L([0, 0]),), values(0))
    yield refused("do not fit", "RaggedTensorToSparse", (INNER,), values(5))


def cases():
    return [*dense_results(), *sparse_results(), *ragged()]
