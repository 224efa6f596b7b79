"""Keras's own files as SavedModels, by way of the user's TensorFlow."""

import os


def is_keras_file(path: str) -> bool:
    return path.lower().endswith((".keras", ".h5", ".hdf5")) and os.path.isfile(path)


class Converted:
    """A temporary SavedModel at `path`, which goes with this object."""

    def __init__(self, source: str) -> None:
        import tempfile
        import weakref
        from importlib.util import find_spec

        if find_spec("tensorflow") is None:
            raise ModuleNotFoundError(
                f"{source} is a Keras file, which only TensorFlow can read: `pip install tensorflow`, or convert it "
                "elsewhere with `ringstep.export`",
                name="tensorflow",
            )
        from ringstep._keras import convert

        folder = tempfile.mkdtemp(prefix="ringstep-")
        weakref.finalize(self, _remove, folder, os.getpid())
        self.path = os.path.join(folder, "model")
        convert(source, self.path)


def _remove(folder: str, owner: int) -> None:
    import shutil

    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
