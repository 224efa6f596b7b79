"""Ops that pass handles or variants between nodes give what a TensorFlow session gives, or fail where it does."""

import re
from contextlib import contextmanager

import numpy as np
import pytest
import tensorflow as tf
from op_cases.language import values
from op_cases.records import sequence
from test_ops import DECLARATIONS, assert_same

raw = tf.raw_ops
L = np.int64
SCENARIOS = {}
WORDS = "cat\t4\t0.5\r\ndog\t-2\t1e3\nné e\t7\t2"


def scenario(*variations, error=None, producer=None):
    """Registers a function that builds a graph, once for each tuple of arguments."""

    def register(build):
        for number, arguments in enumerate(variations or [()]):
            SCENARIOS[f"{build.__name__}-{error or ''}{number}"] = (build, arguments, error, producer)
        return build

    return register


@contextmanager
def after(*nodes):
    with tf.control_dependencies(tf.nest.flatten(nodes)):
        yield


def versioned(name, version):
    return getattr(raw, name + ("V2" if version else ""))


def make_table(kind, version, **attrs):
    """Version 0 has a reference for a handle, 1 a named resource, and 2 an anonymous one."""
    return getattr(raw, "Anonymous" + kind)(**attrs) if version == 2 else versioned(kind, version)(**attrs)


def distinct(dtype, *shape):
    return (np.arange(np.prod(shape, dtype=int)).reshape(shape) * 3 - 5).astype(dtype)


def contents(table, version, keys, default):
    """The size, some lookups, and the lookups of all the keys that an export gives."""
    find = versioned("LookupTableFind", version)
    stored, stored_values = versioned("LookupTableExport", version)(
        table_handle=table, Tkeys=keys.dtype, Tvalues=default.dtype
    )
    found = find(table_handle=table, keys=stored, default_value=default)
    size = versioned("LookupTableSize", version)(table_handle=table)
    return [size, find(table_handle=table, keys=keys, default_value=default), tf.equal(found, stored_values)]


STATIC = [("S", L), (L, "S"), (np.int32, np.float32), (L, np.float64), ("S", "S"), ("S", bool), (np.int32, np.int32)]


@scenario(*[(1, *dtypes) for dtypes in STATIC], (0, "S", L), (2, L, L))
def static(version, key_dtype, value_dtype):
    keys, mapped = tf.constant(distinct(key_dtype, 6)), tf.constant(distinct(value_dtype, 7))
    table = make_table("HashTable", version, key_dtype=keys.dtype, value_dtype=mapped.dtype)
    with after(versioned("InitializeTable", version)(table_handle=table, keys=keys[:4], values=mapped[:4])):
        scalar = versioned("LookupTableFind", version)(table_handle=table, keys=keys[1], default_value=mapped[6])
        empty = versioned("LookupTableFind", version)(table_handle=table, keys=keys[:0], default_value=mapped[6])
        return [scalar, empty, *contents(table, version, tf.reshape(keys, [2, 3]), mapped[6])]


@scenario((["a", "a"], [1, 2]), error="two different values")
@scenario((["a", "b", "a"], [1, 2, 1]))
def imported(keys, mapped):
    table = raw.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64)
    with after(raw.LookupTableImportV2(table_handle=table, keys=tf.constant(keys, tf.string), values=L(mapped))):
        return contents(table, 1, tf.constant(["b", "c"]), tf.constant(L(-1)))


@scenario(error="not initialized")
def uninitialized():
    table = raw.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64)
    return raw.LookupTableFindV2(table_handle=table, keys=["a"], default_value=L(0))


@scenario((1, -2, -1, L(0), {"vocab_size": 4}), error="vocab_size")
@scenario((1, 0, 3, L(0), {}), error="fields")
@scenario((1, 0, 2, L(0), {}), error="valid int64")
@scenario((1, 0, -1, np.float32(0), {}), error="int64")
@scenario(
    (1, -2, -1, L(-1), {}),
    (0, 0, -1, L(-1), {"offset": 5, "vocab_size": 2}),
    (1, 0, 1, np.int32(0), {"offset": 2}),
    (1, 0, 1, L(0), {"offset": 2}),
    (1, 0, 2, np.float32(0), {}),
    (1, 0, -2, "?", {"delimiter": " "}),
)
def from_file(version, key_index, value_index, default, attrs):
    default = tf.constant(default)
    table = make_table("HashTable", version, key_dtype=tf.string, value_dtype=default.dtype)
    fields = {"key_index": key_index, "value_index": value_index}
    with after(
        versioned("InitializeTableFromTextFile", version)(table_handle=table, filename="words.txt", **fields, **attrs)
    ):
        return contents(table, version, tf.constant(["cat", "né e", "né", "cat\t4\t0.5", "dog", "bird"]), default)


@scenario(
    *[(version, "S", L, row) for version in range(3) for row in ([], [2])],
    (1, L, np.float32, [3]),
    (1, L, "S", []),
    (1, L, "S", [2]),
)
def mutable(version, key_dtype, value_dtype, row):
    keys, mapped = tf.constant(distinct(key_dtype, 6)), tf.constant(distinct(value_dtype, 6, *row))
    shape = {"value_shape": row} if row else {}
    table = make_table(
        "MutableHashTable" + "OfTensors" * len(row), version, key_dtype=keys.dtype, value_dtype=mapped.dtype, **shape
    )
    insert = versioned("LookupTableInsert", version)
    with after(insert(table_handle=table, keys=keys[5:], values=mapped[5:])):
        replaced = versioned("LookupTableImport", version)(table_handle=table, keys=keys[:3], values=mapped[:3])
    with after(replaced):
        changed = insert(table_handle=table, keys=keys[2:5], values=mapped[:3])
    with after(changed):
        removed = raw.LookupTableRemoveV2(table_handle=table, keys=keys[::5]) if version else changed
    with after(removed):
        defaults = mapped[::-1] if version else mapped[0]
        each = versioned("LookupTableFind", version)(table_handle=table, keys=keys, default_value=defaults)
        return [each, *contents(table, version, keys, mapped[4])]


@scenario((1, L, [], 0), error="used as a key")
@scenario((1, L, [], 2), (1, "S", [], 2), (2, L, [2], 2), (1, "S", [2], 2), (1, np.int32, [], 2))
def dense(version, key_dtype, key_shape, first):
    keys, mapped = tf.constant(distinct(key_dtype, 12, *key_shape)), tf.constant(values(12, 2))
    attrs = {"empty_key": keys[0], "deleted_key": keys[1], "value_dtype": tf.float32, "value_shape": [2]}
    table, copy = (make_table("MutableDenseHashTable", version, initial_num_buckets=4, **attrs) for _ in range(2))
    with after(raw.LookupTableInsertV2(table_handle=table, keys=keys[first:11], values=mapped[first:11])):
        removed = raw.LookupTableRemoveV2(table_handle=table, keys=keys[3:5])
    with after(removed):
        buckets, stored = raw.LookupTableExportV2(table_handle=table, Tkeys=keys.dtype, Tvalues=tf.float32)
    with after(raw.LookupTableImportV2(table_handle=copy, keys=buckets, values=stored)):
        found = raw.LookupTableFindV2(table_handle=copy, keys=keys[2:], default_value=mapped[0])
        return [found, raw.LookupTableSizeV2(table_handle=copy), tf.shape(buckets), tf.shape(stored)]


@scenario(("a", "c"), ("c", "b"), error="no key")
@scenario(("a", "b"))
def tensor_map(erased, wanted):
    first = raw.TensorMapInsert(input_handle=raw.EmptyTensorMap(), key="a", value=[1.0, 2.0])
    both = raw.TensorMapInsert(input_handle=first, key="b", value=3.0)
    rest = raw.TensorMapErase(input_handle=both, key=erased, value_dtype=tf.float32)
    return [
        *(raw.TensorMapSize(input_handle=held) for held in (first, both, rest)),
        *(raw.TensorMapHasKey(input_handle=held, key="a") for held in (both, rest)),
        raw.TensorMapLookup(input_handle=rest, key=wanted, value_dtype=tf.float32),
        raw.TensorMapStackKeys(input_handle=rest, key_dtype=tf.string),
    ]


def parts(composite):
    return tf.nest.flatten(composite, expand_composites=True)


def nested():
    return tf.ragged.constant([[[1.0, 2], []], [], [[3.0], [4.0, 5, 6], [7.0]]])


@scenario((True, 1), (False, 2))
def ragged_variants(batched, rank):
    return parts(tf.RaggedTensor._from_variant(nested()._to_variant(batched), tf.float32, 2, rank))


@scenario(error="ragged rank")
def ragged_variant_of_another_rank():
    return parts(tf.RaggedTensor._from_variant(nested()._to_variant(), tf.float32, 1, 1))


@scenario()
def ragged_map():
    rows = tf.strings.split(tf.compat.v1.placeholder_with_default(["a bb", "", "ccc d ee"], [None]))
    letters = tf.map_fn(
        lambda row: tf.strings.bytes_split(row[::-1]),
        rows,
        fn_output_signature=tf.RaggedTensorSpec([None, None], tf.string),
    )
    return [*parts(letters), tf.map_fn(tf.size, nested(), fn_output_signature=tf.int32)]


@scenario()
def ragged_variant_gradient():
    encoded = nested()._to_variant(batched_input=True)
    return raw.RaggedTensorToVariantGradient(
        encoded_ragged_grad=encoded, row_splits=L([0, 2, 2, 7]), dense_values_shape=[7], Tvalues=tf.float32
    )


@scenario()
def composite_variants():
    from tensorflow.python.ops import composite_tensor_ops as composites

    return parts(
        composites.composite_tensor_from_variant(
            composites.composite_tensor_to_variants(nested()), tf.type_spec_from_value(nested())
        )
    )


@scenario((tf.string, np.float32, tf.int32), error="not int32")
@scenario((tf.string, np.float32, tf.float32), (tf.string, "S", tf.string), (tf.variant, L, tf.int64))
def sparse_round_trips(form, dtype, wanted):
    matrix = tf.SparseTensor([[0, 1], [2, 0], [2, 3]], distinct(dtype, 3), [4, 5])
    wider = tf.SparseTensor([[0, 6]], distinct(dtype, 1), [2, 7])
    rows, one = tf.io.serialize_many_sparse(matrix, form), tf.io.serialize_sparse(matrix, form)
    stacked = tf.stack([one, tf.io.serialize_sparse(wider, form)])
    results = [raw.DeserializeSparse(serialized_sparse=encoded, dtype=wanted) for encoded in (rows, one, stacked)]
    return results + [raw.DeserializeManySparse(serialized_sparse=rows, dtype=wanted) for _ in range(form == tf.string)]


@scenario()
def json_examples():
    numbers = (
        '"f": {"floatList": {"value": [1.5, "-Infinity", 2]}}, "i": {"int64_list": {"value": ["-9007199254740993", 4]}}'
    )
    example = raw.DecodeJSONExample(json_examples='{"features": {"feature": {' + numbers + ', "none": {}}}}')
    wanted = {"f": tf.io.FixedLenFeature([3], tf.float32), "i": tf.io.FixedLenFeature([2], tf.int64)}
    return tf.io.parse_single_example(example, wanted)


@scenario()
def one_ragged_sequence():
    wanted = [{name: tf.io.RaggedFeature(dtype)} for name, dtype in (("tags", tf.string), ("notes", tf.int64))]
    return parts(tf.io.parse_single_sequence_example(sequence({"tags": ["a", "b"]}, notes=[[1], [2, 3]]), *wanted))


@scenario()
def batches_that_threads_share():
    """Records and keys are taken in stretches, whose results are joined."""
    records = [
        sequence({"tags": ["t" * (at % 30)] * (1 + at % 3)}, notes=[[at] * (step + 1) for step in range(at % 4)])
        for at in range(1300)
    ]
    wanted = [{name: tf.io.RaggedFeature(dtype)} for name, dtype in (("tags", tf.string), ("notes", tf.int64))]
    found = parts(tf.io.parse_sequence_example(records, *wanted))
    for keys in (np.arange(9001), np.arange(9001).astype("S")):
        table = make_table("MutableHashTable", 2, key_dtype=tf.as_dtype(keys.dtype), value_dtype=tf.int64)
        with after(raw.LookupTableInsertV2(table_handle=table, keys=keys[::3], values=distinct(L, len(keys[::3])))):
            found.append(raw.LookupTableFindV2(table_handle=table, keys=keys, default_value=distinct(L, len(keys))))
    return found


def empty_list(limit=-1, dtype=tf.float32):
    return raw.EmptyTensorList(element_shape=-1, max_num_elements=limit, element_dtype=dtype)


@scenario((1, 1.5), (1, "text"), error="full")
@scenario((2, 1.5), (2, "text"))
def bounded_list(limit, item):
    held = empty_list(limit, tf.constant(item).dtype)
    for _ in range(2):
        held = raw.TensorListPushBack(input_handle=held, tensor=item)
    return raw.TensorListStack(input_handle=held, element_shape=-1, element_dtype=tf.constant(item).dtype)


@scenario()
def arrays_of_lists():
    lists = raw.TensorListPushBackBatch(input_handles=tf.stack([empty_list(), empty_list()]), tensor=values(2, 3))
    doubled = raw.TensorListConcatLists(input_a=lists, input_b=lists, element_dtype=tf.float32)
    return [
        raw.TensorListStack(input_handle=held, element_shape=-1, element_dtype=tf.float32)
        for held in tf.unstack(doubled, 2)
    ]


@scenario()
def unset_elements():
    held = raw.TensorListReserve(element_shape=-1, num_elements=3000, element_dtype=tf.string)
    held = raw.TensorListSetItem(input_handle=held, index=2999, item=["last", "one"])
    return raw.TensorListStack(input_handle=held, element_shape=-1, element_dtype=tf.string)


@scenario((True,), error="clear_after_read")
@scenario((False,))
def read_twice(clears):
    handle, flow = raw.TensorArrayV3(size=1, dtype=tf.float32, clear_after_read=clears)
    flow = raw.TensorArrayWriteV3(handle=handle, index=0, value=[1.0, 2.0], flow_in=flow)
    with after(raw.TensorArrayReadV3(handle=handle, index=0, flow_in=flow, dtype=tf.float32)):
        return raw.TensorArrayGatherV3(handle=handle, indices=[0], flow_in=flow, dtype=tf.float32)


@scenario()
def wider_gradients():
    handle, flow = raw.TensorArrayV3(size=2, dtype=tf.float32, element_shape=[2])
    flow = raw.TensorArrayScatterV3(handle=handle, indices=[0, 1], value=values(2, 2), flow_in=flow)
    handle, flow = raw.TensorArrayGradWithShape(handle=handle, flow_in=flow, shape_to_prepend=[3], source="g")
    flow = raw.TensorArrayWriteV3(handle=handle, index=1, value=values(3, 2), flow_in=flow)
    return raw.TensorArrayGatherV3(handle=handle, indices=[0, 1], flow_in=flow, dtype=tf.float32)


@scenario((1,), error="full")
@scenario((2,), (None,))
def stack(limit):
    version = limit is not None
    handle = raw.StackV2(max_size=limit, elem_type=tf.int32) if version else raw.Stack(elem_type=tf.int32)
    with after(versioned("StackPush", version)(handle=handle, elem=[1, 2])):
        pushed = versioned("StackPush", version)(handle=handle, elem=3)
    with after(pushed):
        top = versioned("StackPop", version)(handle=handle, elem_type=tf.int32)
    with after(top):
        closed = versioned("StackClose", version)(handle=handle)
    with after(closed):
        return tf.identity(top)


@scenario((0,), (1,), producer=15)
def old_arrays(version):
    def op(name, **arguments):
        return versioned("TensorArray" + name, version)(**arguments)

    rows, pieces = (op("", size=3, dtype=tf.float32, clear_after_read=False) for _ in range(2))
    flow = op("Write", handle=rows, index=1, value=values(2), flow_in=0.0)
    flow = op("Scatter", handle=rows, indices=[2, 0], value=values(2, 2), flow_in=flow)
    flow = op("Split", handle=pieces, value=values(4, 2), lengths=[1, 0, 3], flow_in=flow)
    gradients = op("Grad", handle=rows, flow_in=flow, source="g")
    flow = op("Write", handle=gradients, index=0, value=values(2, seed=1), flow_in=flow)
    given = {"flow_in": flow, "dtype": tf.float32}
    results = [op("Read", handle=rows, index=2, **given), op("Gather", handle=gradients, indices=[1, 0], **given)]
    results += [*op("Concat", handle=pieces, **given), op("Size", handle=rows, flow_in=flow)]
    if not version:
        flow = op("Unpack", handle=(third := op("", size=2, dtype=tf.float32)), value=values(2, 3), flow_in=flow)
        results.append(op("Pack", handle=third, flow_in=flow, dtype=tf.float32))
    with after(results):
        closed = op("Close", handle=rows)
    with after(closed):
        return [tf.identity(result) for result in results]


def graph_of(name):
    build, arguments, _, producer = SCENARIOS[name]
    with tf.Graph().as_default() as graph:
        # TensorFlow allows the ops that it has retired only in a graph of their time.
        if producer:
            tf.import_graph_def(tf.compat.v1.GraphDef(versions={"producer": producer}))
        fetches = [tf.identity(fetch).name for fetch in tf.nest.flatten(build(*arguments))]
    return graph.as_graph_def(), fetches


def test_every_op_has_a_scenario():
    used = {node.op for name in SCENARIOS for node in graph_of(name)[0].node}
    family = r"Table|TensorMap|Variant|Deserialize|^Stack|^TensorArray(?!.*V3)"
    # TensorFlow has no kernel for this one any more.
    assert {name for name in DECLARATIONS if re.search(family, name)} - used == {"MutableDenseHashTable"}


@pytest.mark.parametrize("name", SCENARIOS)
def test_results_are_a_sessions(name, program, monkeypatch):
    (graph, fetches), error = graph_of(name), SCENARIOS[name][2]
    monkeypatch.chdir(program.folder)
    (program.folder / "words.txt").write_bytes(WORDS.encode())
    (program.folder / "graph.pb").write_bytes(graph.SerializeToString())
    arguments = ["run", "graph.pb", *(f"--fetch={fetch}" for fetch in fetches)]
    options = {"input": program.npz("in.npz"), "output": "out.npz", "allow_path": "words.txt"}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph, name="")
        if error:
            with pytest.raises(tf.errors.OpError):
                session.run(fetches)
            program.refuses(*arguments, naming=[error], **options)
            return
        expected = session.run(fetches)
    program.succeeds(*arguments, **options)
    with np.load(program.folder / "out.npz") as outputs:
        for fetch, value in zip(fetches, expected, strict=True):
            assert_same(outputs[fetch], np.asarray(value), exact=True)
