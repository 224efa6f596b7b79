"""Large weights leave a SavedModel as seeds, and come back with the same bytes."""

import json
import lzma
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

DATA = "variables/variables.data-00000-of-00001"
HOLLOW = "variables/hollow.xz"
SEEDS = "variables/seeds.json"


class Seeded(NamedTuple):
    seed: int
    size: int
    limit: float

    def values(self) -> NDArray[Any]:
        # NumPy promises never to change the streams of its legacy generator.
        return np.random.RandomState(self.seed).uniform(-self.limit, self.limit, self.size).astype(np.float32)


def hollow_out(model: Path, weights: list[Seeded]) -> None:
    data = bytearray((model / DATA).read_bytes())
    places = []
    for weight in weights:
        values = weight.values().tobytes()
        start = data.index(values)
        data[start : start + len(values)] = bytes(len(values))
        places.append((start, weight))
    (model / HOLLOW).write_bytes(lzma.compress(data, preset=0))
    (model / SEEDS).write_text(json.dumps(places))
    (model / DATA).unlink()


def fill_in(model: Path) -> None:
    """The checkpoint's own checksums show whether this was right."""
    data = bytearray(lzma.decompress((model / HOLLOW).read_bytes()))
    for start, weight in json.loads((model / SEEDS).read_text()):
        values = Seeded(*weight).values().tobytes()
        data[start : start + len(values)] = values
    (model / DATA).write_bytes(data)
