"""Python's operators and NumPy's protocols, for tensors and variables."""

import operator
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from ringstep._native import Op, Tensor, tensor

_op: Callable[[str], Callable[..., Any]] = cache(Op)


def _binary(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def apply(self: Any, other: Any) -> Any:
        if other is None:
            return NotImplemented
        return _op(name)(other, self) if reflected else _op(name)(self, other)

    return apply


def _divide(x: Any, y: Any) -> Any:
    """Integers become float64 first, as in NumPy."""

    def real(value: Any) -> Any:
        is_integer = getattr(getattr(value, "dtype", None), "kind", "") in ("i", "u")
        return _op("Cast")(value, DstT="float64") if is_integer and isinstance(value, _CLASSES) else value

    return _op("RealDiv")(real(x), real(y))


class Operators:
    """What `Variable` inherits, and what the native `Tensor` is given."""

    # Above NumPy's, so that `array * tensor` is our op.
    __array_priority__ = 100

    __add__, __radd__ = _binary("AddV2"), _binary("AddV2", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("FloorDiv"), _binary("FloorDiv", reflected=True)
    __mod__, __rmod__ = _binary("FloorMod"), _binary("FloorMod", reflected=True)
    __pow__, __rpow__ = _binary("Pow"), _binary("Pow", reflected=True)
    __matmul__, __rmatmul__ = _binary("BatchMatMulV2"), _binary("BatchMatMulV2", reflected=True)
    __and__, __or__ = _binary("LogicalAnd"), _binary("LogicalOr")
    __lt__, __le__ = _binary("Less"), _binary("LessEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterEqual")
    __eq__, __ne__ = _binary("Equal"), _binary("NotEqual")
    __hash__ = object.__hash__

    def __truediv__(self, other: Any) -> Any:
        return _divide(self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return _divide(other, self)

    def __neg__(self) -> Any:
        return _op("Neg")(self)

    def __abs__(self) -> Any:
        return _op("Abs")(self)

    def __invert__(self) -> Any:
        return _op("LogicalNot")(self)

    def __getitem__(self, key: Any) -> Any:
        """Indexes by integers, slices, `None` and `...`."""
        bounds: list[tuple[int, int, int]] = []
        masks = dict.fromkeys(["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"], 0)
        for axis, item in enumerate(key if isinstance(key, tuple) else (key,)):
            if isinstance(item, slice):
                start, stop = (0 if bound is None else operator.index(bound) for bound in (item.start, item.stop))
                bounds.append((start, stop, 1 if item.step is None else operator.index(item.step)))
                masks["begin_mask"] |= (item.start is None) << axis
                masks["end_mask"] |= (item.stop is None) << axis
            elif item is None or item is Ellipsis:
                bounds.append((0, 0, 1))
                masks["new_axis_mask" if item is None else "ellipsis_mask"] |= 1 << axis
            elif isinstance(item, bool):
                raise TypeError("a tensor is indexed by integers, slices, None and ...")
            else:
                bounds.append((operator.index(item), operator.index(item) + 1, 1))
                masks["shrink_axis_mask"] |= 1 << axis
        return _op("StridedSlice")(self, *zip(*bounds, strict=True), **masks, Index="int64") if bounds else tensor(self)

    def __len__(self) -> int:
        if not (shape := tensor(self).shape) or shape[0] is None:
            raise TypeError(f"a tensor of shape {shape} has no length")
        return shape[0]

    def __iter__(self) -> Iterator[Any]:
        rows: list[Tensor] = _op("Unpack")(self, num=len(self))
        return iter(rows)

    def __bool__(self) -> bool:
        return bool(tensor(self).numpy())

    def __int__(self) -> int:
        return int(tensor(self).numpy().item())

    def __index__(self) -> int:
        return operator.index(tensor(self).numpy())

    def __float__(self) -> float:
        return float(tensor(self).numpy().item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("a tensor never changes, so its array is a copy")
        array = tensor(self).numpy()
        return array if dtype is None else array.astype(dtype, copy=False)

    def __dlpack__(self, **options: Any) -> Any:
        return tensor(self).numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        cpu = 1
        return cpu, 0


_CLASSES = (Tensor, Operators)

for _name, _member in vars(Operators).items():
    if callable(_member) or _name == "__array_priority__":
        setattr(Tensor, _name, _member)
