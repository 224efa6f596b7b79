"""What a traced function captured: variables, lookup tables and constants."""

from typing import Any

import tensorflow as tf
from tensorflow.python.ops.lookup_ops import InitializableLookupTableBase, LookupInterface

from ringstep._keras.mirrors import Mirror, living, view_of
from ringstep._native import Held
from ringstep.errors import UnimplementedError


def owners(concrete: Any) -> dict[int, Any]:
    """The variable or table behind each handle that the function captured, by the identity of the handle."""
    wanted = {id(tensor) for tensor in concrete.captured_inputs if tensor.dtype == tf.resource}

    def among(candidates: Any) -> dict[int, Any]:
        # The result of an assignment borrows its variable's handle.
        candidates = (each for each in candidates if not hasattr(each, "_parent_op"))
        # Asking a variable for its handle would give it back.
        handles = ((vars(each).get("_handle", vars(each).get("_resource_handle_value")), each) for each in candidates)
        return {id(handle): each for handle, each in handles if id(handle) in wanted}

    found = among(concrete.variables)
    if len(found) < len(wanted):
        found = among(living(tf.Variable, LookupInterface)) | found
    return found


def mirror_captures(concrete: Any) -> tuple[list[Held], list[Mirror]]:
    """Our counterpart of each capture, and the mirrors of the variables among them."""
    if concrete.graph.deferred_external_captures:
        raise UnimplementedError("the function captures a value at call time, as `tf.summary` ops do; leave that out")
    owner_of, captures, mirrors = owners(concrete), [], []
    for tensor in concrete.captured_inputs:
        owner = owner_of.get(id(tensor))
        if isinstance(owner, tf.Variable):
            mirrors.append(Mirror.of(owner))
            captures.append(mirrors[-1].held)
        elif isinstance(owner, InitializableLookupTableBase):
            captures.append(Held.table(*map(view_of, _entries(owner))))
        elif isinstance(tensor, tf.Tensor) and tensor.dtype not in (tf.resource, tf.variant):
            captures.append(Held(view_of(tensor)))
        else:
            kind = f"a {type(owner).__name__}" if owner is not None else f"{tensor!s:.300}"
            raise UnimplementedError(
                f"the function captures {kind}; it can capture only variables, tensors and static lookup tables"
            )
    return captures, mirrors


def _entries(table: Any) -> Any:
    return tf.raw_ops.LookupTableExportV2(
        table_handle=table.resource_handle, Tkeys=table.key_dtype, Tvalues=table.value_dtype
    )
