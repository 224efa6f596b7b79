"""Resampling, crops and non-maximum suppression."""

import numpy as np

from .language import NUMBERS, call, each_dtype, refused, values

WINDOWS = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"]
IMAGES = values(2, 7, 5, 3)
F = np.float32


def resampling():
    for size in ([10, 8], [3, 7], [1, 4], [7, 5]):
        yield from (call("ResizeArea", IMAGES, size, align_corners=corners) for corners in (False, True))
        for attrs in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            yield call("ResizeBicubic", IMAGES, size, **attrs)
            yield call("ResizeBicubicGrad", values(2, *size, 3), IMAGES, **attrs)
    for window in WINDOWS:
        for antialias, scale, shift in ((True, F([0.4, 1.6]), F([0, 0])), (False, F([0.5, 2]), F([1.25, -2]))):
            attrs = {"kernel_type": window, "antialias": antialias}
            yield call("ScaleAndTranslate", IMAGES, [4, 8], scale, shift, **attrs)
            yield call("ScaleAndTranslateGrad", values(2, 4, 8, 3), IMAGES, scale, shift, **attrs)
    for op, *rest in (["ResizeArea"], ["ResizeBicubic"], ["ScaleAndTranslate", F([1.5, 1.5]), F([0, 0])]):
        yield from each_dtype(
            NUMBERS, lambda to, op=op, rest=rest: call(op, values(1, 2, 3, 1, dtype=to), [3, 5], *rest)
        )
        yield call(op, values(0, 2, 3, 1), [3, 5], *rest)
        yield refused("resize", op, IMAGES, [0, 2], *rest)
    yield refused("above zero", "ScaleAndTranslate", IMAGES, [2, 2], F([0, 1]), F([0, 0]))


def crops():
    boxes, owners = F([[0, 0, 1, 1], [0.1, 0.2, 0.8, 0.63], [0.9, 0.7, 0.2, 0.1], [-0.3, 0.4, 0.7, 1.4]]), [1, 0, 1, 0]
    for size in ([4, 3], [1, 6], [1, 1]):
        for method in ("bilinear", "nearest"):
            yield call("CropAndResize", IMAGES, boxes, owners, size, method=method, extrapolation_value=7.0)
            shape = list(IMAGES.shape)
            yield call("CropAndResizeGradImage", values(4, *size, 3), boxes, owners, shape, T=F, method=method)
        yield call("CropAndResizeGradBoxes", values(4, *size, 3), IMAGES, boxes, owners)
    yield from each_dtype(
        NUMBERS, lambda to: call("CropAndResize", values(2, 3, 4, 1, dtype=to), boxes, owners, [2, 3])
    )
    yield call("CropAndResize", IMAGES, boxes[:0], [], [2, 2])
    yield refused("image index 2", "CropAndResize", IMAGES, boxes, [0, 1, 2, 0], [2, 2])
    yield refused("NaN", "CropAndResize", IMAGES, F([[0, 0, 1, np.nan]]), [0], [2, 2])
    yield refused("do not fit", "CropAndResize", IMAGES, boxes, [0], [2, 2])


def suppression():
    boxes, scores = values(40, 4, low=0, high=1), values(40, low=0, high=1).round(1)
    boxes[3], scores[5] = [0.5, 0.2, 0.5, 0.9], np.nan
    for most in (0, 6, 50):
        yield call("NonMaxSuppression", boxes, scores, most, iou_threshold=0.3)
        yield call("NonMaxSuppressionV2", boxes, scores, most, F(0))
        yield call("NonMaxSuppressionV3", boxes, scores, most, F(0.2), F(0.3))
        yield call("NonMaxSuppressionWithOverlaps", values(40, 40, low=0, high=1), scores, most, F(0.9), F(0.1))
        for pad in (False, True):
            yield call("NonMaxSuppressionV4", boxes, scores, most, F(0.2), F(0.3), pad_to_max_output_size=pad)
            for sigma in F([0, 0.1]):
                yield call(
                    "NonMaxSuppressionV5", boxes, scores, most, F(0.3), F(0.2), sigma, pad_to_max_output_size=pad
                )
    yield call("NonMaxSuppressionV3", boxes[:0], scores[:0], 3, F(0.5), F(0))
    yield refused("iou_threshold", "NonMaxSuppressionV3", boxes, scores, 3, F(1.5), F(0))
    yield refused("do not fit", "NonMaxSuppressionV3", boxes, scores[1:], 3, F(0.5), F(0))


def cases():
    return [*resampling(), *crops(), *suppression()]
