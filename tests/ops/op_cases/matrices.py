"""Factoring and solving."""

import numpy as np

from .language import COMPLEX, bfloat16, call, each_dtype, refused, retired, values

SINGULAR = np.float32([[1, 2, 3], [2, 4, 6], [0, 1, 1]])
DTYPES = [np.float32, np.float64, *COMPLEX]


def well_conditioned(*batch, size, dtype):
    """Its largest elements are off the diagonal, so rows have to change places."""
    dominant = values(*batch, size, size, dtype=dtype, low=-1, high=1) + size * np.eye(size, dtype=dtype)
    return dominant, np.roll(dominant, 1, -2)


def systems():
    for dtype in DTYPES:
        for *batch, size in ([1], [4], [2, 3, 5], [20], [0, 3], [2, 0]) if dtype is np.float32 else ([2, 5],):
            dominant, shuffled = well_conditioned(*batch, size=size, dtype=dtype)
            rhs = values(*batch, size, 2, dtype=dtype)
            yield call(
                "Cholesky", dominant - 1j * dominant.imag * np.eye(size, dtype=dtype) if dtype in COMPLEX else dominant
            )
            yield call("Lu", shuffled, output_idx_type=np.int64 if batch else np.int32)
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
    yield refused("not invertible", "Lu", SINGULAR)
    large, shuffled = well_conditioned(size=150, dtype=np.float64)
    yield from (call("Cholesky", large), call("MatrixInverse", shuffled), call("LogMatrixDeterminant", shuffled))
    small, rhs = dominant[:, 0], values(2, 3, 2)
    yield from each_dtype([np.float16, bfloat16], lambda t: call("MatrixDeterminant", small.astype(t)))
    gradient = call("CholeskyGrad", small, values(2, 3, 3))
    yield from (gradient, retired("BatchCholeskyGrad", gradient), refused("[2, 3, 2]", "CholeskyGrad", small, rhs))
    for op in ("Cholesky", "MatrixInverse", "MatrixDeterminant"):
        yield retired(f"Batch{op}", call(op, small))
    for op in ("MatrixSolve", "MatrixTriangularSolve"):
        yield retired(f"Batch{op}", call(op, small, rhs, adjoint=True))


def least_squares():
    op = "MatrixSolveLs"
    for fast in (True, False):
        for rows, columns in ((7, 3), (3, 7)):
            for dtype in DTYPES:
                a, b = values(2, rows, columns, dtype=dtype), values(2, rows, 2, dtype=dtype)
                yield call(op, a, b, np.float64(0.5), fast=fast)
        yield call(op, values(0, 4, 3), values(0, 4, 2), np.float64(0), fast=fast)
    yield call(op, SINGULAR.astype(np.float64), values(3, 1, dtype=np.float64), np.float64(0), fast=False)
    yield refused("rank deficient", op, np.zeros((3, 2), np.float32), values(3, 1), np.float64(0))
    yield refused("l2_regularizer", op, values(3, 2), values(3, 1), np.float64(-1))
    yield refused("do not fit", op, values(3, 2), values(2, 1), np.float64(0))
    yield retired("BatchMatrixSolveLs", call(op, values(2, 7, 3), values(2, 7, 1), np.float64(0)))


def gram(tf, x):
    return tf.raw_ops.BatchMatMulV2(x=x, y=x, adj_x=True)


def leading(tf, x, like):
    """As many columns as `like` has elements along its last axis."""
    return x[..., : tf.shape(like)[-1]]


def of_qr(tf, q, r):
    return [tf.raw_ops.BatchMatMulV2(x=q, y=r), gram(tf, q), tf.abs(r)]


def of_svd(tf, s, u, v):
    product = tf.raw_ops.BatchMatMulV2(x=leading(tf, u, s) * s[..., None, :], y=leading(tf, v, s), adj_y=True)
    return [s, product, gram(tf, u), gram(tf, v)]


def of_eigen(tf, e, v):
    return [e, tf.raw_ops.BatchMatMulV2(x=v * e[..., None, :], y=v, adj_y=True)]


def factorizations():
    for dtype in DTYPES:
        shapes = [(2, 5, 3), (3, 5), *([(1, 1), (4, 4), (0, 3, 2)] if dtype is np.float32 else [])]
        for shape in shapes + [(70, 40)] * (dtype is np.float64):
            x = values(*shape, dtype=dtype, low=-1, high=1)
            yield call("Svd", x, compute_uv=False).but(outputs=1)
            for full in (False, True):
                yield call("Qr", x, full_matrices=full).but(then=of_qr if dtype in COMPLEX else None)
                yield call("Svd", x, full_matrices=full).but(then=of_svd)
        square = values(2, 4, 4, dtype=dtype, low=-1, high=1)
        yield call("SelfAdjointEigV2", square).but(then=of_eigen)
        yield call("SelfAdjointEigV2", square, compute_v=False).but(outputs=1)
        # TensorFlow sorts the eigenvalues only of complex matrices.
        eig = call("Eig", square, Tout=np.result_type(dtype, np.complex64))
        yield eig.but(then=lambda tf, e, v: [tf.math.top_k(x, 4)[0] for x in (tf.math.real(e), tf.abs(e), tf.abs(v))])
    yield call("Eig", square, Tout=dtype, compute_v=False).but(outputs=1)
    yield call("Qr", SINGULAR).but(then=lambda tf, q, r: of_qr(tf, q, r)[:2])
    yield call("Svd", SINGULAR).but(then=of_svd)
    yield call("Svd", np.zeros((3, 2), np.float32)).but(then=of_svd)
    yield call("Svd", values(2, 0), full_matrices=True)
    yield call("Svd", np.full((3, 3), np.nan, np.float32), compute_uv=False).but(outputs=1)
    yield call("SelfAdjointEigV2", values(2, 0, 0))
    yield call("SelfAdjointEigV2", SINGULAR + np.triu(np.full((3, 3), np.nan, np.float32), 1)).but(then=of_eigen)
    yield refused("finite", "SelfAdjointEigV2", np.full((3, 3), np.nan, np.float32))
    yield from (refused("matrices", op, values(3)) for op in ("Qr", "Svd"))
    yield from (refused("square", op, values(2, 3)) for op in ("SelfAdjointEigV2", "MatrixSquareRoot"))
    yield refused("square", "Eig", values(2, 3), Tout=np.complex64)
    eigen = call("SelfAdjointEigV2", square.real).but(then=of_eigen)
    yield retired("BatchSelfAdjointEigV2", eigen)
    yield retired("BatchSvd", call("Svd", values(2, 4, 3)).but(then=of_svd))
    for op in ("SelfAdjointEig", "BatchSelfAdjointEig"):
        yield retired(op, eigen).but(then=lambda tf, both: of_eigen(tf, both[..., 0, :], both[..., 1:, :]))


def functions():
    defective = np.float64([[2, 1, 0], [0, 2, 1], [0, 0, 2]])
    rotation = np.roll(np.eye(5), 1, 0)
    for dtype in DTYPES:
        dominant, _ = well_conditioned(2, size=6, dtype=dtype)
        for x in (dominant, (dominant + dominant.conj().swapaxes(1, 2)) / 16, defective, rotation, dominant[:0]):
            yield call("MatrixSquareRoot", x.astype(dtype))
            yield from [call("MatrixLogarithm", x.astype(dtype))] * (dtype in COMPLEX)
    # The exponential undoes TensorFlow's logarithm.
    x = values(2, 4, 4, dtype=np.complex128, low=-0.5, high=0.5)
    undone = call("MatrixExponential", x).but(then=lambda tf, y: [tf.linalg.logm(y)])
    yield undone.but(equivalent=(call("Identity", x), list), is_retired=True)
    pair = np.float64([[0, 3], [-3, 0]])
    turn = np.cos(3) * np.eye(2) + np.sin(3) * pair / 3
    yield call("MatrixExponential", pair).but(equivalent=(call("Identity", turn), list), is_retired=True)


def bands():
    for dtype in DTYPES:
        for size in (1, 2, 7) if dtype is np.float32 else (7,):
            diagonals, rhs = values(2, 3, size, dtype=dtype, low=-1, high=1), values(2, size, 2, dtype=dtype)
            yield call("TridiagonalMatMul", *(diagonals[:, at, None] for at in range(3)), rhs)
            yield call("TridiagonalSolve", diagonals + np.int8([[0], [3], [0]]), rhs, partial_pivoting=False)
        diagonals = diagonals + np.int8([[2], [0], [2]])
        diagonals[:, 1, ::3] = 0
        yield from (call("TridiagonalSolve", diagonals, rhs, perturb_singular=on) for on in (False, True))
        for lower in (False, True):
            band = values(3, 7, dtype=dtype, low=-1, high=1)
            band[0 if lower else -1] += 3
            yield from (call("BandedTriangularSolve", band, rhs, lower=lower, adjoint=on) for on in (False, True))
    yield call("TridiagonalSolve", np.zeros((3, 4), np.float32), values(4, 1))
    yield call("TridiagonalSolve", values(0, 3, 4), values(0, 4, 1))
    yield refused("3 diagonals", "TridiagonalSolve", values(2, 4), values(4, 1))
    yield refused("do not fit", "TridiagonalSolve", values(3, 4), values(5, 1))
    yield call("BandedTriangularSolve", values(5, 4), values(4, 1))
    yield refused("do not fit", "BandedTriangularSolve", values(2, 4), values(5, 1))
    yield refused("does not fit", "TridiagonalMatMul", values(1, 3), values(1, 4), values(1, 4), values(4, 1))
    yield from each_dtype([np.float32, np.float64, np.int32], lambda t: call("Cross", *values(2, 4, 3, dtype=t)))
    yield from (call("Cross", *values(2, 0, 3)), refused("3 elements", "Cross", *values(2, 4)))


def products():
    for dtype in (np.float64, *COMPLEX):
        yield call("MatMul", values(300, 7, dtype=dtype), values(5, 7, dtype=dtype), transpose_b=True)
        yield call(
            "BatchMatMulV2", values(3, 4, 260, dtype=dtype), values(1, 2, 4, dtype=dtype), adj_x=True, adj_y=True
        )
        yield call("MatMul", values(2, 0, dtype=dtype), values(0, 3, dtype=dtype))


def cases():
    return [*systems(), *least_squares(), *factorizations(), *functions(), *bands(), *products()]
