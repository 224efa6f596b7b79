"""Sparse and ragged tensors."""

import numpy as np

from .language import ALL, FLOATS, NUMBERS, SPECIAL, bfloat16, call, each_dtype, refused, values
from .strings import marked

L = np.int64
PLACES, SHAPE = L([[0, 1], [0, 3], [2, 0], [2, 3], [4, 2]]), L([6, 4])
SHUFFLED, OUTSIDE = PLACES[[3, 0, 4, 2, 1]], L([[0, 1], [0, 3], [2, 0], [2, 3], [7, 2]])
OTHER, CUBE = L([[0, 0], [0, 3], [2, 3], [5, 1]]), L([[0, 0, 1], [0, 2, 0], [0, 2, 1], [1, 1, 1]])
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
    entries, dense = values(5, dtype=np.complex64), values(3, 6, dtype=np.complex64)
    yield call(op, SHUFFLED, entries, SHAPE, dense, adjoint_a=True, adjoint_b=True)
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
    for dtype in (np.float32, np.float64, np.int32):
        first, second = np.array([1, 2, 3, 4, 0], dtype), np.array([1, -2, 1, 6], dtype)
        yield from (call("SparseAdd", PLACES, first, SHAPE, OTHER, second, SHAPE, dtype(least)) for least in (0, 2))
    yield call("SparseAdd", PLACES[:0], values(0), SHAPE, OTHER, values(4), SHAPE, np.float32(0))
    yield refused("must be the same", "SparseAdd", PLACES, values(5), SHAPE, OTHER, values(4), SHAPE + 1, np.float32(0))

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


def layouts():
    op = "SparseConcat"
    pair = (PLACES, OTHER)
    yield from each_dtype(
        ALL, lambda to: call(op, pair, (values(5, dtype=to), values(4, dtype=to)), (SHAPE, SHAPE), concat_dim=1)
    )
    yield call(
        op, (SHUFFLED, OTHER[:0], OTHER), (values(5), values(0), values(4)), (SHAPE, L([2, 4]), SHAPE), concat_dim=-2
    )
    yield refused("cannot join", op, pair, (values(5), values(4)), (SHAPE, SHAPE + 1), concat_dim=0)
    yield refused("axis 2", op, pair, (values(5), values(4)), (SHAPE, SHAPE), concat_dim=2)

    op = "SparseSlice"
    yield from each_dtype(ALL, lambda to: call(op, PLACES, values(5, dtype=to), SHAPE, L([1, 1]), L([4, 9])))
    yield from (call(op, SHUFFLED, values(5), SHAPE, L(start), L([3, 2])) for start in ([0, 0], [7, 0]))
    yield refused("each axis", op, PLACES, values(5), SHAPE, L([0]), L([1]))
    op = "SparseSliceGrad"
    yield from each_dtype(NUMBERS, lambda to: call(op, values(2, dtype=to), PLACES, L([1, 1]), L([[1, 2], [3, 1]])))
    yield refused("do not fit", op, values(3), PLACES, L([1, 1]), L([[1, 2], [3, 1]]))

    op = "SparseSplit"
    yield from each_dtype(ALL, lambda to: call(op, L(0), PLACES, values(5, dtype=to), SHAPE, num_split=4))
    yield call(op, L(-1), SHUFFLED, values(5), SHAPE, num_split=3)
    yield call(op, L(1), PLACES[:0], values(0), SHAPE, num_split=1)
    yield refused("cannot be split", op, L(1), PLACES, values(5), SHAPE, num_split=5)

    op = "RaggedFillEmptyRows"
    yield from each_dtype(ALL, lambda to: call(op, PLACES[:, 0], values(5, dtype=to), L(6), values(dtype=to, seed=1)))
    yield call(op, SHUFFLED[:, 0], values(5), L(5), values())
    yield call(op, L([]), values(0), L(2), values())
    yield refused("row 4", op, PLACES[:, 0], values(5), L(4), values())
    for op in ("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad"):
        yield from each_dtype(NUMBERS, lambda to, op=op: call(op, L([4, 0, 2]), values(6, dtype=to)))
        yield call(op, L([]), values(3))
        yield refused("index 6", op, L([6]), values(6))


def arithmetic():
    for op in ("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv"):
        yield from each_dtype(
            NUMBERS, lambda to, op=op: call(op, PLACES, values(5, dtype=to), SHAPE, values(6, 4, dtype=to, low=1))
        )
        yield from (call(op, SHUFFLED, SPECIAL[:5], SHAPE, values(*shape)) for shape in ((), (4,), (6, 1)))
        yield call(op, PLACES[:0], values(0), SHAPE, values(4))
        yield refused("does not broadcast", op, PLACES, values(5), SHAPE, values(2, 6, 4))
        yield refused("coordinate 7", op, OUTSIDE, values(5), SHAPE, values(6, 4))
    for op in ("SparseSparseMaximum", "SparseSparseMinimum"):
        yield from each_dtype(
            NUMBERS, lambda to, op=op: call(op, PLACES, values(5, dtype=to), SHAPE, OTHER, values(4, dtype=to), SHAPE)
        )
        yield call(op, PLACES[:0], values(0), SHAPE, OTHER, values(4), SHAPE)
        yield refused("must be the same", op, PLACES, values(5), SHAPE, OTHER, values(4), SHAPE + 1)
    for op in ("SparseReduceSumSparse", "SparseReduceMaxSparse"):
        yield from each_dtype(NUMBERS, lambda to, op=op: call(op, SHUFFLED, values(5, dtype=to), SHAPE, [1]))
        for axes in (0, [-1], [0, 2], []):
            yield from (call(op, CUBE, values(4), L([2, 3, 2]), axes, keep_dims=keep) for keep in (False, True))
        yield call(op, PLACES[:0], values(0), SHAPE, [0])
        yield refused("axis 2", op, PLACES, values(5), SHAPE, [2])

    yield from each_dtype(FLOATS, lambda to: call("SparseSoftmax", SHUFFLED, values(5, dtype=to), SHAPE))
    yield call("SparseSoftmax", CUBE, np.float32([1, 200, 201, -np.inf]), L([2, 3, 2]))
    yield refused("rank", "SparseSoftmax", L([[0]]), values(1), L([2]))
    sums = L([[0, 0], [0, 1], [2, 3], [4, 2], [5, 1]])
    yield from each_dtype(NUMBERS, lambda to: call("SparseAddGrad", values(5, dtype=to), PLACES, OTHER, sums))
    yield refused("do not fit", "SparseAddGrad", values(4), PLACES, OTHER, sums)

    yield call("SparseMatMul", values(3, 4), values(4, 2), a_is_sparse=True)
    yield call(
        "SparseMatMul", values(4, 3, dtype=bfloat16), values(2, 4, dtype=bfloat16), transpose_a=True, transpose_b=True
    )
    yield refused("", "SparseMatMul", values(3, 4), values(3, 2))


def sets():
    def dense(dtype, *shape):
        return values(*shape, dtype=dtype, low=-2, high=4)

    def sparse(dtype, places=PLACES):
        return places, dense(dtype, len(places)), SHAPE

    for dtype in (np.int32, np.int64, np.int8, np.uint16, np.bytes_):
        for how in ("a-b", "b-a", "intersection", "union") if dtype in (np.int64, np.bytes_) else ("union",):
            yield call("DenseToDenseSetOperation", dense(dtype, 2, 3, 5), dense(dtype, 2, 3, 4), set_operation=how)
            yield call("DenseToSparseSetOperation", dense(dtype, 6, 5), *sparse(dtype), set_operation=how)
            yield call("SparseToSparseSetOperation", *sparse(dtype), *sparse(dtype, OTHER), set_operation=how)
        yield call("SetSize", PLACES, np.array([1, 1, 2, 3, 4]).astype(dtype), SHAPE)
    yield call("SetSize", *sparse(L, PLACES[:0]))
    yield call("DenseToDenseSetOperation", dense(L, 2, 0), dense(L, 2, 3), set_operation="a-b")
    yield refused("out of order", "SetSize", *sparse(L, SHUFFLED))
    yield refused("outside", "SetSize", *sparse(L, OUTSIDE))
    yield refused("rank", "DenseToDenseSetOperation", [1], [1], set_operation="union")
    yield refused("the same", "DenseToSparseSetOperation", dense(L, 5, 5), *sparse(L), set_operation="union")
    yield refused("xor", "SparseToSparseSetOperation", *sparse(L), *sparse(L), set_operation="xor")

    def sequences(dtype, lengths):
        places = L([[row, at] for row, length in enumerate(lengths) for at in range(length)])
        return places, dense(dtype, len(places)), L([len(lengths), max(lengths)])

    for normalize in (True, False):
        for dtype in (np.int64, np.float32, np.bytes_):
            yield call(
                "EditDistance",
                *sequences(dtype, [9, 0, 2, 0, 7]),
                *sequences(dtype, [7, 3, 0, 0, 9, 1]),
                normalize=normalize,
            )
    yield refused("rank", "EditDistance", *[L([[0]]), L([1]), L([1])] * 2)


def counts():
    seen, sparse = L([3, 0, 3, 9, 1, 1]), (PLACES, L([2, 2, 0, 7, 1]), SHAPE)
    for dtype in (np.float32, np.float64, np.int32, np.int64):
        for weighs in (0, 1):
            yield call("Bincount", np.int32(seen).reshape(2, 3), 5, values(2 * weighs, 3, dtype=dtype))
            yield call("RaggedBincount", INNER, seen, L(5), values(6 * weighs, dtype=dtype))
            yield call("SparseBincount", *sparse, L(5), values(5 * weighs, dtype=dtype))
    yield call("Bincount", [], 0, values(0))
    yield call("RaggedBincount", INNER, np.int32(seen), 4, values(0), binary_output=True)
    yield call("SparseBincount", L([[0], [4]]), [1, 1], L([6]), 3, values(0), binary_output=True)
    yield refused("negative", "Bincount", [1, -1], 3, values(0))
    yield refused("size", "Bincount", [1], -1, values(0))
    yield refused("do not fit", "RaggedBincount", INNER, seen[:5], L(5), values(0))
    yield refused("coordinate 7", "SparseBincount", OUTSIDE, *sparse[1:], L(5), values(0))

    for op, *inputs in (
        ["DenseCountSparseOutput", seen],
        ["DenseCountSparseOutput", np.int32(seen).reshape(2, 3)],
        ["RaggedCountSparseOutput", INNER, seen],
        ["SparseCountSparseOutput", *sparse],
    ):
        counted = inputs[min(1, len(inputs) - 1)]
        yield call(op, *inputs, values(*counted.shape), binary_output=False)
        for limits in ({}, {"minlength": 12}, {"maxlength": 3}):
            yield from (call(op, *inputs, L([]), binary_output=binary, **limits) for binary in (False, True))
    yield refused("negative", "DenseCountSparseOutput", [-1], L([]), binary_output=False)


def serialized():
    yield from each_dtype(ALL, lambda to: call("SerializeSparse", PLACES, values(5, dtype=to), SHAPE))
    yield from each_dtype(ALL, lambda to: call("SerializeManySparse", PLACES, values(5, dtype=to), SHAPE))
    yield call("SerializeManySparse", CUBE, values(4), L([2, 3, 2]))
    yield refused("rank", "SerializeManySparse", L([[0]]), values(1), L([2]))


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
    return [
        *dense_results(),
        *sparse_results(),
        *layouts(),
        *arithmetic(),
        *sets(),
        *counts(),
        *map(marked, serialized()),
        *ragged(),
    ]
