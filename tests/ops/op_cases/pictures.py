"""Colours, warps, patches and boxes."""

import itertools

import numpy as np

from .language import ALL, FLOATS, NUMBERS, call, each_dtype, refused, values

F = np.float32
IMAGES = values(2, 7, 6, 3, low=0, high=1)
# Black, gray, and colours whose largest channels tie.
IMAGES[0, 0] = [[0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 0, 0]]


def colours():
    for images in (IMAGES, IMAGES[0] * 255, IMAGES[:0], IMAGES - 0.3):
        yield call("AdjustContrastv2", images, F(1.7))
        yield from (call("AdjustHue", images, F(delta)) for delta in (0.2, -0.9))
        yield from (call("AdjustSaturation", images, F(scale)) for scale in (0, 0.4, 3))
        yield call("RGBToHSV", images)
    for op in ("RGBToHSV", "HSVToRGB"):
        yield from each_dtype(FLOATS[:2], lambda dtype, op=op: call(op, IMAGES.astype(dtype)))
        yield call(op, IMAGES[1, 0, 0])
        yield refused("3 channels", op, values(2, 4))
    for op in ("AdjustContrastv2", "AdjustHue", "AdjustSaturation"):
        yield refused("images", op, IMAGES[0, 0], F(1))
        yield refused("rank 0", op, IMAGES, F([1, 2]))
    for dtype in (np.uint8, np.int32, F):
        yield call("AdjustContrast", (IMAGES * 200).astype(dtype), F(2), F(10), F(180)).but(graph_version=1)


def warps():
    transforms = F([[0.8, 0.55, -3.1, -0.6, 0.85, 2.3, 0, 0], [2.7, 0.2, -11.3, 0.1, 3.3, -9.4, 0.02, -0.03]])
    for interpolation, mode in itertools.product(("NEAREST", "BILINEAR"), ("CONSTANT", "NEAREST", "REFLECT", "WRAP")):
        attrs = {"interpolation": interpolation, "fill_mode": mode}
        yield call("ImageProjectiveTransformV3", IMAGES, transforms, [9, 11], F(0.5), **attrs)
        yield call("ImageProjectiveTransformV2", IMAGES[:, :1], transforms[:1], [3, 4], **attrs)
        yield call("ImageProjectiveTransformV2", IMAGES, F([[1, 0, 0.5, 0, 1, -0.5, -0.5, 0]]), [3, 4], **attrs)
    halfway = F([[1, 0, 0.5, 0, 1, -0.25, 0, 0]]), [4, 4], F(7)
    yield from each_dtype(
        NUMBERS,
        lambda t: call(
            "ImageProjectiveTransformV3", values(1, 4, 4, 2, dtype=t, high=99), *halfway, interpolation="BILINEAR"
        ),
    )
    yield call("ImageProjectiveTransformV3", IMAGES[:0], *halfway, interpolation="NEAREST")
    yield refused("transforms", "ImageProjectiveTransformV2", IMAGES, values(3, 8), [3, 4], interpolation="NEAREST")
    yield refused("positive", "ImageProjectiveTransformV2", IMAGES, transforms, [0, 4], interpolation="NEAREST")
    for op in ("ExtractGlimpse", "ExtractGlimpseV2"):
        for centered, normalized in itertools.product((False, True), repeat=2):
            offsets = F([[0.1, -0.8], [0.9, 0.45]]) * (1 if normalized else 4)
            attrs = {"centered": centered, "normalized": normalized, "uniform_noise": False, "noise": "zero"}
            yield call(op, IMAGES, [4, 3], offsets, **attrs)
        # The noise is within the image's own range, so that of a flat image is flat.
        flat = np.ones_like(IMAGES) * F([2, 5]).reshape(2, 1, 1, 1)
        yield call(op, flat, [4, 3], F([[-1, 1], [1, 1]]))
        yield call(op, flat, [4, 3], F([[-1, 1], [1, 1]]), uniform_noise=False, noise="gaussian")
        yield refused("offsets", op, IMAGES, [2, 2], F([[0, 0]]))


def patches():
    windows = [([1, 2, 3, 1], [1, 2, 3, 1], [1] * 4), ([1, 3, 2, 1], [1, 1, 2, 1], [1, 2, 3, 1])]
    for (size, strides, rates), padding in itertools.product(windows, ("VALID", "SAME")):
        attrs = {"strides": strides, "rates": rates, "padding": padding}
        yield call("ExtractImagePatches", IMAGES, ksizes=size, **attrs)
        yield call(
            "ExtractVolumePatches",
            values(2, 4, 5, 3, 2),
            ksizes=[1, 2, *size[1:]],
            strides=[1, 3, *strides[1:]],
            padding=padding,
        )
        reach = (np.array(size) - 1) * rates * (padding == "VALID")
        shape = [2, *(-((reach - IMAGES.shape) // strides))[1:3], 3]
        # Rounded, so that windows have ties.
        x, weights = (3 * IMAGES).round(), values(*size[1:3], 3).round()
        yield call("Dilation2D", IMAGES, weights, **attrs)
        yield from (call(f"Dilation2DBackprop{of}", x, weights, values(*shape), **attrs) for of in ("Input", "Filter"))
    unit = {"strides": [1] * 4, "rates": [1] * 4, "padding": "SAME"}
    yield from each_dtype(
        ALL, lambda t: call("ExtractImagePatches", values(1, 3, 3, 2, dtype=t), ksizes=[1, 2, 2, 1], **unit)
    )
    yield from each_dtype(
        NUMBERS, lambda t: call("Dilation2D", values(1, 3, 3, 2, dtype=t), values(2, 2, 2, dtype=t), **unit)
    )
    yield call("ExtractImagePatches", IMAGES[:0], ksizes=[1, 2, 2, 1], **unit)
    yield refused("ksizes", "ExtractImagePatches", IMAGES, ksizes=[2, 2, 2, 1], **unit)
    yield refused("filter", "Dilation2D", IMAGES, values(2, 2, 1), **unit)


def boxes():
    outlines = values(2, 12, 4, low=-0.3, high=0.7) + F([0, 0, 0.5, 0.5])
    for channels in (1, 3, 4):
        yield call("DrawBoundingBoxes", values(2, 20, 17, channels), outlines)
        yield call("DrawBoundingBoxesV2", values(2, 20, 17, channels), outlines, values(3, 4))
    yield call("DrawBoundingBoxesV2", IMAGES, outlines[:, :0], values(0, 4))
    yield refused("channels", "DrawBoundingBoxes", values(2, 4, 4, 2), outlines)
    yield refused("boxes", "DrawBoundingBoxes", IMAGES[:1], outlines)
    op, scores = "CombinedNonMaxSuppression", values(2, 30, 3, low=0, high=1)
    for kinds, (each, total), flag in itertools.product((1, 3), ((2, 10), (40, 7), (40, 100)), (False, True)):
        corners = values(2, 30, kinds, 4, low=-0.2, high=1.2)
        yield call(op, corners, scores, each, total, F(0.3), F(0.4), pad_per_class=flag, clip_boxes=flag)
    yield call(op, corners[:, :0], scores[:, :0], 2, 3, F(0.3), F(0.4))
    yield refused("do not fit", op, corners[:, :, :2], scores, 2, 3, F(0.3), F(0.4))
    yield refused("positive", op, corners, scores, 0, 3, F(0.3), F(0.4))
    yield refused("iou_threshold", op, corners, scores, 2, 3, F(-1), F(0.4))


def random_crops():
    objects, size = F([[[0.1, 0.2, 0.5, 0.9], [0.6, 0.6, 0.7, 0.7]]]), [375, 500, 3]
    narrow = {"aspect_ratio_range": [2.0, 3.0], "area_range": [0.3, 0.5], "max_attempts": 3}
    for seed, attrs in enumerate([{}, {}, narrow, narrow, {"area_range": [0.99, 1.0]}], 1):
        yield call("SampleDistortedBoundingBox", size, objects, seed=seed, min_object_covered=0.7, **attrs)
        yield call("SampleDistortedBoundingBoxV2", np.int64(size), objects, F(0.9), seed2=seed, **attrs)
        yield call("StatelessSampleDistortedBoundingBox", size, objects, F(0.9), [seed, 3], **attrs)
    op, nothing = "StatelessSampleDistortedBoundingBox", objects[:, :0]
    yield call(op, size, nothing, F(0.1), [1, 2], use_image_if_no_bounding_boxes=True)
    yield refused("no boxes", op, size, nothing, F(0.1), [1, 2])
    yield refused("[0, 1]", op, size, 2 * objects, F(0.1), [1, 2])
    yield refused("area_range", op, size, objects, F(0.1), [1, 2], area_range=[0.5, 2.0])


def cases():
    return [*colours(), *warps(), *patches(), *boxes(), *random_crops()]
