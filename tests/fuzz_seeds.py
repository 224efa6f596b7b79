"""Writes a folder for each fuzzing target: the inputs to start from in `inputs/`, and perhaps a graph to feed them to.

Usage: python tests/fuzz_seeds.py FOLDER
"""

import contextlib
import io
import struct
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent / "ops"))

import numpy as np
import op_oracle
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from google.protobuf import text_format
from op_cases import CASES
from op_cases.language import Variable

from harness.graphs import frozen

v1 = tf.compat.v1
FIXTURES = Path(__file__).parents[1] / "crates/format/tests/fixtures"
LARGEST_GRAPH = 4096
LAUNCHERS = [
    b"SLURM_STEP_NUM_TASKS=4\nSLURM_PROCID=1\nSLURM_JOB_ID=7\nSLURM_STEP_ID=0\nSLURM_STEP_NODELIST=a[01-03,7]-b[2],c",
    b"RINGSTEP_SIZE=2\nRINGSTEP_RANK=1\nRINGSTEP_ADDRESS=[::1]:7000",
    b"WORLD_SIZE=2\nRANK=0\nMASTER_ADDR=localhost\nMASTER_PORT=29500",
    b'TF_CONFIG={"cluster": {"chief": ["a:1"], "worker": ["b:2"]}, "task": {"type": "worker", "index": 0}}',
]
BMP = struct.pack("<2sI4xIIiiHH24x", b"BM", 70, 54, 40, 2, 2, 1, 24) + bytes(range(16))
GIF = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff" + b"!\xf9\4\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0" * 2 + b";"


def joined(files):
    return b"<next file>".join(path.read_bytes() for path in files)


def checkpoint_files(index):
    return [index, *sorted(index.parent.glob("*.data-*"))]


def op_graphs():
    """A few of each op's test cases."""
    for cases in CASES.values():
        plain = [case for case in cases if not any(isinstance(x, Variable) for x in case.inputs)]
        for case in plain[:: len(plain) // 3 + 1]:
            # TensorFlow refuses some cases already while it builds their graph.
            with contextlib.suppress(Exception), tf.Graph().as_default() as graph:
                tf.identity(op_oracle._apply(case, tf.constant, [])[-1])
                if graph.as_graph_def().ByteSize() <= LARGEST_GRAPH:
                    yield graph.as_graph_def()


def text():
    return v1.placeholder(tf.string, [], "bytes")


def rows():
    for dtype in (tf.float32, tf.int32, tf.string):
        tf.identity(v1.placeholder(dtype, None))


def pattern():
    source, sample = text(), "Some wörds, 12.5 and\ta_b"
    tf.raw_ops.RegexReplace(input=sample, pattern=source, rewrite=r"<\0>")
    tf.raw_ops.RegexReplace(input=sample, pattern=r"(\w)(\d)?", rewrite=source)


def example():
    record = text()
    features = {
        name: tf.io.VarLenFeature(dtype) for name, dtype in [("x", tf.float32), ("i", tf.int64), ("s", tf.string)]
    }
    tf.io.parse_single_example(record, features)
    tf.io.parse_single_sequence_example(record, None, features)


def each(make, choices):
    def build():
        source = text()
        for choice in choices:
            make(source, choice)

    return build


def record(scratch):
    example = tf.train.Example()
    example.features.feature["x"].float_list.value.extend([1.5, 2])
    with tf.io.TFRecordWriter(str(scratch)) as writer:
        writer.write(example.SerializeToString())
        writer.write(example.SerializeToString())
    example.features.feature["i"].int64_list.value.extend([-1, 300])
    example.features.feature["s"].bytes_list.value.append(b"word")
    return scratch.read_bytes(), example.SerializeToString()


def written(save, *arguments, **options):
    save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def parquet(column):
    table = pa.table({"x": column})
    return written(lambda file: pq.write_table(table, file, compression="none", store_schema=False))


def targets(scratch):
    """Each target's name, its graph, and its first inputs."""
    graphs, (records, serialized) = list(op_graphs()), record(scratch)
    image, models = np.arange(108, dtype=np.uint8).reshape(6, 6, 3), FIXTURES.rglob("saved_model.pb")
    yield "checkpoint", None, [joined(checkpoint_files(index)) for index in FIXTURES.rglob("*.index")]
    yield (
        "saved-model",
        None,
        [joined([pb, *checkpoint_files(pb.parent / "variables/variables.index")]) for pb in models],
    )
    yield "graph", None, [graph.SerializeToString() for graph in graphs]
    yield "text-graph", None, [text_format.MessageToString(graph, as_one_line=True).encode() for graph in graphs[::8]]
    yield "handshake", None, [b"ringstep trust 1" + bytes(96)]
    yield "launcher", None, LAUNCHERS
    yield "data.npy", rows, [written(np.save, x) for x in (image, image.T, np.array(["a", "bc"]), np.ones(3, ">f8"))]
    yield (
        "data.csv",
        rows,
        [b'a,b\n1,"2.5"\n-3e2,4\n', b"\xef\xbb\xbfTitle\r\n\r\na;b\r\n1,5;2\r\n", b"\xff\xfea\0\n\0001\0"],
    )
    yield (
        "data.jsonl",
        rows,
        [b'{"x": [[1, 2.5e1], [3, -4]]}\n{"x": [[0, 1], [2, 3]]}\n', b'{"a": "\\u00e9", "b": true}'],
    )
    yield "data.npz", rows, [written(save, x=image) for save in (np.savez, np.savez_compressed)]
    yield "data.parquet", rows, [parquet([[1.5, 2.0], [3.0, 4.0]]), parquet(["a", "b", "a"])]
    yield "data.tfrecord", rows, [records]
    yield "pattern", pattern, [rb"(?i)\bs(?P<a>[[:alpha:]\d_]+?)\Q.\E|\p{Greek}{2,3}\x{f6}$", rb"\1\\"]
    yield "example", example, [serialized]
    yield "vocabulary", None, [b"a\t1\r\nb\t2\n"]
    yield "csv-op", each(tf.io.decode_csv, [[[1], [1.0], [""]]]), [b'1,2.5,"a""b"']
    yield "number", each(tf.strings.to_number, [tf.float32, tf.float64, tf.int64]), [b" -0x1.8p3", b"1e5", b"inf"]
    yield (
        "unicode",
        each(tf.strings.unicode_decode, ["UTF-8", "UTF-16", "UTF-32-BE"]),
        ["é😀".encode(name) for name in ("utf8", "utf16")],
    )
    yield "wav", each(tf.audio.decode_wav, [-1]), [tf.audio.encode_wav(tf.ones([4, 2]), 8000).numpy()]
    yield (
        "image",
        each(tf.io.decode_image, [0]),
        [tf.io.encode_png(image).numpy(), tf.io.encode_jpeg(image).numpy(), BMP, GIF],
    )


if __name__ == "__main__":
    root = Path(sys.argv[1])
    root.mkdir(parents=True, exist_ok=True)
    for name, build, inputs in targets(root / "scratch"):
        (root / name / "inputs").mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(inputs):
            (root / name / f"inputs/seed-{number}").write_bytes(seed)
        if build:
            frozen(root / name / "graph.pb", lambda build=build: build() or [])
    (root / "scratch").unlink()
