"""Keras models and files as SavedModels that can be trained."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from keras.src.export.export_utils import get_input_signature, make_tf_tensor_spec
from keras.src.saving.serialization_lib import SafeModeScope

from ringstep import errors
from ringstep._keras.captures import owners

_PENALTY = "regularization_loss"
# In earlier versions, safe mode lets some files run code or read other files.
_SAFE_KERAS = (3, 16)
# All that a folder may hold and still be overwritten, here as by `Model.save`.
_SAVED_MODEL_PARTS = {
    *("saved_model.pb", "variables", "fingerprint.pb", ".DS_Store"),
    *("assets", "assets.extra", "debug", "keras_metadata.pb", "tfhub_module.pb"),
}


def export(model: Any, path: str | os.PathLike[str], *, input_signature: Any = None, overwrite: bool = False) -> None:
    """Writes a Keras model as a SavedModel that `ringstep train` trains as `model.fit` would.

    Beside `serving_default` it has the signature `training`, with dropout, batch statistics and penalties. Only the
    weights that Keras would train are saved as trainable. The folder appears whole or not at all.

    Args:
        input_signature: A `tf.TensorSpec` for each of the model's inputs, nested as they are. By default it is read
            from the model.
        overwrite: Whether to replace a folder that holds only a SavedModel. Nothing else is ever replaced.
    """
    target = Path(path).absolute()
    _check_target(target, overwrite)
    signatures = _signatures(model, _input_specs(model) if input_signature is None else input_signature)
    module = tf.Module()
    module.state = [variable.value for variable in model.variables]
    captured = {id(owner): owner for concrete in signatures.values() for owner in owners(concrete).values()}
    known = set(map(id, module.state))
    module.captured = [owner for key, owner in captured.items() if key not in known]

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
        with _only_trainable(model, [*module.state, *module.captured]):
            tf.saved_model.save(module, f"{scratch}/new", signatures)
        # Saving took time, in which someone may have put something at the target.
        _check_target(target, overwrite)
        if os.path.lexists(target):
            target.rename(f"{scratch}/old")
        os.rename(f"{scratch}/new", target)


def convert(path: str | os.PathLike[str], folder: str | os.PathLike[str]) -> None:
    """Exports the model of a `.keras` or `.h5` file, which is read in Keras's safe mode, into a new folder."""
    if tuple(int(part) for part in keras.__version__.split(".")[:2]) < _SAFE_KERAS:
        least = ".".join(map(str, _SAFE_KERAS))
        raise errors.FailedPreconditionError(f"reading {path} safely needs Keras {least}, not {keras.__version__}")
    # Keras would take some names for addresses, and download them.
    source = Path(path).absolute()
    if not source.exists():
        raise errors.NotFoundError(f"{path} does not exist")
    try:
        # The scope holds even after `keras.config.enable_unsafe_deserialization()`.
        with SafeModeScope(True):
            model = keras.saving.load_model(str(source), compile=False, safe_mode=True)
    except Exception as error:
        # Keras wraps the cause in the whole configuration of each layer around it.
        cause: BaseException = error
        while isinstance(cause, TypeError) and cause.__context__:
            cause = cause.__context__
        raise errors.InvalidArgumentError(
            f"Keras cannot read {path} in its safe mode. If the file is whole and you trust it, load it yourself and "
            f"call `ringstep.export(model, folder)`. Keras says: {cause!s:.1000}"
        ) from error
    export(model, folder)


def _check_target(target: Path, overwrite: bool) -> None:
    if not os.path.lexists(target):
        return
    if not (target / "saved_model.pb").is_file():
        raise errors.AlreadyExistsError(f"{target} already exists and is no SavedModel folder")
    if not overwrite:
        raise errors.AlreadyExistsError(f"{target} already exists; pass overwrite=True to replace it")
    if others := set(os.listdir(target)) - _SAVED_MODEL_PARTS:
        raise errors.AlreadyExistsError(
            f"{target} holds {min(others)!r}, which is no part of a SavedModel, so it is not overwritten"
        )


def _input_specs(model: Any) -> Any:
    try:
        specs = keras.tree.map_structure(make_tf_tensor_spec, list(get_input_signature(model)))
    except ValueError as error:
        raise errors.InvalidArgumentError(f"the model's inputs are not known: {error}") from error
    if len(specs) != 1:
        raise errors.InvalidArgumentError("the model's `call` must take its inputs as one argument")
    return specs[0]


def _named(specs: Any) -> list[Any]:
    """The flat specs, each named by its key in a dictionary, or else as it is, or else by its place."""
    named = []
    for index, (place, spec) in enumerate(keras.tree.flatten_with_path(specs)):
        key = place[0] if len(place) == 1 and isinstance(place[0], str) else None
        named.append(tf.TensorSpec(spec.shape, spec.dtype, key or spec.name or (f"x_{index}" if place else "x")))
    return named


def _output_names(model: Any, outputs: Any) -> list[str]:
    places = [place for place, _ in keras.tree.flatten_with_path(outputs)]
    if isinstance(outputs, Mapping):
        return ["_".join(map(str, place)) for place in places]
    names = list(getattr(model, "output_names", None) or ())
    return names if len(set(names)) == len(places) > 1 else [f"output_{index}" for index in range(len(places))]


def _signatures(model: Any, specs: Any) -> dict[str, Any]:
    def trace(training: bool, with_penalty: bool) -> Any:
        def call(*inputs: Any) -> dict[str, Any]:
            mode = {"training": training} if model._call_has_training_arg else {}
            outputs = model(keras.tree.pack_sequence_as(specs, inputs), **mode)
            named = dict(zip(_output_names(model, outputs), keras.tree.flatten(outputs), strict=True))
            if _PENALTY in named:
                raise errors.InvalidArgumentError(f"rename the output `{_PENALTY}`, which would be added to the loss")
            if with_penalty and (penalties := model.losses):
                named[_PENALTY] = tf.add_n([tf.reduce_sum(tf.cast(each, keras.config.floatx())) for each in penalties])
            return named

        return tf.function(call, autograph=False).get_concrete_function(*_named(specs))

    signatures = {"serving_default": trace(False, False), "training": trace(True, True)}
    if _PENALTY in signatures["training"].structured_outputs:
        signatures["validation"] = trace(False, True)
    return signatures


@contextmanager
def _only_trainable(model: Any, state: list[Any]) -> Iterator[None]:
    """Freezing a layer does not reach TensorFlow's variables, whose flag is the one that is saved."""
    trainable = {id(variable.value) for variable in model.trainable_variables}
    flags = [(variable, variable.trainable) for variable in state if isinstance(variable, tf.Variable)]
    try:
        for variable, _ in flags:
            variable._trainable = id(variable) in trainable
        yield
    finally:
        for variable, flag in flags:
            variable._trainable = flag
