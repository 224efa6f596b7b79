"""Reductions, searches for the largest elements, matrix products and Einstein sums."""

import numpy as np

from .language import FLOATS, NUMBERS, SPECIAL, call, each_dtype, refused, values

EQUATIONS = {
    "abc,cde->abde": [(2, 3, 4), (4, 2, 5)],
    "aecd,abcd->acbe": [(2, 3, 4, 5), (2, 6, 4, 5)],
    "acbe,aecd->abcd": [(2, 4, 6, 3), (2, 3, 4, 5)],
    "abc,abde->cde": [(2, 3, 4), (2, 3, 2, 5)],
    "cd,ac->ad": [(3, 4), (2, 3)],
    "...ij,...jk->...ik": [(2, 1, 3, 4), (5, 4, 2)],
    "i...j,j->...i": [(2, 3, 4, 5), (5,)],
    "ab,cd->da": [(2, 3), (4, 5)],
    "ab,ab->ab": [(2, 3), (2, 3)],
    "i,i->": [(7,), (7,)],
    ",->": [(), ()],
    "ab,bc->ac": [(2, 0), (0, 3)],
    "iji,jk->ik": [(3, 2, 3), (2, 4)],
    "ijk->kj": [(2, 3, 4)],
    "ii->": [(3, 3)],
    "aibii->bia": [(2, 3, 4, 3, 3)],
    "ij->jiji": [(2, 3)],
}


def reductions():
    for op in ("Sum", "Prod", "Max", "Min", "Mean", "EuclideanNorm", "All", "Any"):
        dtype = np.bool_ if op in ("All", "Any") else np.float32
        x = values(2, 3, 4, dtype=dtype)
        yield from (call(op, x, axes) for axes in (-1, [0, 2], [1, 0, 2], np.int64([1])))
        yield call(op, x, [-2], keep_dims=True)
        yield call(op, values(0, 3, dtype=dtype), [0])
        yield call(op, values(0, 3, dtype=dtype), [1])
        yield refused("axis 3", op, x, [3])
        yield refused("twice", op, x, [1, -2])
        if op != "EuclideanNorm":
            yield call(op, x, [])
        if dtype is np.float32:
            yield from each_dtype(NUMBERS, lambda t, op=op: call(op, values(4, 3, dtype=t), [1]))
            yield call(op, SPECIAL.reshape(5, 3), [1])
            yield from (call(op, values(37, 150, low=0.9, high=1.1), [axis]) for axis in (0, 1))
    yield call("Mean", np.full(300, 100, np.int8), 0)
    for op in ("ArgMax", "ArgMin"):
        yield from each_dtype([*NUMBERS, np.bool_], lambda t, op=op: call(op, values(3, 9, dtype=t), -1))
        yield call(op, values(3, 4, 2), 1, output_type=np.int32)
        yield call(op, np.float32([[1, np.nan, 3], [2, 1, np.nan]]), 1)
        yield refused("empty", op, values(2, 0), 1)
        yield refused("axis 2", op, values(2, 2), 2)
    for op in ("Cumsum", "Cumprod"):
        yield from each_dtype(NUMBERS, lambda t, op=op: call(op, values(2, 4, dtype=t), -1))
        for exclusive, reverse in ((True, False), (False, True), (True, True)):
            for shape in ((3, 4), (1, 2), (0, 2)):
                yield call(op, values(*shape), 0, exclusive=exclusive, reverse=reverse)
        yield refused("axis 1", op, values(2), 1)
    yield from each_dtype(NUMBERS, lambda dtype: call("TopKV2", values(2, 3, 9, dtype=dtype), 4))
    yield from (call("TopKV2", values(5), k, index_type=np.int64) for k in (0, 1, 5))
    yield refused("top 6", "TopKV2", values(5), 6)
    scores = np.float32([[1, 2, 2, 0], [3, 2, 1, 0], [1, np.nan, 0, 0], [0, 1, 2, 3], [np.inf, 0, 1, 2]])
    yield from (call("InTopKV2", scores, [1, 1, 0, 4, 3], k) for k in (1, 2))


def products():
    yield from each_dtype(
        [*NUMBERS, np.complex64], lambda t: call("MatMul", values(2, 3, dtype=t), values(3, 4, dtype=t))
    )
    for first, second in ((False, False), (True, False), (False, True), (True, True)):
        a, b = values(*(19, 37)[:: -1 if first else 1]), values(*(37, 21)[:: -1 if second else 1])
        yield call("MatMul", a, b, transpose_a=first, transpose_b=second)
        yield call("BatchMatMul", np.stack([a, -a]), np.stack([b, b * 2]), adj_x=first, adj_y=second)
    yield call("MatMul", values(2, 0), values(0, 3))
    yield refused("[2, 3]", "MatMul", values(2, 3), values(2, 3))
    yield refused("rank 2", "MatMul", values(1, 2, 3), values(3, 2))
    for left, right in (((2, 1, 3, 4), (5, 4, 2)), ((2, 3, 4), (4, 5)), ((3, 4), (2, 4, 5)), ((0, 3, 4), (1, 4, 2))):
        yield call("BatchMatMulV2", values(*left), values(*right))
    yield refused("broadcast", "BatchMatMulV2", values(2, 3, 4), values(3, 4, 2))
    yield refused("[2, 3, 4]", "BatchMatMulV2", values(2, 3, 4), values(5, 2))
    yield call("BatchMatMulV3", *values(2, 2, 3, 3, dtype=np.int8, high=99), Tout=np.int32)
    for equation, shapes in EQUATIONS.items():
        yield call("Einsum", tuple(values(*shape, seed=at) for at, shape in enumerate(shapes)), equation=equation)
    yield from each_dtype(FLOATS, lambda t: call("Einsum", tuple(values(2, 3, 3, dtype=t)), equation="ab,bc->ac"))
    yield refused("different sizes", "Einsum", (values(2, 3), values(1, 2)), equation="ab,bc->ac")
    yield refused("ellipsis", "Einsum", (values(2, 3),), equation="...b->b")


def cases():
    return [*reductions(), *products()]
