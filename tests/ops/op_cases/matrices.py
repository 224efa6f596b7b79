"""Factoring and solving."""

import numpy as np

from .language import call, refused, values

SINGULAR = np.float32([[1, 2, 3], [2, 4, 6], [0, 1, 1]])


def well_conditioned(*batch, size, dtype):
    """Its largest elements are off the diagonal, so rows have to change places."""
    dominant = values(*batch, size, size, dtype=dtype, low=-1, high=1) + size * np.eye(size, dtype=dtype)
    return dominant, np.roll(dominant, 1, -2)


def cases():
    for dtype in (np.float32, np.float64):
        for *batch, size in ([1], [4], [2, 3, 5], [20], [0, 3], [2, 0]):
            dominant, shuffled = well_conditioned(*batch, size=size, dtype=dtype)
            rhs = values(*batch, size, 2, dtype=dtype)
            yield call("Cholesky", dominant)
            yield from (call(op, shuffled) for op in ("MatrixDeterminant", "LogMatrixDeterminant"))
            for adjoint in (False, True):
                yield call("MatrixInverse", shuffled, adjoint=adjoint)
                yield call("MatrixSolve", shuffled, rhs, adjoint=adjoint)
                yield call("MatrixTriangularSolve", dominant, rhs, adjoint=adjoint, lower=size % 2 == 0)
    dominant, _ = well_conditioned(2, 1, size=3, dtype=np.float32)
    yield call("MatrixTriangularSolve", dominant, values(4, 3, 2))
    yield call("MatrixTriangularSolve", dominant + np.triu(np.full((3, 3), np.nan, np.float32), 1), values(3, 2))
    # Above the NaNs of a matrix that is not definite, TensorFlow leaves memory uninitialized.
    indefinite = call("Cholesky", np.stack([dominant[0, 0], -dominant[0, 0]]))
    yield indefinite.but(equivalent=(indefinite, lambda outputs: [np.tril(outputs[0])]))
    yield from (call(op, SINGULAR) for op in ("MatrixDeterminant", "LogMatrixDeterminant"))
    yield refused("not invertible", "MatrixInverse", SINGULAR)
    yield refused("not invertible", "MatrixSolve", SINGULAR, values(3, 1))
    for op in ("Cholesky", "MatrixInverse", "MatrixDeterminant", "LogMatrixDeterminant"):
        yield refused("square", op, values(2, 3))
    yield from (refused("do not fit", op, SINGULAR, values(2, 1)) for op in ("MatrixSolve", "MatrixTriangularSolve"))
