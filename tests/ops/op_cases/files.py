"""The names of checkpoint shards. The ops that touch files are in test_file_ops.py."""

import numpy as np

from .language import call, refused


def cases():
    for base in (np.array(b"a/b"), np.array(b"")):
        yield call("ShardedFilespec", base, 12)
        yield from (call("ShardedFilename", base, shard, count) for shard, count in [(0, 1), (3, 123456), (-1, 0)])
    yield refused("scalar", "ShardedFilename", np.array([b"a", b"b"]), 0, 1)
