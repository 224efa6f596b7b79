"""Inputs so large that threads share them, and that an op on the host computes with compiled kernels."""

import numpy as np

from op_cases.language import call, refused, values

COUNT = 40_000
ROWS = values(COUNT, 3)
IDS = np.sort(values(COUNT, dtype=np.int32, low=0, high=999))
MASK = values(70, 3, 190, dtype=np.bool_)
PLACES = np.argwhere(MASK)
ENTRIES = values(len(PLACES))
WORDS = ROWS[:9001, 0].astype("S")
SHAPE = np.int64(MASK.shape)


def cases():
    yield call("Where", MASK)
    yield from (call("UniqueWithCounts", values(COUNT, dtype=to, low=-900, high=900)) for to in (np.int64, np.bytes_))
    yield from (call("TopKV2", values(30, 2000, dtype=to), 7) for to in (np.float32, np.float64, np.float16))
    yield from (call(op, ROWS, IDS) for op in ("SegmentSum", "SegmentMax"))
    yield call("SegmentSum", values(COUNT, 3, dtype=np.int64), IDS)
    yield refused("sorted", "SegmentSum", ROWS, np.append(IDS[1:], np.int32(998)))
    yield call("GatherNd", values(*MASK.shape), PLACES)

    yield call("SparseToDense", PLACES, SHAPE, ENTRIES, np.float32(2))
    yield refused("190", "SparseToDense", np.vstack([PLACES[:-1], [69, 2, 190]]), SHAPE, ENTRIES, np.float32(2))
    yield call("SparseAdd", PLACES, ENTRIES, SHAPE, PLACES[::2], ENTRIES[::2], SHAPE, np.float32(0.5))
    yield from (call("SparseReshape", PLACES, SHAPE, shape) for shape in (SHAPE, np.int64([35, -1])))
    yield call("RaggedRange", IDS[::20], IDS[::20] + IDS[::-20] // 20, np.int32(2))
    splits = np.int64([0, *IDS[::50] * 40, COUNT])
    yield call("RaggedTensorToTensor", np.int64(-1), ROWS, ROWS[0], (splits,), row_partition_types=["ROW_SPLITS"])

    yield from (call("ResizeBicubic", values(2, 90, 70, channels), [61, 83]) for channels in (1, 3, 4, 37))

    yield from (
        call("HistogramFixedWidth", ROWS.astype(to), np.array([-2, 2.5], to), 37) for to in (np.float32, np.float64)
    )
    yield call("HistogramFixedWidth", IDS[: 1 << 15], [0, 1000], 100)
    yield refused("NaN", "HistogramFixedWidth", np.append(np.float32(np.nan), ROWS), np.float32([0, 1]), 5)
    yield from (
        call("FloorMod", IDS.astype(to) - 500, np.where(IDS % 3, 7, -9).astype(to)) for to in (np.int32, np.int64)
    )
    yield from (call("Acosh", (ROWS * 1e6).astype(to)) for to in (np.float32, np.float64))
    yield call("FloorMod", ROWS * 1000, ROWS[::-1].copy())
    yield call("CropAndResize", values(2, 40, 30, 3), values(50, 4, low=-0.1, high=1.1), IDS[::800] % 2, [31, 29])
    yield from (call("StatelessTruncatedNormal", [COUNT + 1], [3, 4], dtype=to) for to in (np.float32, np.float64))
    yield call("StatelessRandomGammaV2", [COUNT // 4, 3], [3, 4], np.float64([0.3, 1, 2.5]))
    yield from (call("Qr", values(300, *sides, dtype=np.float64)) for sides in [(8, 8), (16, 3), (5, 11), (17, 9)])
    yield from (call(op, values(2, 40, 35, 18, dtype=np.complex128)) for op in ("FFT3D", "IFFT2D"))
    yield from (
        call("RFFT2D", values(200, 300, dtype=np.float64), sides, Tcomplex=np.complex128)
        for sides in ([200, 300], [33, 2])
    )

    yield from (call(op, WORDS) for op in ("StringLength", "StringToNumber", "EncodeBase64"))
    yield from (call("Substr", WORDS, *bounds) for bounds in [(1, 3), ([[0], [-2]], [[30], [1]])])
    yield refused('"x"', "StringToNumber", np.concatenate([WORDS, [b"x"], WORDS, [b"y"]]))
    yield call("AsString", ROWS)
    yield call("StringJoin", (WORDS, WORDS[::-1].copy()), separator="-")
