"""Loaded models."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from ringstep import _native, distributed
from ringstep._conversion import Converted, is_keras_file
from ringstep._data import Data, Path, as_list, examples
from ringstep._native import Signature
from ringstep._training import LABEL, Callback, Report, Trainer, TrainOptions

if TYPE_CHECKING:
    from numpy.typing import NDArray

Array: TypeAlias = "NDArray[Any]"


def load(
    path: Path,
    *,
    replicas: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    precision: str = "float32",
    tags: str | Iterable[str] = (),
    allow_paths: Path | Iterable[Path] = (),
    join_launch: bool = False,
) -> "Model":
    """Loads a SavedModel, a frozen GraphDef or a checkpoint with a meta graph; with TensorFlow, also a Keras file.

    `replicas` share each batch, on at most `threads` threads; by default both follow from the cores. The model's ops
    can read its own folder, and read and write `allow_paths`. With `join_launch`, each batch is also shared with the
    other processes of this one's launcher, which must make the same calls on the same data.

    `device` is `"cpu"` or `"gpu"`. `precision` is that of a GPU's products: `"float32"`, `"tf32"` or `"bfloat16"`.
    """
    path = os.fspath(path)
    converted = Converted(path) if is_keras_file(path) else None
    allowed = [allow_paths] if isinstance(allow_paths, str | os.PathLike) else list(allow_paths)
    source = converted.path if converted else path
    native = _native.Model(source, replicas, threads, device, precision, as_list(tags), allowed, join_launch)
    if join_launch:
        distributed._leave_at_exit()
    return Model(native, path, converted)


class Model:
    """A model with the current values of its variables, from `load`. Any number of threads may call it at once."""

    def __init__(self, native: _native.Model, path: str, converted: Converted | None) -> None:
        self._native, self._converted = native, converted
        self.path = path
        self.signatures: Mapping[str, Signature] = _Signatures(native)

    def __repr__(self) -> str:
        return f"<ringstep.Model {self.path!r}>"

    @property
    def rank(self) -> int:
        """This process's index in the launch that the model joined, or 0. Only rank 0 should print or save."""
        return self._native.rank()

    @property
    def classes(self) -> list[str]:
        """The class names that training met as labels, in the order of the model's scores."""
        return self._native.classes()

    def variables(self) -> list[tuple[str, Array]]:
        """The name and a copy of the value of each variable. Two may have the same name."""
        return self._native.variables()

    def inspect(self) -> dict[str, Any]:
        """What `ringstep inspect --json` prints: signatures, variables, and any ops that are not supported."""
        return dict(json.loads(self._native.inspect()))

    def run(
        self,
        x: Data,
        *,
        signature: str | None = None,
        fetch: str | Iterable[str] = (),
        batch_size: int | None = None,
        class_names: bool = False,
    ) -> dict[str, Array]:
        """The outputs by name, of one call or of batches of `batch_size` rows.

        `fetch` names tensors of the graph in place of a signature, and then the arrays are named after the tensors
        that they feed. `class_names` adds each row's predicted class, if the model was trained on names.
        """
        data, fetch = examples(x), as_list(fetch)
        if signature is not None and fetch:
            raise TypeError("give a signature or tensors to fetch, not both")
        if signature is None and (fetch or not self.signatures):
            return self._native.subgraph(data, fetch)._run(data, batch_size, class_names)
        return self._native.signature(signature)._run(data, batch_size, class_names)

    def subgraph(self, feeds: Mapping[str, Any], fetch: str | Iterable[str] = ()) -> Signature:
        """A signature from the tensors that the example arrays `feeds` are named after, to those in `fetch`."""
        return self._native.subgraph(examples(feeds), as_list(fetch))

    def trainer(self, **options: Unpack[TrainOptions]) -> Trainer:
        """Prepares training, for several fits with one optimizer."""
        return Trainer(self._native, options)

    def fit(
        self,
        x: Data,
        y: Any = None,
        *,
        validation: Data = None,
        on_step: Callback | None = None,
        on_epoch: Callback | None = None,
        verbose: bool = False,
        **options: Unpack[TrainOptions],
    ) -> list[Report]:
        """Trains the model's variables with a new optimizer, and returns a report for each epoch.

        `x` is arrays by name, one array, a path or a `Dataset`. The labels are the array `y`, or the array or column
        that `label` names. `TrainOptions` lists the options, and `Trainer.fit` describes the other arguments.
        """
        trainer = self.trainer(**options)
        return trainer.fit(x, y, validation=validation, on_step=on_step, on_epoch=on_epoch, verbose=verbose)

    def evaluate(
        self,
        x: Data,
        y: Any = None,
        *,
        loss: str,
        label: str = LABEL,
        prediction: str | None = None,
        from_logits: bool | None = None,
        signature: str | None = None,
        batch_size: int | None = None,
    ) -> Report:
        """The mean `loss`, the number of `examples`, and where labels are classes the `accuracy`."""
        objective = {"label": label, "loss": loss, "prediction": prediction, "from_logits": from_logits}
        return dict(json.loads(self._native.evaluate(examples(x, y, label), objective, signature, batch_size)))

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        """Writes a SavedModel, whole or not at all. `overwrite` replaces nothing but another SavedModel."""
        self._native.save(path, overwrite)


class _Signatures(Mapping[str, Signature]):
    """Each is prepared when it is first asked for, so that one with unsupported ops does not spoil the others."""

    def __init__(self, model: _native.Model) -> None:
        self._model, self._keys = model, model.signature_keys()
        self._prepared: dict[str, Signature] = {}

    def __getitem__(self, key: str) -> Signature:
        if key not in self._prepared:
            if key not in self._keys:
                raise KeyError(f"the model has no signature {key!r}; it has {self._keys}")
            self._prepared[key] = self._model.signature(key)
        return self._prepared[key]

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"<signatures {self._keys}>"
