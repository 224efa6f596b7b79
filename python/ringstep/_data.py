"""The forms that examples may take."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from ringstep._native import Dataset

Path: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = Any
"""Arrays by name, the one array of a model with one input, a path as for `read`, or a `Dataset`."""


def read(
    *paths: Path,
    ignore: str | Iterable[str] = (),
    image_size: tuple[int, int] | None = None,
    pixel_range: tuple[float, float] | None = None,
) -> Dataset:
    """Opens data files of one format, a folder of shards or images, or a pattern. They may be larger than memory.

    `ignore` leaves out columns. Images are brought to `image_size`, and to `pixel_range` from black to white.
    """
    return Dataset._read(paths, as_list(ignore), image_size, pixel_range)


def batches(start: Callable[[], Iterable[Mapping[str, Any]]]) -> Dataset:
    """The rows of some batches of named arrays, which together may be larger than memory.

    `start` is called now and for each pass, perhaps on another thread, and must give the same batches each time.
    """
    return Dataset._of_batches(lambda: map(_arrays, start()))


def as_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def examples(data: Data, labels: Any = None, label: str = "") -> Dataset | dict[str, Any]:
    """What the native calls take, with the array `labels`, if there is one, under the name `label`."""
    if isinstance(data, str | os.PathLike | Dataset):
        if labels is not None:
            raise TypeError("files and datasets hold their own labels: name those with `label=`")
        return data if isinstance(data, Dataset) else read(data)
    arrays = data if isinstance(data, Mapping) else {"x": data}
    if labels is not None and label in arrays:
        raise TypeError(f"the labels are given twice: as `y`, and as the array {label!r}")
    return _arrays(arrays if labels is None else {**arrays, label: labels})


def _arrays(arrays: Mapping[str, Any]) -> dict[str, Any]:
    from ringstep._arrays import as_dense

    # The model decides their dtypes, so Python's numbers keep all their digits until then.
    return {name: as_dense(array, None, narrow=False) for name, array in arrays.items()}
