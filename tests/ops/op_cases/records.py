"""Parsing `tf.train.Example` and `tf.train.SequenceExample` records, which are written out here byte by byte."""

import numpy as np

from .language import call, refused
from .strings import NONE, S

L, F, B = np.int64, np.float32, np.bytes_


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def feature(items):
    """`None` has no list at all, and `bytes` are a feature as they are."""
    if items is None or isinstance(items, bytes):
        return items or b""
    items = np.asarray(items)
    if items.dtype.kind == "f":
        return field(2, field(1, F(items).tobytes()))
    if items.dtype.kind == "i":
        return field(3, field(1, b"".join(varint(int(item)) for item in items)))
    return field(1, b"".join(field(1, item.encode()) for item in items))


def entries(named):
    return b"".join(field(1, field(1, name.encode()) + field(2, value)) for name, value in named.items())


def example(**features):
    # NumPy would drop a zero byte at the end, so a feature that nothing reads comes last.
    return field(1, entries({name: feature(items) for name, items in (features | {"end": ["."]}).items()}))


def sequence(context, **lists):
    steps = {name: b"".join(field(1, feature(step)) for step in items) for name, items in lists.items()}
    return field(2, entries(steps)) + example(**context)


UNPACKED = field(3, b"\x08\x05\x08\x06")
EXAMPLES = S(
    [
        example(point=[0.5, -1.25], ids=[1, -19, 2**40], tags=["a", "", "c"], pairs=[1.0, 2, 3, 4], count=[2]),
        example(point=[3.0, 0.1], ids=None, tags=["d"], count=None),
        example(point=[9.0, 9], ids=L([])) + example(point=[1.0, 2], pairs=[5.0, 6], ids=UNPACKED),
    ]
)
SPARSE, DENSE = ("ids", "tags", "nowhere"), ("point", "count", "pairs", "label")
DEFAULTS = (F([]), L([7]), F(-1), S("none"))
TYPES = {"sparse_types": [L, B, F], "dense_shapes": [[2], [1], [None, 2], []]}


def examples():
    def second(records, dense=DENSE, defaults=DEFAULTS, **changes):
        ragged = {"num_sparse": 3, "ragged_value_types": [], "ragged_split_types": []}
        keys = changes.pop("ragged_keys", [])
        return call(
            "ParseExampleV2", records, NONE, S(SPARSE), S(dense), S(keys), defaults, **(TYPES | ragged | changes)
        )

    for records in (EXAMPLES, EXAMPLES[:0], EXAMPLES[0], EXAMPLES[1]):
        yield second(records)
        yield second(
            records,
            ragged_keys=["pairs"],
            ragged_value_types=[F],
            ragged_split_types=[np.int32],
            dense=("point", "count", "other", "label"),
        )
    for text, records in {
        "required": [example(count=[1])],
        "3 values, not 2": [example(point=[1.0, 2, 3])],
        "0 values, not 1": [example(point=[1.0, 2], count=L([]))],
        "holds int64": [example(point=[1, 2])],
        "holds float32": [example(point=[1.0, 2], ids=[1.0])],
        "rows of 2": [example(point=[1.0, 2], pairs=[1.0])],
        "serialized example": [example(tags=["a"])[:-3]],
        "scalar or a vector": EXAMPLES[None],
    }.items():
        yield second(S(records)).but(error=text)
    yield second(EXAMPLES, defaults=(F([1]), *DEFAULTS[1:])).but(error="default")

    keys = (tuple(map(S, SPARSE)), tuple(map(S, DENSE)))
    yield from (call("ParseExample", records, NONE, *keys, DEFAULTS, **TYPES) for records in (EXAMPLES, EXAMPLES[:0]))
    yield refused("required", "ParseExample", S([""]), NONE, *keys, DEFAULTS, **TYPES)
    single = {"num_sparse": 3, "sparse_keys": SPARSE, "dense_keys": DENSE} | TYPES
    yield from (call("ParseSingleExample", record, DEFAULTS, **single) for record in EXAMPLES)
    yield refused("required", "ParseSingleExample", S(""), DEFAULTS, **single)


SEQUENCES = S(
    [
        sequence(
            {"id": [4], "tags": ["a", "b"]}, frames=[[1.0, 2], [3.0, 4]], words=[["x"], ["y", "z"]], marks=[["m"]]
        ),
        sequence({}, frames=[], words=[None, ["w"], np.array([], str)], notes=[[1], [2, 3]]),
        sequence({"id": [6]}, frames=[[5.0, 6]]),
    ]
)
PARTS = {
    "context_sparse_types": [B],
    "context_dense_shapes": [[1]],
    "feature_list_sparse_types": [B],
    "feature_list_dense_types": [F, B],
    "feature_list_dense_shapes": [[2], []],
}
COUNTS = {"Ncontext_sparse": 1, "Nfeature_list_sparse": 1, "Nfeature_list_dense": 2}


def sequences():
    def second(records, may_be_absent=(False, True)):
        # For one record, TensorFlow leaves the outer splits of a ragged feature undefined.
        batched = np.ndim(records)
        keys = map(S, (["tags"], ["id"], ["scores"] * batched, ["words"], ["frames", "marks"], ["notes"] * batched))
        ragged = {"context_ragged_value_types": [F], "context_ragged_split_types": [L]}
        ragged |= {"feature_list_ragged_value_types": [L], "feature_list_ragged_split_types": [np.int32]}
        inputs = (records, NONE if batched else S(""), *keys, np.array(may_be_absent), (L([-1]),))
        return call("ParseSequenceExampleV2", *inputs, **PARTS, **COUNTS, **(ragged if batched else {}))

    yield from (second(records) for records in (SEQUENCES, SEQUENCES[:0], SEQUENCES[0], SEQUENCES[1]))
    yield second(SEQUENCES, (False, False)).but(error="required")
    yield second(S([sequence({}, frames=[[1.0]])])).but(error="1 values, not 2")
    yield second(S([sequence({}, frames=[[1, 2]])])).but(error="holds int64")

    keys = {"context_sparse_keys": ["tags"], "context_dense_keys": ["id"], "feature_list_sparse_keys": ["words"]}
    keys |= {"feature_list_dense_keys": ["frames", "marks"], "feature_list_dense_missing_assumed_empty": ["marks"]}
    yield call("ParseSequenceExample", SEQUENCES, NONE, (L([-1]),), **keys, **PARTS, **COUNTS, Ncontext_dense=1)

    keys = ((S("tags"),), (S("id"),), (S("words"),), (S("frames"), S("marks")))
    for record in SEQUENCES[::2]:
        yield call("ParseSingleSequenceExample", record, S(["marks"]), *keys, (L([-1]),), S(""), **PARTS)
    yield refused("required", "ParseSingleSequenceExample", SEQUENCES[2], NONE, *keys, (L([-1]),), S(""), **PARTS)


def json():
    # TensorFlow writes features in any order, and numbers unpacked: test_handles.py compares what those parse to.
    yield call(
        "DecodeJSONExample", S(['{"features": {"feature": {"x": {"bytesList": {"value": ["YQ==", "+/8="]}}}}}', "{}"])
    )
    yield call("DecodeJSONExample", NONE)
    yield from (refused("JSON", "DecodeJSONExample", S(text)) for text in ("{", '{"feature": {}}', '{"features": 3}'))


def cases():
    return [*examples(), *sequences(), *json()]
