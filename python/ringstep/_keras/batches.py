"""The batches of `fit`. Keras decides what they hold and where an epoch ends; arrays then go to us directly."""

import zlib
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.trainers.data_adapters import array_slicing
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter
from keras.src.trainers.epoch_iterator import EpochIterator

from ringstep._arrays import as_dense
from ringstep._keras.tracing import Trace
from ringstep._native import Held, Replicas
from ringstep.errors import FailedPreconditionError, InvalidArgumentError

Find = Callable[[Any], tuple[Trace, list[Any]]]
"""Gives the trace of a step for a batch, and the flat arrays of that batch."""
Outcome = tuple[Trace, list[Any]]
"""The trace of the last step that ran, and its flat results."""


class Arrays:
    """Dense arrays in memory, whose rows are cut into batches without a return to Python."""

    def __init__(self, adapter: Any, arrays: Any, replicas: Replicas) -> None:
        self.rows, self.batch_size = adapter._num_samples, adapter._batch_size
        if self.rows == 0 or self.batch_size < 1:
            raise InvalidArgumentError(f"cannot make batches of {self.batch_size} from {self.rows} rows")
        arrays = tf.nest.map_structure(lambda array: None if array is None else as_dense(array, None), arrays)
        columns = [array for array in tf.nest.flatten(arrays) if array is not None]
        self.columns = list(map(Held, columns))
        # As in Keras, a short last batch has a trace of its own: what a step reports can depend on a static size.
        self.whole_rows = self.rows - self.rows % self.batch_size
        self.whole_batch, self.short_batch = (
            tf.nest.map_structure(lambda array, rows=rows: None if array is None else array[rows], arrays)
            for rows in (slice(self.batch_size), slice(self.whole_rows, None))
        )
        self._replicas, self._orders = replicas, None
        if adapter._shuffle:
            # Keras's own order, as one batch of row numbers for each epoch.
            numbers = ArrayDataAdapter(np.arange(self.rows), batch_size=self.rows, shuffle=True)
            self._orders = iter(numbers.get_tf_dataset().repeat())
        if replicas.processes > 1:
            _check_same(columns, self.batch_size, replicas)

    def next_order(self) -> Any:
        if self._orders is None:
            return None
        return self._replicas.broadcast(tf.nest.flatten(next(self._orders))[0].numpy().astype(np.uintp))


class _ArrayPass(Iterator[int]):
    """One pass over arrays. It yields the place at which each batch starts."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays, self._order = arrays, None
        self._starts = iter(range(0, arrays.rows, arrays.batch_size))

    def __next__(self) -> int:
        return next(self._starts)

    def run(self, find: Find, steps: int) -> Outcome:
        arrays, starts = self._arrays, [next(self), *islice(self._starts, steps - 1)]
        if starts[0] == 0:
            self._order = arrays.next_order()
        first, stop = starts[0], min(arrays.rows, starts[-1] + arrays.batch_size)
        middle = min(stop, arrays.whole_rows)
        for batch, start, end in ((arrays.whole_batch, first, middle), (arrays.short_batch, middle, stop)):
            if start < end:
                trace, _ = find(batch)
                results = trace.steps(arrays.columns, self._order, start, end, arrays.batch_size)
        return trace, results


class _DatasetPass(Iterator[Any]):
    """One pass over a `tf.data.Dataset`."""

    def __init__(self, dataset: Any, replicas: Replicas) -> None:
        self._batches, self._replicas = iter(dataset), replicas

    def __next__(self) -> Any:
        # This is how Keras passes `None` through `tf.data`.
        return tf.nest.map_structure(
            lambda part: None if isinstance(part, tf.experimental.Optional) else part, next(self._batches)
        )

    def run(self, find: Find, steps: int) -> Outcome:
        outcome = None
        for batch in islice(self, steps):
            trace, arrays = find(batch)
            if self._replicas.processes > 1:
                # Each process may shuffle or augment in its own way, and all must step on the same batch.
                arrays = [_of_rank_0(array, self._replicas) for array in arrays]
            outcome = trace, trace.call(arrays)
        if outcome is None:
            raise StopIteration
        return outcome


class Batches(EpochIterator):  # type: ignore[misc]
    """The epochs of one set of data."""

    def __init__(self, replicas: Replicas, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._replicas = replicas
        dense = _dense_arrays(self.data_adapter)
        self.arrays = None if dense is None else Arrays(self.data_adapter, dense, replicas)
        self._dataset = self.data_adapter.get_tf_dataset() if dense is None else None
        self.reset()

    def _get_iterator(self) -> _ArrayPass | _DatasetPass:
        return _ArrayPass(self.arrays) if self.arrays else _DatasetPass(self._dataset, self._replicas)

    def executions(self) -> Any:
        """Yields for each execution of an epoch the numbers of its first and last step, and their pass."""
        return self._enumerate_iterator()


def _dense_arrays(adapter: Any) -> Any:
    """The data as Keras would give it to `tf.data`, if all of it is dense arrays."""
    if not isinstance(adapter, ArrayDataAdapter) or adapter._shuffle == "batch":
        return None
    arrays = keras.tree.lists_to_tuples(array_slicing.convert_to_sliceable(adapter._inputs, "tensorflow"))
    sparse = array_slicing.TensorflowSparseWrapper
    parts = tf.__internal__.nest.flatten_up_to(
        tf.__internal__.nest.get_traverse_shallow_structure(lambda part: not isinstance(part, sparse), arrays), arrays
    )
    return arrays if all(part is None or isinstance(part, np.ndarray | tf.Tensor) for part in parts) else None


def _of_rank_0(array: Any, replicas: Replicas) -> Any:
    array = as_dense(array, None)
    if array.dtype != object:
        return replicas.broadcast(array)
    ends = replicas.broadcast(np.cumsum([0, *map(len, array.flat)]))
    text = replicas.broadcast(np.resize(np.frombuffer(b"".join(array.flat), np.uint8), ends[-1])).tobytes()
    return np.array([text[start:end] for start, end in pairwise(ends)], object).reshape(array.shape)


def _check_same(columns: list[Any], batch_size: int, replicas: Replicas) -> None:
    checksum = zlib.crc32(repr((batch_size, [column.shape for column in columns])).encode())
    for column in columns:
        checksum = zlib.crc32(b"\0".join(column.flat) if column.dtype == object else column.view(np.uint8), checksum)
    if replicas.broadcast(np.array([checksum]))[0] != checksum:
        raise FailedPreconditionError(
            f"rank {replicas.rank} has other data or another batch size than rank 0; give every process all the data"
        )
