"""The less common convolutions, pools and normalizations, fused recurrent cells, and CTC."""

import itertools

import numpy as np

from .language import FLOATS, NUMBERS, SPECIAL, Constant, call, each_dtype, refused, values
from .networks import both_formats

F = np.float32
BOTH = (False, True)


def convolutions():
    x, weights, same = values(2, 6, 5, 4), values(3, 2, 4, 3), {"strides": [1, 2, 1, 1], "padding": "SAME"}
    solid, kernel, unit = values(2, 4, 5, 3, 2), values(2, 3, 2, 2, 3), {"strides": [1] * 5, "padding": "SAME"}
    plain = call("Conv", x, weights, **same)
    yield plain
    yield call("Conv", values(2, 3, 6, 5, 4), weights, batch_dims=2, **same)
    grouped = call("Conv2D", x, values(3, 2, 2, 6), **same)
    yield call("Conv", *grouped.inputs, groups=2, **same).but(equivalent=(grouped, list))
    yield call("Conv", x, weights, strides=[1] * 4, padding="VALID", dilations=[1, 2, 1, 1])
    yield call("Conv", x, weights, strides=[1] * 4, padding="EXPLICIT", explicit_paddings=[0, 0, 1, 2, 0, 1, 0, 0])
    yield call("Conv", solid, kernel, **unit)
    first = call(
        "Conv", x.transpose(0, 3, 1, 2), weights, strides=[1, 1, 2, 1], padding="SAME", data_format="CHANNELS_FIRST"
    )
    yield first.but(equivalent=(plain, lambda outputs: [outputs[0].transpose(0, 3, 1, 2)]))
    yield refused("filter", "Conv", x, kernel, **same)
    dy = values(2, 3, 5, 3)
    for op, inputs in (("Input", (list(x.shape), weights, dy)), ("Filter", (x, list(weights.shape), dy))):
        older = call(f"Conv2DBackprop{op}", *inputs, **same)
        yield call(f"Conv2DBackprop{op}V2", x, weights, dy, **same).but(equivalent=(older, list))
        yield call(f"Conv3DBackprop{op}", solid, kernel, values(2, 4, 5, 3, 3), **unit).but(graph_version=1)
    margins = [[0, 0], [2, 1], [0, 3], [0, 0]]
    for mode, padding, dtype in itertools.product(("REFLECT", "SYMMETRIC"), ("VALID", "SAME"), (F, np.float64)):
        attrs = {"mode": mode, "strides": [1, 2, 1, 1], "padding": padding}
        yield call(
            "FusedPadConv2D", Constant(x[:1].astype(dtype)), Constant(np.int32(margins)), weights.astype(dtype), **attrs
        )
    for corners in BOTH:
        yield call(
            "FusedResizeAndPadConv2D",
            Constant(x[:1]),
            [9, 4],
            Constant(np.int32(margins)),
            weights,
            resize_align_corners=corners,
            **attrs,
        )
    # TensorFlow's fused kernel differs from its own padding and convolution after the first image.
    apart = call("Conv2D", np.pad(x, margins, "symmetric"), weights, **same), list
    yield call("FusedPadConv2D", Constant(x), Constant(np.int32(margins)), weights, **attrs).but(equivalent=apart)
    yield refused("padded", "FusedPadConv2D", Constant(x), Constant(np.int32([[1, 0], *margins[1:]])), weights, **attrs)

    # TensorFlow's CPU kernels lack these dilations, which are the same as a filter with holes.
    def holed(kernel, *steps):
        spread = np.zeros([*((np.array(kernel.shape[:-2]) - 1) * steps + 1), *kernel.shape[-2:]], F)
        spread[tuple(slice(None, None, step) for step in steps)] = kernel
        return spread

    flat = {"strides": [1] * 4, "padding": "SAME"}
    for op, images, taps, steps, attrs in (
        ("Conv3D", solid, kernel, (2, 1, 2), unit),
        ("DepthwiseConv2dNative", x, weights, (2, 3), flat),
        ("Conv2D", x, values(2, 2, 2, 4), (3, 2), flat),
    ):
        dense = call(op, images, holed(taps, *steps), **attrs)
        case, twin = both_formats(call(op, images, taps, dilations=[1, *steps, 1], **attrs), [0])
        yield case.but(equivalent=(dense, list))
        yield twin.but(equivalent=(dense, twin.equivalent[1]))


def pools():
    x = values(2, 5, 6, 4).round()
    for padding, (rows, columns) in (("VALID", (2, 5)), ("SAME", (3, 6))):
        window = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": padding}
        dy = values(2, rows, columns, 4)
        for whole in BOTH:
            attrs = window | {"include_batch_in_index": whole}
            yield call("MaxPoolWithArgmax", x, **attrs)
            places = values(*dy.shape, dtype=np.int64, low=0, high=119)
            counted = places + whole * 120 * np.arange(2).reshape(2, 1, 1, 1)
            yield call("MaxPoolGradWithArgmax", x, dy, counted, **attrs)
            picked = call("GatherV2", x.reshape(2, -1), places, 1, batch_dims=1), list
            yield call("MaxPoolGradGradWithArgmax", x, x, counted, **attrs).but(equivalent=picked)
    largest = x.max((1, 2), keepdims=True)
    yield call("MaxPoolGradGradV2", x, largest, values(*x.shape), [1, 5, 6, 1], [1] * 4, padding="VALID")
    yield from each_dtype(NUMBERS, lambda t: call("MaxPoolWithArgmax", values(1, 4, 4, 2, dtype=t), **window))
    yield call("MaxPoolWithArgmax", x, Targmax=np.int32, **window).but(optional=True)
    yield refused("rank 4", "MaxPoolWithArgmax", x[0], **window)
    solid = values(1, 2, 2, 2, 3)
    whole = {"ksize": [1, 2, 2, 2, 1], "strides": [1] * 5, "padding": "VALID"}
    yield call("MaxPool3DGradGrad", solid, solid.max((1, 2, 3), keepdims=True), values(1, 2, 2, 2, 3, seed=1), **whole)
    yield call("MaxPool", x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID")
    yield refused("channels", "MaxPool", x, ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID")


def fractional_pools():
    x, rows, columns = values(2, 11, 9, 2).round(), np.int64([0, 2, 3, 7, 11]), np.int64([0, 1, 5, 9])
    for op, overlapping in itertools.product(("FractionalMaxPool", "FractionalAvgPool"), BOTH):
        fixed = {"overlapping": overlapping, "deterministic": True, "seed": 5, "seed2": 7}
        for even, ratios in itertools.product(BOTH, ([1, 1.44, 2.2, 1], [1, 1, 3, 1])):
            yield call(op, x, pooling_ratio=ratios, pseudo_random=even, **fixed)
        # Ratios that divide the sides leave nothing to chance.
        yield call(op, x[:, :10], pooling_ratio=[1, 2, 3, 1], overlapping=overlapping)
        yield call(op, values(1, 4, 5, 1, dtype=np.int64, high=99), pooling_ratio=[1, 2, 1.5, 1], **fixed)
        yield refused("shrink", op, x, pooling_ratio=[1, 12, 1, 1])
    for overlapping in BOTH:
        dy, ends = values(2, 4, 3, 2), [rows, columns]
        yield call("FractionalAvgPoolGrad", np.int64(x.shape), dy, *ends, overlapping=overlapping)
        spans = [[slice(a, b + overlapping) for a, b in itertools.pairwise(side)] for side in ends]
        y = np.array([[x[:, down, across].max((1, 2)) for across in spans[1]] for down in spans[0]])
        yield call("FractionalMaxPoolGrad", x, y.transpose(2, 0, 1, 3), dy, *ends, overlapping=overlapping)


def normalizations():
    x, dy, y = values(3, 2, 3, 2, 21)
    for radius, beta in ((0, 0.5), (2, 0.75), (5, 1.0), (10, 0.3), (40, 0.5)):
        attrs = {"depth_radius": radius, "bias": 2.0, "alpha": 0.1, "beta": beta}
        yield call("LRN", x, **attrs)
        yield call("LRNGrad", dy, x, y, **attrs)
    yield from each_dtype(FLOATS, lambda dtype: call("LRN", values(1, 2, 2, 5, dtype=dtype)))
    yield call("LRN", x[:0])
    yield refused("rank 4", "LRN", x[0])
    yield refused("shapes", "LRNGrad", dy[:1], x, y)
    mean, offset, scale, variance = *values(3, 21), values(21, low=0.5)
    for scaled in BOTH:
        attrs = {"variance_epsilon": 0.01, "scale_after_normalization": scaled}
        yield call("BatchNormWithGlobalNormalization", x, mean, variance, offset, scale, **attrs).but(graph_version=1)
        yield call("BatchNormWithGlobalNormalizationGrad", x, mean, variance, scale, dy, **attrs).but(graph_version=1)


def cells():
    x, state, peepholes = values(5, 2, 4), values(2, 2, 3), values(3, 3, low=-1, high=1)
    rest = *state, values(7, 12, low=-1, high=1), *peepholes, values(12)
    seen = values(9, 5, 2, 3, low=0, high=1)
    for peephole in BOTH:
        yield call("LSTMBlockCell", x[0], *rest, use_peephole=peephole, forget_bias=0.5, cell_clip=1.0)
        yield call("LSTMBlockCellGrad", x[0], *rest, *seen[:8, 0], use_peephole=peephole)
        for version in ("", "V2"):
            yield call(f"BlockLSTM{version}", np.int64(5), x, *rest, use_peephole=peephole)
            for steps in np.int64([5, 3, 0]):
                yield call(f"BlockLSTMGrad{version}", steps, x, *rest, *seen, use_peephole=peephole)
    for steps in np.int64([3, 0]):
        # Beyond the last step, only the cell and the output are defined.
        yield call("BlockLSTM", steps, x, *rest, cell_clip=-1.0).but(then=lambda _, *outputs: [outputs[1], outputs[6]])
    yield refused("weights", "LSTMBlockCell", x[0, :, :3], *rest)
    yield refused("weights", "BlockLSTM", np.int64(5), x[..., :3], *rest)
    gru = x[0], state[0], values(7, 6), values(7, 3), values(6), values(3)
    yield call("GRUBlockCell", *gru)
    yield call("GRUBlockCellGrad", *gru, *seen[:4, 0])
    yield refused("b_c", "GRUBlockCell", *gru[:5], values(4))


def sparse(*rows):
    places = [[row, at] for row, labels in enumerate(rows) for at in range(len(labels))]
    return np.int64(places), [label for labels in rows for label in labels]


def in_float32(tf, *outputs):
    """TensorFlow adds CTC's log-probabilities in float32, whatever their dtype."""
    return [tf.cast(x, tf.float32) if x.dtype.is_floating else x for x in outputs]


def ctc():
    scores, lengths = values(8, 3, 5), [8, 5, 6]
    rows = [0, 1, 1, 3], [2], [3, 3, 3]
    for collapse, merge in itertools.product(BOTH, BOTH):
        attrs = {"preprocess_collapse_repeated": collapse, "ctc_merge_repeated": merge}
        yield call("CTCLoss", scores, *sparse(*rows), lengths, **attrs)
    yield call("CTCLoss", scores.astype(np.float64), *sparse(*rows), lengths).but(then=in_float32)
    blank_last = call("CTCLoss", scores, *sparse(*rows), lengths)
    yield blank_last
    blank_first = call("CTCLossV2", np.roll(scores, 1, 2), *sparse(*([x + 1 for x in row] for row in rows)), lengths)
    yield blank_first.but(equivalent=(blank_last, lambda outputs: [outputs[0], np.roll(outputs[1], 1, 2)]))
    yield call("CTCLoss", scores, *sparse([0, 4, 4], [4], [1]), lengths)
    # The last example has no alignment.
    yield call("CTCLoss", scores, *sparse(*rows), [8, 1, 4])
    yield call("CTCLoss", scores, *sparse(*rows), [3, 0, 6], ignore_longer_outputs_than_inputs=True)
    yield refused("too few steps", "CTCLoss", scores, *sparse(*rows), [3, 5, 6])
    yield refused("follows a blank", "CTCLoss", scores, *sparse([4, 0], [1], [1]), lengths)
    yield refused("no labels", "CTCLoss", scores, *sparse([0], [], [1]), lengths)
    yield refused("-1", "CTCLoss", scores, *sparse([0], [-1], [1]), lengths)
    yield refused("length 9", "CTCLoss", scores, *sparse(*rows), [9, 5, 6])
    for merge, dtype in itertools.product(BOTH, FLOATS[:2]):
        scores = values(20, 3, 4, dtype=dtype)
        yield from (
            call("CTCGreedyDecoder", scores, [20, 0, 7], merge_repeated=merge, blank_index=at) for at in (-1, 1)
        )
        for width, count in ((1, 1), (4, 3), (100, 2)):
            yield call(
                "CTCBeamSearchDecoder", scores, [20, 2, 7], beam_width=width, top_paths=count, merge_repeated=merge
            ).but(then=in_float32)
    yield refused("length 21", "CTCGreedyDecoder", scores, [21, 0, 0])
    yield refused("blank_index", "CTCGreedyDecoder", scores, [2, 0, 0], blank_index=4)
    yield refused("paths", "CTCBeamSearchDecoder", scores, [20, 0, 7], beam_width=4, top_paths=2)


def ranks():
    x = values(2, 3, 7).round()
    yield from (call("TopK", x, k=k).but(graph_version=1, equivalent=(call("TopKV2", x, k), list)) for k in (0, 3, 7))
    scores = np.stack([*values(3, 5).round(), SPECIAL[:5]])
    yield from (call("InTopK", scores, np.array([0, 4, 7, 3], t), k=k) for k in (0, 2) for t in (np.int32, np.int64))
    yield from (call("NthElement", x, n, reverse=reverse) for n in (0, 2, 6) for reverse in BOTH)
    yield from each_dtype(NUMBERS, lambda dtype: call("NthElement", values(2, 5, dtype=dtype), 1))
    yield call("NthElement", x[:0], 1)
    yield from (refused(str(n), "NthElement", x, n) for n in (7, -1))
    x = values(2, 9, 3)
    yield call("ApproxTopK", Constant(x), k=2).but(equivalent=(call("TopKV2", x, 2), list))
    least = call("TopKV2", -x.swapaxes(1, 2), 4), lambda found: [-found[0].swapaxes(1, 2), found[1].swapaxes(1, 2)]
    yield call("ApproxTopK", Constant(x), k=4, reduction_dimension=1, is_max_k=False).but(equivalent=least)
    for formats in ({}, {"src_format": "HWNC", "dst_format": "NHWC"}, {"src_format": "NDHWC", "dst_format": "NCDHW"}):
        rank = len(formats.get("src_format", "NHWC"))
        yield call("DataFormatDimMap", np.arange(-rank, rank).reshape(2, -1), **formats)
        yield from (
            call("DataFormatVecPermute", values(*shape, dtype=np.int32, high=99), **formats)
            for shape in ([rank], [rank, 2], [rank - 2])
        )
    yield refused("formats", "DataFormatDimMap", 0, dst_format="NHWX")
    yield refused("[3]", "DataFormatVecPermute", [1, 2, 3])


def cases():
    return [*convolutions(), *pools(), *fractional_pools(), *normalizations(), *cells(), *ctc(), *ranks()]
