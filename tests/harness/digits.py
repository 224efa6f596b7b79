"""The digits example, as the `digits` fixture lays it in a test's folder."""

import numpy as np

from harness.program import CROSS_ENTROPY

MODEL = "digits/model"
TASK = {"data": "digits/train.csv", "label": "digit", "loss": CROSS_ENTROPY}
TRAIN = TASK | {"epochs": 1, "output": "trained"}


def read_table(path):
    """The pixels and the digits."""
    table = np.loadtxt(path, np.float32, delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1].astype(np.int32)
