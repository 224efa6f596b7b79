"""What needs TensorFlow: it traces, and we run."""

try:
    import keras  # noqa: F401
    import tensorflow  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Keras models and `ringstep.function` are traced by TensorFlow: pip install tensorflow", name=error.name
    ) from error

from ringstep._keras.exporting import convert, export
from ringstep._keras.fitting import fit
from ringstep._keras.functions import function

__all__ = ["convert", "export", "fit", "function"]
