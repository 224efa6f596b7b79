"""Inputs so large that threads share them, and that an op on the host computes with compiled kernels."""

import numpy as np

from op_cases.language import call, refused, values

COUNT = 40_000
ROWS = values(COUNT, 3)
IDS = np.sort(values(COUNT, dtype=np.int32, low=0, high=999))
MASK = values(70, 3, 190, dtype=np.bool_)
PLACES = np.argwhere(MASK)
ENTRIES = values(len(PLACES))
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
