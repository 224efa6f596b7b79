"""Convolutions, pools, normalization, losses and resizing."""

import numpy as np

from .language import FLOATS, NUMBERS, SPECIAL, call, each_dtype, refused, values


def per_axis(spatial):
    return [1, *spatial, 1]


def windowed(shape, size, strides, padding):
    """The attributes of a window, and the spatial sizes of its result."""
    attrs = {"strides": per_axis(strides), "padding": padding}
    reach = np.array(size)
    margins = {"VALID": 0, "SAME": reach - 1}[padding] if isinstance(padding, str) else np.sum(padding, axis=1)
    if not isinstance(padding, str):
        attrs |= {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *np.ravel(padding).tolist(), 0, 0]}
    return attrs, ((shape[1:-1] + np.array(margins) - reach) // strides + 1).tolist()


def both_formats(case, images, sizes=(), image_outputs=1):
    """The case, and its twin with the channels first. `images` and `sizes` are the inputs that depend on that."""
    rank = np.ndim(case.inputs[images[0]])
    order = [0, rank - 1, *range(1, rank - 1)]
    inputs = [
        x.transpose(order) if at in images else [x[axis] for axis in order] if at in sizes else x
        for at, x in enumerate(case.inputs)
    ]
    attrs = case.attrs | {"data_format": "NCHW" if rank == 4 else "NCDHW"}
    for name in {"strides", "dilations", "ksize", "explicit_paddings"} & attrs.keys():
        attrs[name] = np.reshape(attrs[name], (rank, -1))[order].ravel().tolist()

    def convert(outputs):
        return [y.transpose(order) if at < image_outputs else y for at, y in enumerate(outputs)]

    return [case, case.but(inputs=tuple(inputs), attrs=attrs, equivalent=(case, convert))]


def convolution(ops, shape, filter_shape, *window):
    attrs, spatial = windowed(shape, filter_shape[:-2], *window)
    features = filter_shape[-1] * (shape[-1] if "Depthwise" in ops[0] else 1)
    x, weights, dy = values(*shape), values(*filter_shape), values(shape[0], *spatial, features)
    yield from both_formats(call(ops[0], x, weights, **attrs), [0])
    if shape[-1] == filter_shape[-2]:
        yield from both_formats(call(ops[1], list(shape), weights, dy, **attrs), [2], [0])
        yield from both_formats(call(ops[2], x, list(filter_shape), dy, **attrs), [0, 2], image_outputs=0)


def dilated():
    """TensorFlow has no gradient kernels for dilations, which are the same as a filter with holes."""
    x, weights, dy, holed = (
        values(2, 9, 8, 3),
        values(3, 2, 3, 4),
        values(2, 9, 8, 4),
        np.zeros((5, 4, 3, 4), np.float32),
    )
    holed[::2, ::3] = weights
    dense = {"strides": [1] * 4, "padding": "SAME"}
    attrs = dense | {"dilations": [1, 2, 3, 1]}
    yield from both_formats(call("Conv2D", x, weights, **attrs), [0])
    same = call("Conv2DBackpropInput", list(x.shape), holed, dy, **dense), list
    yield call("Conv2DBackpropInput", list(x.shape), weights, dy, **attrs).but(equivalent=same)
    same = call("Conv2DBackpropFilter", x, list(holed.shape), dy, **dense), lambda outputs: [outputs[0][::2, ::3]]
    yield call("Conv2DBackpropFilter", x, list(weights.shape), dy, **attrs).but(equivalent=same)


def convolutions():
    plain = ["Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"]
    depthwise = [f"DepthwiseConv2dNative{suffix}" for suffix in ("", "BackpropInput", "BackpropFilter")]
    for ops in (plain, depthwise):
        yield from convolution(ops, (2, 7, 6, 3), (3, 3, 3, 5), (1, 1), "SAME")
        yield from convolution(ops, (2, 8, 7, 17), (3, 2, 17, 1), (2, 2), "SAME")
        yield from convolution(ops, (3, 9, 8, 2), (2, 3, 2, 18), (3, 3), "VALID")
        yield from convolution(ops, (1, 5, 5, 4), (1, 1, 4, 2), (2, 2), "SAME")
        yield from convolution(ops, (2, 5, 6, 2), (3, 3, 2, 2), (1, 1), [[0, 2], [1, 0]])
    yield from convolution(plain, (0, 4, 4, 2), (2, 2, 2, 3), (1, 1), "VALID")
    yield from convolution(plain, (2, 1, 11, 3), (1, 4, 3, 4), (1, 2), "VALID")
    yield from dilated()
    yield from convolution(plain, (2, 6, 5, 6), (3, 3, 2, 9), (1, 1), "SAME")
    solid = ["Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"]
    yield from convolution(solid, (2, 4, 5, 6, 2), (2, 3, 2, 2, 3), (1, 2, 3), "SAME")
    yield from convolution(solid, (1, 4, 5, 4, 3), (3, 1, 2, 3, 2), (1, 1, 1), "VALID")
    unit = {"strides": [1] * 4, "padding": "VALID"}
    yield from each_dtype(
        NUMBERS, lambda t: call("Conv2D", values(1, 3, 3, 2, dtype=t), values(2, 2, 2, 2, dtype=t), **unit)
    )
    yield call("Conv2DBackpropInput", [4, 4], values(2, 2, 3, 2), values(2, 3, 3, 2), **unit)
    yield refused("3 channels", "Conv2D", values(1, 4, 4, 3), values(2, 2, 2, 1), **unit)
    yield refused("larger", "Conv2D", values(1, 2, 2, 1), values(5, 5, 1, 1), **unit)
    yield refused("rank 4", "Conv2D", values(4, 4, 1), values(2, 2, 1, 1), **unit)
    yield refused("strides", "Conv2D", values(2, 4, 4, 1), values(2, 2, 1, 1), strides=[2, 1, 1, 1], padding="SAME")
    yield refused("[1, 2, 2, 1]", "Conv2DBackpropInput", [1, 4, 4, 1], values(2, 2, 1, 1), values(1, 2, 2, 1), **unit)


def pool(shape, size, *window):
    attrs, spatial = windowed(shape, size, *window)
    attrs["ksize"], suffix = per_axis(size), "3D" if len(size) == 3 else ""
    x, dy = values(*shape), values(shape[0], *spatial, shape[-1])
    yield from both_formats(call(f"MaxPool{suffix}", x, **attrs), [0])
    if attrs["padding"] != "EXPLICIT":
        yield from both_formats(call(f"AvgPool{suffix}", x, **attrs), [0])
        yield from both_formats(call(f"AvgPool{suffix}Grad", list(shape), dy, **attrs), [1], [0])
    if attrs["padding"] != "EXPLICIT" and not suffix:
        # Rounded, so that windows have ties.
        yield from both_formats(call("MaxPoolGrad", x.round(), dy, dy, **attrs), [0, 1, 2])
        steps = {"padding": attrs["padding"]}, attrs["ksize"], attrs["strides"]
        yield call("MaxPoolV2", x, *steps[1:], **steps[0])
        yield call("MaxPoolGradV2", x, dy, dy, *steps[1:], **steps[0])


def pools():
    yield from pool((2, 6, 6, 17), (2, 2), (2, 2), "VALID")
    yield from pool((2, 7, 8, 3), (3, 3), (2, 2), "SAME")
    yield from pool((1, 1, 9, 2), (1, 4), (1, 1), "SAME")
    yield from pool((2, 8, 7, 2), (2, 1), (3, 2), "VALID")
    yield from pool((2, 5, 5, 2), (3, 3), (2, 2), [[1, 2], [0, 1]])
    yield from pool((2, 4, 5, 6, 2), (2, 3, 2), (2, 1, 2), "SAME")
    halve = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
    for op in ("MaxPool", "AvgPool"):
        yield from each_dtype(NUMBERS, lambda dtype, op=op: call(op, values(1, 4, 4, 2, dtype=dtype), **halve))
        yield call(op, values(0, 4, 4, 2), **halve)
        yield refused("rank 4", op, values(4, 4, 2), **halve)
    x = values(2, 2, 2, 2, 3)
    largest = x.max(axis=(1, 2, 3), keepdims=True)
    whole = {"ksize": [1, 2, 2, 2, 1], "strides": [1] * 5, "padding": "VALID"}
    yield call("MaxPool3DGrad", x, largest, values(*largest.shape), **whole)
    yield call("MaxPoolGradGrad", x[0], x[0].max(axis=(1, 2), keepdims=True), x[1], **halve)


def batch_norms():
    scale, offset, mean, variance = *values(3, 3), values(3, low=0.5)
    for version, shape in (("", (2, 4, 5, 3)), ("V2", (1, 1, 1, 3)), ("V3", (2, 4, 5, 3)), ("V3", (2, 2, 3, 2, 3))):
        x, dy = values(2, *shape)
        for attrs in ({}, {"is_training": False, "epsilon": 0.1}, {"exponential_avg_factor": 0.25}):
            forward = call(f"FusedBatchNorm{version}", x, scale, offset, mean, variance, **attrs)
            yield from both_formats(forward.but(outputs=5 if attrs.get("is_training", True) else 3), [0])
        for training in (True, False):
            reserve = [values()] * (version == "V3")
            backward = call(
                f"FusedBatchNormGrad{version}", dy, x, scale, mean, variance, *reserve, is_training=training
            )
            yield from both_formats(backward.but(outputs=3), [0, 1])
    yield call("FusedBatchNormV3", values(2, 3, 3, 3, dtype=np.float16), scale, offset, values(0), values(0)).but(
        outputs=1
    )
    yield refused("2 channels", "FusedBatchNormV3", values(2, 3, 3, 2), scale, offset, mean, variance)


def heads():
    for op in ("Softmax", "LogSoftmax", "L2Loss"):
        yield from each_dtype(FLOATS, lambda dtype, op=op: call(op, values(2, 3, 5, dtype=dtype)))
        yield from (call(op, x) for x in (SPECIAL.reshape(5, 3), values(9, 70, high=300), values(0, 3)))
    yield refused("axis", "Softmax", values())
    for shape in ((4, 3), (2, 3, 3), (2, 3, 4, 3), (0, 3)):
        for data_format in ("NHWC", "NCHW"):
            yield call("BiasAdd", values(*shape), values(3), data_format=data_format)
            yield call("BiasAddGrad", values(*shape), data_format=data_format)
    yield call("BiasAddV1", values(2, 3), values(3))
    yield refused("bias", "BiasAdd", values(2, 3), values(1))
    dense, sparse = "SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"
    yield from each_dtype(FLOATS, lambda t: call(dense, values(4, 5, dtype=t), values(4, 5, dtype=t, low=0, high=1)))
    yield call(dense, values(1, 3, high=200), values(4, 3, low=0, high=1))
    yield from each_dtype(FLOATS, lambda dtype: call(sparse, values(3, 5, dtype=dtype), [4, 0, 2]))
    yield call(sparse, np.float32([[0, -np.inf, 1], [500, -500, 0]]), np.int64([2, 1]))
    yield call(sparse, values(0, 3), [])
    for label in (5, -1, 2**32):
        yield refused(f"label {label} is out of range: it must be in [0, 5)", sparse, values(1, 5), np.int64([label]))
    yield refused("labels", sparse, values(2, 5), [0])


def resizes():
    images = values(2, 5, 4, 3)
    for attrs in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        for size in ([10, 8], [3, 7], [1, 4], [9, 2]):
            yield from (call(op, images, size, **attrs) for op in ("ResizeBilinear", "ResizeNearestNeighbor"))
            yield call("ResizeBilinearGrad", values(2, *size, 3), images, **attrs)
            yield call("ResizeNearestNeighborGrad", images, size, **attrs)
    for op in ("ResizeBilinear", "ResizeNearestNeighbor"):
        yield from each_dtype(NUMBERS, lambda dtype, op=op: call(op, values(1, 2, 3, 1, dtype=dtype), [3, 5]))
        yield refused("resize", op, images, [0, 2])
        yield refused("exclude", op, images, [2, 2], align_corners=True, half_pixel_centers=True)


def cases():
    return [*convolutions(), *pools(), *batch_norms(), *heads(), *resizes()]
