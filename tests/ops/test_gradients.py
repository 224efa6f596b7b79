"""Gradients through ops whose lowerings loop, or read the values of their indices, are `tf.GradientTape`'s."""

import pytest
import tensorflow as tf

from harness.gradients import by_tape, check, eagerly, seed, symbolic

PLACES = [[0, 1], [1, 0], [1, 4], [3, 2], [3, 3]]


def sparse(values):
    return tf.SparseTensor(PLACES, values, [4, 5])


def image(x):
    return tf.reshape(x, [1, 5, 3, 1])


FUNCTIONS = {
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
    "ragged_pooling": lambda x, w: tf.reduce_sum(tf.RaggedTensor.from_row_splits(x @ w, [0, 2, 2, 5], validate=False), 1),
    "ragged": lambda x, w: tf.gather(
        tf.RaggedTensor.from_row_splits(x @ w, [0, 2, 2, 5], validate=False), [2, 0]
    ).to_tensor(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_are_tensorflows(program, name):
    y, *expected = eagerly(by_tape(FUNCTIONS[name]))
    check(program, lambda x, w: symbolic(FUNCTIONS[name], x, w, seed(y.numpy())), expected)
