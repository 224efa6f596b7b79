"""Gradients through routines, and through ops that read the values of their indices, are `tf.GradientTape`'s."""

import pytest
import tensorflow as tf

from harness.gradients import by_tape, check, eagerly, seed, symbolic

PLACES = [[0, 1], [1, 0], [1, 4], [3, 2], [3, 3]]


def sparse(values):
    return tf.SparseTensor(PLACES, values, [4, 5])


def image(x):
    return tf.reshape(x, [1, 5, 3, 1])


def z(x):
    """Complex numbers of the same shape."""
    return tf.complex(x, tf.sin(x * 3))


def parts(x):
    return tf.math.real(x) + 2 * tf.math.imag(x)


def tridiagonal(x, w):
    diagonals = tf.transpose(x @ w) + tf.constant([[0], [1], [0]], x.dtype)
    return tf.linalg.tridiagonal_solve(diagonals, x) + tf.linalg.tridiagonal_matmul(diagonals, x)


def singular_vectors(x):
    s, u, v = tf.linalg.svd(x)
    return tf.matmul(u * tf.cast(s**2, u.dtype), v, adjoint_b=True)


def eigenvectors(x):
    e, v = tf.linalg.eigh(x)
    return tf.matmul(v * tf.exp(e), v, adjoint_b=True)


def in_double(function):
    """Keeps TensorFlow's own rounding out of an ill-conditioned comparison."""
    return lambda x, w: tf.cast(function(tf.cast(x, tf.float64), tf.cast(w, tf.float64)), tf.float32)


def special(x, w):
    special, positive, unit = tf.math.special, tf.exp(x), tf.sigmoid(x)
    of_any = [special.dawsn, special.fresnel_cos, special.fresnel_sin, special.bessel_j0, special.bessel_j1]
    of_any += [special.bessel_i0, special.bessel_i0e, special.bessel_i1, special.bessel_i1e]
    of_positive = [tf.math.lgamma, tf.math.digamma, special.expint, special.spence, special.bessel_y0]
    of_positive += [special.bessel_y1, special.bessel_k0, special.bessel_k0e, special.bessel_k1, special.bessel_k1e]
    terms = [function(x) for function in of_any] + [function(positive) for function in of_positive]
    terms += [
        tf.math.erfinv(unit),
        tf.math.ndtri(unit),
        tf.math.betainc(*(tf.constant(a, x.dtype) for a in (2, 0.5)), unit),
    ]
    terms += [tf.math.igamma(tf.exp(w[0]), positive), tf.math.igammac(tf.exp(w[1]), positive * 3)]
    two = tf.constant(2, x.dtype)
    return tf.stack([*terms, tf.math.zeta(two, positive + 1), tf.math.polygamma(two, positive + 1)])


NUMERIC = {
    "complex_arithmetic": lambda x, w: parts(tf.exp(z(x) @ z(w) / 4) / (z(x) + 3) * tf.sqrt(tf.math.conj(z(x)))),
    "complex_functions": lambda x, w: parts(tf.tanh(z(x) / 2) + z(x) ** z(w[0]) + tf.reduce_prod(z(w), 0)),
    "polar": lambda x, w: tf.abs(z(x) * tf.cast(x > 0, tf.complex64)) + tf.math.angle(z(x @ w)),
    "fft": lambda x, w: parts(tf.signal.fft(z(x)) * tf.signal.ifft2d(z(x @ w))),
    "real_fft": lambda x, w: tf.signal.irfft(tf.signal.rfft(x @ w, [4]) * z(x), [4]),
    "real_fft_2d": lambda x, w: tf.signal.irfft2d(tf.signal.rfft2d(x @ w) ** 2, [5, 3]),
    "stft": lambda x, w: tf.math.log1p(tf.abs(tf.signal.stft(tf.tile(x @ w, [1, 6]), 8, 3))),
    "complex_solves": lambda x, w: parts(
        tf.linalg.solve(z(w), tf.transpose(z(x)), adjoint=True)
        + tf.linalg.triangular_solve(z(w) + 3, tf.transpose(z(x)), lower=False, adjoint=True)
        + tf.linalg.cholesky(tf.matmul(z(x), z(x), adjoint_a=True))[:, :1] * tf.linalg.det(z(w))
    ),
    "least_squares": lambda x, w: tf.linalg.lstsq(x, x @ w + 1, 0.5),
    "qr": in_double(
        lambda x, w: tf.concat([*tf.linalg.qr(x), tf.transpose(tf.linalg.qr(w @ tf.transpose(x) + 1)[1])], 0)
    ),
    "svd": in_double(lambda x, w: singular_vectors(x) + tf.transpose(singular_vectors(w @ tf.transpose(x) + 1))),
    "complex_svd": in_double(lambda x, w: parts(singular_vectors(z(x))) * tf.linalg.svd(w, compute_uv=False)),
    "eigh": in_double(lambda x, w: eigenvectors(w) + parts(eigenvectors(z(x[:3]))) * tf.linalg.eigvalsh(w)),
    "eig": in_double(lambda x, w: tf.abs(tf.linalg.eig(z(x[:3]))[1]) + parts(tf.linalg.eigvals(z(w)))),
    "square_root": lambda x, w: tf.linalg.sqrtm(w + x[:3] + 6 * tf.eye(3)),
    "tridiagonal": in_double(tridiagonal),
    "banded": lambda x, w: tf.linalg.banded_triangular_solve(
        tf.transpose(x @ w)[:2] + tf.constant([[5.0], [0]]), x, adjoint=True
    ),
    "special": in_double(special),
    "log_sums": lambda x, w: tf.math.cumulative_logsumexp(x @ w, exclusive=False, reverse=True),
    "isotonic": lambda x, w: tf.nn.isotonic_regression(x @ w)[0],
    "gamma": lambda x, w: tf.random.stateless_gamma([4, 5, 3], [1, 2], tf.exp(x @ w)),
    "truncated": lambda x, w: tf.random.stateless_parameterized_truncated_normal(
        [2, 3], [1, 2], x[0], tf.exp(x[1]), w[0] - 2, w[1] + 2
    ),
}
FUNCTIONS = {
    **NUMERIC,
    "cholesky": lambda x, w: tf.linalg.cholesky(w + 5 * tf.eye(3)) + tf.linalg.cholesky(tf.transpose(x) @ x),
    "solve": lambda x, w: tf.linalg.solve(w, tf.transpose(x)),
    "triangular_solve": lambda x, w: tf.linalg.triangular_solve(w + 4 * tf.eye(3), tf.transpose(x), adjoint=True),
    "inverse_and_determinants": lambda x, w: tf.linalg.inv(w) * tf.linalg.det(x[:3]) + tf.linalg.slogdet(w)[1],
    "bicubic": lambda x, w: tf.image.resize(image(x @ w), [7, 2], "bicubic"),
    "lanczos": lambda x, w: tf.image.resize(image(x @ w), [3, 4], "lanczos3", antialias=True),
    "crop": lambda x, w: tf.image.crop_and_resize(image(x), tf.sigmoid(tf.reshape(w, [9])[None, :4]), [0], [2, 3]),
    "segments": lambda x, w: tf.math.segment_max(x, [0, 0, 2, 2, 2]) * tf.math.segment_mean(w, [0, 2, 2]),
    "picked_segments": lambda x, w: tf.sparse.segment_sqrt_n(x @ w, [4, 0, 4], [0, 0, 1]),
    "partition": lambda x, w: tf.dynamic_partition(x, tf.cast(x[:, 0] > 0, tf.int32), 2)[1] @ w,
    "sparse_product": lambda x, w: tf.sparse.sparse_dense_matmul(sparse(x[:, 0]), x @ w),
    "sparse_sum": lambda x, w: tf.sparse.to_dense(tf.sparse.add(sparse(x[:, 0]), sparse((x @ w)[:, 1]))),
    "sparse_softmax": lambda x, w: tf.sparse.softmax(sparse((x @ w)[:, 0])).values,
    "sparse_slice": lambda x, w: tf.sparse.slice(sparse((x @ w)[:, 1]), [1, 2], [3, 7]).values,
    "sparse_with_dense": lambda x, w: (sparse(x[:, 0]) * (x @ w)[:, 1] / tf.exp(x[:4, :1])).values,
    "filled_rows": lambda x, w: tf.sparse.fill_empty_rows(sparse(x[:, 0]), w[0, 0])[0].values,
    "embedding_bags": lambda x, w: tf.nn.safe_embedding_lookup_sparse(
        x @ w, sparse(tf.constant([4, 0, 4, 2, 1], tf.int64)), combiner="sqrtn"
    ),
    "ragged_pooling": lambda x, w: tf.reduce_sum(
        tf.RaggedTensor.from_row_splits(x @ w, [0, 2, 2, 5], validate=False), 1
    ),
    "ragged": lambda x, w: tf.gather(
        tf.RaggedTensor.from_row_splits(x @ w, [0, 2, 2, 5], validate=False), [2, 0]
    ).to_tensor(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_are_tensorflows(program, name):
    y, *expected = eagerly(by_tape(FUNCTIONS[name]))
    check(program, lambda x, w: symbolic(FUNCTIONS[name], x, w, seed(y.numpy())), expected)
