"""Gradients through image ops, fused cells, CTC and fake quantization are `tf.GradientTape`'s."""

import pytest
import tensorflow as tf

from harness.gradients import by_tape, check, eagerly, seed, symbolic

raw = tf.raw_ops


def image(x, w):
    return tf.reshape(tf.concat([x, x @ w, tf.sin(x), x * x], 0), [1, 5, 4, 3])


def lstm(x, w):
    weights, steps = tf.tile(tf.concat([w, -w], 0), [1, 4]) * tf.range(12.0) / 9, tf.stack([x, x @ w, -x])
    rest = {"w": weights, "wci": w[0], "wcf": w[1], "wco": w[2], "b": weights[0], "use_peephole": True}
    return raw.BlockLSTM(seq_len_max=3, x=steps, cs_prev=x * 2, h_prev=x, cell_clip=1.0, **rest).h


def ctc(x, w):
    labels = tf.SparseTensor([[0, 0], [0, 1], [1, 0]], [1, 1, 0], [2, 2])
    return tf.compat.v1.nn.ctc_loss(labels, tf.stack([x, x @ w], 1), [5, 3])


FUNCTIONS = {
    "lstm": lstm,
    "ctc": ctc,
    "lrn": lambda x, w: tf.nn.lrn(image(x, w), 1, alpha=0.3, beta=0.75),
    "dilation": lambda x, w: tf.nn.dilation2d(image(x, w), tf.stack([w, -w]), [1, 2, 1, 1], "SAME", "NHWC", [1] * 4),
    "patches": lambda x, w: tf.image.extract_patches(image(x, w), [1, 2, 3, 1], [1, 2, 1, 1], [1] * 4, "SAME"),
    "argmax_pool": lambda x, w: tf.nn.max_pool_with_argmax(image(x, w), 3, 2, "SAME")[0],
    "hsv": lambda x, w: tf.image.rgb_to_hsv(tf.sigmoid(x @ w)),
    "fake_quant": lambda x, w: tf.quantization.fake_quant_with_min_max_vars(
        x @ w, -tf.abs(w[0, 2]), tf.abs(w[1, 1]), 3
    ),
    "fake_quant_channels": lambda x, w: tf.quantization.fake_quant_with_min_max_vars_per_channel(
        x, -(w[0] ** 2), w[1] ** 2
    ),
    "fake_quant_fixed": lambda x, w: tf.quantization.fake_quant_with_min_max_args(x @ w, -1, 0.5),
    "round_trip": lambda x, w: tf.quantization.quantize_and_dequantize_v2(x @ w, -1, 0.5, range_given=True),
    "round_trip_unclipped": lambda x, w: raw.QuantizeAndDequantizeV2(
        input=x @ w, input_min=-1.0, input_max=0.5, range_given=True
    ),
    "nth_element": lambda x, w: raw.NthElement(input=x @ w, n=1),
    "band": lambda x, w: tf.linalg.set_diag(x, tf.linalg.diag_part(w, k=(-1, 0)), k=(-1, 0)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_are_tensorflows(program, name):
    y, *expected = eagerly(by_tape(FUNCTIONS[name]))
    check(program, lambda x, w: symbolic(FUNCTIONS[name], x, w, seed(y.numpy())), expected)
