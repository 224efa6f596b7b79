"""Parquet, TFRecord, JSON Lines, CSV and NumPy files from their real producers give the results of plain arrays."""

import datetime
import decimal
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from harness.digits import MODEL, TASK, TRAIN, read_table

ROWS = 100
NAMES = np.array(["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay"])


def feature(value):
    values = np.ravel(value)
    if values.dtype.kind == "f":
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    if values.dtype.kind in "iu":
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=[str(text).encode() for text in values]))


def example(row):
    features = tf.train.Features(feature={name: feature(value) for name, value in row.items()})
    return tf.train.Example(features=features).SerializeToString()


def write_records(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)


def wide(x, y):
    return pd.DataFrame(x).add_prefix("p").assign(digit=y)


def listed(x, y):
    return pd.DataFrame({"digit": y, "pixels": list(x)})


def parquet(frame, **options):
    return lambda path, x, y: frame(x, y).to_parquet(path, **options)


def tfrecord(frame, compression=""):
    return lambda path, x, y: write_records(path, map(example, frame(x, y).to_dict("records")), compression)


def shards(write, suffix):
    def write_all(path, x, y):
        path.mkdir()
        (path / "_SUCCESS").touch()
        for number, rows in enumerate(np.split(np.arange(ROWS), [7, 60])):
            write(path / f"part-{number:05}{suffix}", x[rows], y[rows])

    return write_all


def fixed_lists(path, x, y):
    pixels = pa.FixedSizeListArray.from_arrays(x.ravel().astype(np.float16), 64)
    table = pa.table({"pixels": pixels, "digit": pa.array(NAMES[y]).dictionary_encode()})
    pq.write_table(table, path, data_page_version="2.0", data_page_size=100)


WRITERS = {
    **{f"{codec}.parquet": parquet(wide, compression=codec) for codec in ("snappy", "gzip", "zstd", "lz4", "brotli")},
    "groups.parquet": parquet(listed, compression=None, row_group_size=33, use_dictionary=False),
    "indexed.parquet": parquet(lambda x, y: wide(x.astype(np.uint8), NAMES[y]).set_axis(np.arange(ROWS) ** 2)),
    "split.parquet": parquet(lambda x, y: wide(x.astype(float), y), use_dictionary=False, use_byte_stream_split=True),
    "fixed.parquet": fixed_lists,
    "lists.tfrecord": tfrecord(listed),
    "numbered.tfrecord.gz": tfrecord(wide, "GZIP"),
    "train-00000-of-00001": tfrecord(lambda x, y: listed(x.astype(int), NAMES[y]), "ZLIB"),
    "wide.jsonl": lambda path, x, y: wide(x, NAMES[y]).to_json(path, orient="records", lines=True),
    "lists.jsonl.gz": lambda path, x, y: listed(x, y).to_json(path, orient="records", lines=True),
    "indexed.csv.gz": lambda path, x, y: wide(x, y).to_csv(path),
    "german.csv": lambda path, x, y: wide(x, y).to_csv(path, sep=";", decimal=",", index=False, encoding="utf-16"),
    "fortran.npz": lambda path, x, y: np.savez_compressed(path, pixels=np.asfortranarray(x), digit=NAMES[y]),
    "parquet_shards": shards(parquet(listed), ".snappy.parquet"),
    "record_shards": shards(tfrecord(listed), "-of-00003"),
    "npz_shards": shards(lambda path, x, y: np.savez(path, pixels=x, digit=y), ".npz"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_trains_and_runs_as_arrays_do(program, digits, name):
    x, y = (array[:ROWS] for array in read_table(digits / "test.csv"))
    WRITERS[name](program.folder / name, x, y)

    def results(data):
        (epoch,) = program.json_lines("train", MODEL, **TRAIN | {"data": data}, validation=data, overwrite=True)
        program.succeeds("run", "trained", input=data, output="out.npz", batch_size=32)
        with np.load(program.folder / "out.npz") as outputs:
            return epoch["loss"], epoch["validation_loss"], [array.tolist() for array in outputs.values()]

    assert results(name) == results(program.npz("clean.npz", pixels=x, digit=y))


def save(path, function, **specs):
    specs = {name: tf.TensorSpec(shape, dtype, name=name) for name, (shape, dtype) in specs.items()}
    tf.saved_model.save(tf.Module(), str(path), tf.function(function).get_concrete_function(**specs))
    return path


def test_parquet_types_keep_their_values(program):
    cents = [decimal.Decimal("-1.25"), decimal.Decimal("12345678.50")]
    columns = {
        "nested": (pa.array([[[1, 2, 3], [4, 5, 6]], [[7, 8, 9], [0, 1, 2]]]), tf.int32),
        "unsigned": (pa.array([2**64 - 1, 3], pa.uint64()), tf.uint64),
        "word": (pa.array([2**32 - 1, 3], pa.uint32()), tf.int64),
        "money": (pa.array(cents, pa.decimal128(20, 2)), tf.float64),
        "flag": (pa.array([True, False]), tf.bool),
        "tags": (pa.array([["a", "é"], ["", "b"]], pa.large_list(pa.string())), tf.string),
    }
    specs = {name: ([None, *np.shape(array.to_pylist())[1:]], dtype) for name, (array, dtype) in columns.items()}
    model = save(program.folder / "model", lambda **inputs: inputs, **specs)
    unused = {
        "day": [datetime.date(2024, 1, 2)] * 2,
        "ragged": [[1], [1, 2]],
        "gaps": [None, 1.0],
        "pair": [{"a": 1}] * 2,
    }
    pq.write_table(
        pa.table({name: array for name, (array, _) in columns.items()} | unused), program.folder / "t.parquet"
    )
    outputs = json.loads(program.succeeds("run", model, input="t.parquet", format="json").stdout)
    assert outputs == {name: array.to_pylist() for name, (array, _) in columns.items()}


ONES = [1.0] * 64


@pytest.mark.parametrize(
    ("pixels", "digit", "naming"),
    [
        ([ONES, ONES, ONES], [1, None, 2], ["row 1, column `digit`", "missing"]),
        ([ONES, ONES, None], [1, 1, 2], ["row 2, column `pixels`", "missing"]),
        ([ONES, [*ONES[1:], None], ONES], [1, 1, 2], ["row 1, column `pixels`", "missing"]),
        ([ONES, ONES[1:], [*ONES, 1.0]], [1, 1, 2], ["row 1, column `pixels`", "pad"]),
        ([ONES, [*ONES, 1.0], ONES[1:]], [1, 1, 2], ["row 1, column `pixels`", "pad"]),
        ([ONES], [datetime.datetime(2024, 1, 2)], ["column `digit`", "dates"]),
    ],
)
def test_a_parquet_value_that_is_no_number_is_located(program, digits, pixels, digit, naming):
    pq.write_table(pa.table({"pixels": pixels, "digit": digit}), program.folder / "t.parquet")
    program.refuses("evaluate", MODEL, **TASK | {"data": "t.parquet"}, naming=["t.parquet", *naming])


@pytest.mark.parametrize(
    ("second", "naming"),
    [
        ({"pixels": ONES}, ["record 2, feature `digit`", "missing"]),
        ({"pixels": ONES[1:], "digit": 1}, ["record 2, feature `pixels`", "63 values"]),
        ({"pixels": ONES, "digit": 11}, ["record 2", "is 11"]),
    ],
)
def test_a_bad_feature_is_located(program, digits, second, naming):
    write_records(program.folder / "t.tfrecord", map(example, [{"pixels": ONES, "digit": 1}, second]))
    program.refuses("evaluate", MODEL, **TASK | {"data": "t.tfrecord"}, naming=["t.tfrecord", *naming])


@pytest.mark.parametrize("name", ["lists.tfrecord", "numbered.tfrecord.gz", "zstd.parquet", "lists.jsonl.gz"])
def test_a_truncated_file_is_refused(program, digits, name):
    path = program.folder / name
    WRITERS[name](path, *read_table(digits / "test.csv"))
    path.write_bytes(path.read_bytes()[:-9])
    program.refuses("evaluate", MODEL, **TASK | {"data": name}, naming=[name])


def test_a_changed_record_fails_its_checksum(program, digits):
    path = program.folder / "t.tfrecord"
    write_records(path, [example({"pixels": ONES, "digit": 1})] * 3)
    path.write_bytes(path.read_bytes()[:-50] + b"\x01" + path.read_bytes()[-49:])
    program.refuses("evaluate", MODEL, **TASK | {"data": path}, naming=["record 3", "checksum"])


def test_a_model_that_parses_examples_gets_the_records(program):
    def parse(examples):
        return tf.io.parse_example(examples, {"examples": tf.io.FixedLenFeature([], tf.float32, -1.0)})

    records = [example({"examples": 1.5}), example({"other": "a"}), example({"examples": 3.0})]
    write_records(program.folder / "t.tfrecord", records)
    model = save(program.folder / "model", parse, examples=([None], tf.string))
    outputs = json.loads(program.succeeds("run", model, input="t.tfrecord", format="json", batch_size=2).stdout)
    assert outputs == {"examples": parse(records)["examples"].numpy().tolist()}


def test_features_without_an_order_do_not_fill_an_input_by_chance(program):
    write_records(program.folder / "t.tfrecord", [example({"width": 1.0, "height": 2.0})])
    model = save(program.folder / "model", lambda x: x, x=([None, 2], tf.float32))
    program.refuses("run", model, input="t.tfrecord", naming=["no order", "height"])


def test_an_output_does_not_replace_a_shard(program, digits):
    program.refuses("run", MODEL, input="digits/*.csv", ignore="digit", output="digits/test.csv", naming=["replace"])
