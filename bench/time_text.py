"""Times string, table and parsing ops in TensorFlow and in ringstep: python -m bench.time_text RINGSTEP

Both run each function on the same batches. ringstep's times are read from its profile, so they leave files out too.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

ROWS, BATCHES, WORDS_IN_A_LINE, VOCABULARY = 10_000, 6, 12, 20_000
FEATURES = {
    "point": tf.io.FixedLenFeature([8], tf.float32),
    "ids": tf.io.VarLenFeature(tf.int64),
    "word": tf.io.FixedLenFeature([], tf.string),
}


def example(word: bytes, numbers: Any) -> bytes:
    record = tf.train.Example()
    record.features.feature["point"].float_list.value.extend(numbers[:8])
    record.features.feature["ids"].int64_list.value.extend(numbers[8:] + 1)
    record.features.feature["word"].bytes_list.value.append(word)
    # NumPy would drop a zero byte at the end.
    return bytes(record.SerializeToString()) + b"\x78\x01"


def tasks(module: tf.Module) -> dict[str, tuple[Callable[[Any], Any], Any]]:
    """Each function, and one batch of its input."""
    random = np.random.default_rng(0)
    words = np.unique([bytes(random.integers(97, 123, random.integers(2, 11), np.uint8)) for _ in range(VOCABULARY)])
    numbers = np.minimum(
        random.zipf(1.1, (ROWS, WORDS_IN_A_LINE)), random.integers(0, len(words), (ROWS, WORDS_IN_A_LINE))
    )
    tokens = words[numbers]
    lines = np.array([b" ".join(row[:6]).title() + b", " + b" ".join(row[6:]) + b"." for row in tokens])
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, np.arange(len(words))), 0)
    module.vectors = tf.Variable(random.normal(size=(len(words), 32)).astype("f"))

    def cleaned(text: Any) -> Any:
        return tf.strings.regex_replace(text, "[[:punct:]]", "")

    def ids(text: Any) -> Any:
        return module.table.lookup(tf.strings.split(cleaned(tf.strings.lower(text))))

    return {
        "lower": (tf.strings.lower, lines),
        "regex_replace": (cleaned, lines),
        "split": (lambda x: tf.strings.split(x).values, lines),
        "bigrams": (lambda x: tf.strings.ngrams(x, 2), tokens),
        "reduce_join": (lambda x: tf.strings.reduce_join(x, 1, separator=" "), tokens),
        "hash_bucket": (lambda x: tf.strings.to_hash_bucket_fast(x, 1000), tokens),
        "lookup": (lambda x: module.table.lookup(x), tokens),
        "as_string": (tf.as_string, numbers),
        "to_number": (tf.strings.to_number, (numbers / 7).astype("S9")),
        "decode_csv": (
            lambda x: tf.io.decode_csv(x, [0] * WORDS_IN_A_LINE)[0],
            np.array([b",".join(row) for row in numbers.astype("S")]),
        ),
        "parse_example": (
            lambda x: tf.io.parse_example(x, FEATURES)["point"],
            np.array([*map(example, tokens[:, 0], numbers)]),
        ),
        "padded_ids": (lambda x: ids(x).to_tensor(shape=[None, 16]), lines),
        "embedding_bags": (lambda x: tf.nn.embedding_lookup_sparse(module.vectors, ids(x).to_sparse(), None), lines),
    }


def in_tensorflow(function: Callable[[Any], Any], batch: Any) -> float:
    compiled, tensor, seconds = tf.function(function, autograph=False), tf.constant(batch), []
    for _ in range(BATCHES):
        start = time.perf_counter()
        compiled(tensor)
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:])


def in_ringstep(program: str, folder: Path, name: str, batch: Any) -> float:
    np.savez(folder / "in.npz", x=np.concatenate([batch] * BATCHES))
    options = [
        f"--signature={name}",
        "--input=in.npz",
        "--output=out.npz",
        f"--batch-size={ROWS}",
        "--profile=trace.json",
    ]
    subprocess.run([program, "run", "model", *options], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    events = [
        event for event in json.loads((folder / "trace.json").read_text())["traceEvents"] if event["cat"] == "host"
    ]
    last = max(events, key=lambda event: event["ts"])["args"]
    # One batch passes between two runs of the same node.
    return float(np.diff([event["ts"] for event in events if event["args"] == last]).min()) / 1e6


def signature(function: Callable[[Any], Any], batch: Any) -> Any:
    def for_each_row(x: Any) -> Any:
        result = function(x)
        return tf.fill(tf.shape(x)[:1], tf.size(result)) if result.dtype == tf.string else result

    spec = tf.TensorSpec([None, *batch.shape[1:]], tf.as_dtype(batch.dtype), "x")
    return tf.function(for_each_row, autograph=False).get_concrete_function(spec)


if __name__ == "__main__":
    root = tf.Module()
    all_tasks = tasks(root)
    with tempfile.TemporaryDirectory() as scratch:
        tf.saved_model.save(root, f"{scratch}/model", {name: signature(*task) for name, task in all_tasks.items()})
        for title, (work, rows) in all_tasks.items():
            theirs, ours = (
                in_tensorflow(work, rows),
                in_ringstep(str(Path(sys.argv[1]).resolve()), Path(scratch), title, rows),
            )
            print(f"{title:24} TensorFlow {theirs * 1e3:6.2f} ms  ringstep {ours * 1e3:6.2f} ms  {theirs / ours:4.1f}x")
