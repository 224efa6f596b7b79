"""Makes arrays with a tensor's layout from everything that does not have it yet."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringstep.errors import InvalidArgumentError, UnimplementedError

# By `dtype.kind`, the kinds that a value may become unasked. `V` is bfloat16's.
_WIDER_KINDS = {"b": "b", "i": "iufVc", "u": "iufVc", "f": "fVc", "c": "c"}
# NumPy's limit, which also ends the descent into a list that holds itself.
_MOST_AXES = 64


def numpy_dtype(name: str) -> np.dtype[Any]:
    """NumPy's dtype for one of TensorFlow's names."""
    if name in ("string", "resource", "variant"):
        return np.dtype(object)
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise UnimplementedError("NumPy has no bfloat16: install ml_dtypes, or cast to float32") from None
    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


def dtype_name(dtype: Any) -> str:
    """TensorFlow's name for one of its dtypes, or for anything that NumPy takes as one."""
    if hasattr(dtype, "as_numpy_dtype"):
        return str(dtype.name)
    found = np.dtype(dtype)
    return "string" if found.kind in "OSUT" else str(found.name)


def as_dense(value: Any, preferred: str | None, narrow: bool = True) -> NDArray[Any]:
    """An array of strings as objects, or of numbers in row-major order, of the dtype `preferred` if they fit that.

    Otherwise arrays keep their dtype, and with `narrow` Python's numbers become float32 or int32, as in TensorFlow.
    """
    array = _as_array(value)
    if array.size == 0 and preferred is not None:
        return np.empty(array.shape, numpy_dtype(preferred))
    if array.dtype.kind in "OSUT":
        # NumPy has turned the numbers of a mixed list into text.
        return np.asarray(value if isinstance(value, list | tuple) else array, object)
    wishes = [preferred] if preferred is not None else []
    if narrow and _is_untyped(_first(value)):
        wishes += {"f": ["float32"], "i": ["int32"]}.get(array.dtype.kind, [])
    fitting = (dtype for dtype in map(numpy_dtype, wishes) if _fits(array, dtype))
    return np.asarray(array, next(fitting, array.dtype.newbyteorder("=")), order="C")


def as_input(value: Any, dtype: str) -> NDArray[Any]:
    """An array for a model's input. Its numbers keep all their digits, so that what does not fit is refused."""
    array = as_dense(value, None, narrow=False)
    return array if array.size else as_dense(array, dtype)


def _as_array(value: Any) -> NDArray[Any]:
    try:
        # NumPy's own strings would each take the room of the longest, and lose their trailing zero bytes.
        if type(_first(value)) in (bytes, str):
            return np.asarray(value, object)
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (BufferError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"cannot make a tensor of this {type(value).__name__}: {error}") from error


def _first(value: object) -> object:
    for _ in range(_MOST_AXES):
        if not (isinstance(value, list | tuple) and value):
            break
        value = value[0]
    return value


def _is_untyped(value: object) -> bool:
    return not hasattr(value, "dtype") and isinstance(value, int | float | list | tuple | range)


def _fits(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    if dtype.kind not in _WIDER_KINDS.get(array.dtype.kind, ""):
        return False
    if dtype.kind not in "iu" or array.size == 0 or np.can_cast(array.dtype, dtype):
        return True
    return np.iinfo(dtype).min <= int(array.min()) and int(array.max()) <= np.iinfo(dtype).max
