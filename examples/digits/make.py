"""Writes the untrained model and the two CSV files in this folder. Needs Keras, TensorFlow and scikit-learn."""

import shutil
from pathlib import Path

import keras
import numpy as np
from sklearn.datasets import load_digits

HERE = Path(__file__).parent
PIXELS = 64
BRIGHTEST = 16
TEST_ROWS = 360


def write_model() -> None:
    keras.utils.set_random_seed(0)
    pixels = keras.Input((PIXELS,), name="pixels")
    scaled = keras.layers.Rescaling(1 / BRIGHTEST)(pixels)
    hidden = keras.layers.Dense(64, activation="relu", name="hidden")(scaled)
    digit = keras.layers.Dense(10, activation="softmax", name="digit")(hidden)
    shutil.rmtree(HERE / "model", ignore_errors=True)
    keras.Model(pixels, digit).export(HERE / "model", verbose=False)


def write_tables() -> None:
    pixels, digits = load_digits(return_X_y=True)
    rows = np.random.default_rng(0).permutation(np.column_stack([pixels, digits]))
    header = ",".join([*(f"pixel_{index}" for index in range(PIXELS)), "digit"])
    for name, part in (("test.csv", rows[:TEST_ROWS]), ("train.csv", rows[TEST_ROWS:])):
        np.savetxt(HERE / name, part, fmt="%d", delimiter=",", header=header, comments="")


if __name__ == "__main__":
    write_model()
    write_tables()
