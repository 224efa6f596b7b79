"""Examples to train on: the real Fashion-MNIST, and seeded synthetic images and ids."""

import gzip
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Examples = tuple[NDArray[Any], NDArray[np.int32]]

CLASSES = 10
IMAGE_SHAPE = (28, 28, 1)
# The default is where Debian's dataset-fashion-mnist puts the four .gz files.
FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def fashion_mnist(split: str) -> Examples:
    """Zalando Research's Fashion-MNIST, scaled to [0, 1]. The splits are `train` and `t10k`."""

    def read(name: str, header_bytes: int) -> NDArray[np.uint8]:
        contents = gzip.decompress((FASHION_MNIST / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(contents, np.uint8, offset=header_bytes)

    images = read("images-idx3", 16).reshape(-1, *IMAGE_SHAPE)
    return images.astype(np.float32) / 255, read("labels-idx1", 8).astype(np.int32)


def synthetic_images(rows: int, shape: tuple[int, ...] = IMAGE_SHAPE) -> Examples:
    """Noisy copies of one pattern for each class."""
    random = np.random.default_rng(0)
    patterns = random.random((CLASSES, *shape), np.float32)
    labels = random.integers(CLASSES, size=rows, dtype=np.int32)
    return (patterns[labels] + random.random((rows, *shape), np.float32)) / 2, labels


def synthetic_ids(rows: int, length: int, vocabulary: int) -> Examples:
    """Ids with the long tail of words or products. The first of a row decides its class."""
    ids = (np.random.default_rng(0).zipf(1.2, (rows, length)) % vocabulary).astype(np.int32)
    return ids, ids[:, 0] % CLASSES
