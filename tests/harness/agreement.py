"""What it means for two results to be the same to rounding."""

from dataclasses import dataclass

import numpy as np

UPDATE_TOLERANCE = 1e-3
LOSS_TOLERANCE = 1e-4
# A gradient that is zero in theory, such as that of attention's key bias, is rounding noise in practice. An update
# below this share of the model's largest counts as such noise, and may differ by as much.
UPDATE_FLOOR = 1e-6


@dataclass
class Training:
    """The loss of each epoch, and each variable's name and value before and after."""

    losses: list
    names: list
    before: list
    after: list


def assert_same_outputs(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max(), equal_nan=False)


def assert_same_losses(actual, expected, tolerance=LOSS_TOLERANCE):
    np.testing.assert_allclose(actual.losses, expected.losses, rtol=tolerance, equal_nan=False)


def assert_same_updates(actual, expected):
    """Each float variable's update is within the tolerance of that update's norm. Seed states are equal."""
    floats = []
    for name, before, ours, theirs in zip(expected.names, expected.before, actual.after, expected.after, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        if theirs.dtype.kind == "f":
            theirs = theirs.astype(np.float64)
            floats.append((name, np.linalg.norm(ours - theirs), np.linalg.norm(theirs - before)))
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=name)

    floor = UPDATE_FLOOR * max(update for _, _, update in floats)
    assert floor > 0, "the reference did not train"
    wrong = [
        f"{name}: off by {error:.2e} in an update of {update:.2e}"
        for name, error, update in floats
        if not error <= (UPDATE_TOLERANCE * update if update > floor else floor)
    ]
    assert not wrong, "\n".join(wrong)


def assert_same_training(actual, expected):
    assert_same_losses(actual, expected)
    assert_same_updates(actual, expected)
