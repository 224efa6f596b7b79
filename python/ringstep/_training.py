"""Training a loaded model."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypedDict

from ringstep import _native
from ringstep._data import Data, Path, as_list, examples
from ringstep.errors import InvalidArgumentError

Report: TypeAlias = dict[str, float]
Callback: TypeAlias = Callable[[Report], object]

LABEL = "label"


class TrainOptions(TypedDict, total=False):
    """The keywords of `Model.fit`, which mean what the options of `ringstep train` do. Give `loss` or `step`."""

    loss: str
    label: str
    prediction: str
    from_logits: bool
    signature: str
    step: str
    validation_signature: str
    batch_size: int
    epochs: int
    shuffle: bool
    seed: int

    optimizer: str
    learning_rate: float
    momentum: float
    weight_decay: float
    global_clipnorm: float
    clipnorm: float
    clipvalue: float
    warmup_steps: int
    schedule: str
    schedule_arguments: Mapping[str, Any]
    freeze: str | Iterable[str]
    unfreeze: str | Iterable[str]
    class_weight: Mapping[Any, float]

    patience: int
    monitor: str
    min_delta: float
    start_from_epoch: int
    restore_best_weights: bool

    output: Path
    overwrite: bool
    checkpoints: Path
    checkpoint_seconds: float
    logdir: Path


# Options that would be ignored without another.
_NEEDS = {
    "loss": "prediction from_logits signature optimizer learning_rate momentum weight_decay global_clipnorm clipnorm "
    "clipvalue",
    "schedule": "schedule_arguments",
    "freeze": "unfreeze",
    "patience": "monitor min_delta start_from_epoch restore_best_weights",
}


class Trainer:
    """Prepared training, whose optimizer's state and compiled plans last from one `fit` to the next."""

    def __init__(self, model: _native.Model, options: TrainOptions) -> None:
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        _check(given)
        self._label: str | None = given.get("label", LABEL if "loss" in given else None)
        settings = dict.fromkeys(TrainOptions.__annotations__) | given
        settings.update(
            label=self._label,
            schedule_arguments=json.dumps(dict(given.get("schedule_arguments", {}))),
            freeze=as_list(given.get("freeze", ())),
            unfreeze=as_list(given.get("unfreeze", ())),
            class_weight=[(str(name), weight) for name, weight in given.get("class_weight", {}).items()],
        )
        self._native = model.trainer(settings if "loss" in given else None, settings)
        self._speaks = model.rank() == 0

    def fit(
        self,
        x: Data,
        y: Any = None,
        *,
        validation: Data = None,
        on_step: Callback | None = None,
        on_epoch: Callback | None = None,
        verbose: bool = False,
    ) -> list[Report]:
        """Trains on `x` with the labels `y`, and returns each epoch's report, as `ringstep train --json` prints it.

        `validation` is a pair `(x, y)`, or data that holds its labels. The callbacks are given a report, and end
        training by returning `True`. With `verbose`, each epoch's report goes to standard error.
        """
        history: list[Report] = []

        def after_epoch(text: str) -> bool:
            history.append(report := json.loads(text))
            if verbose:
                note("  ".join(f"{name} {value:.6g}" for name, value in report.items()))
            return on_epoch is not None and _is_true(on_epoch(report))

        def note(message: str) -> None:
            if self._speaks:
                print(message, file=sys.stderr)

        if validation is not None:
            validation = self._examples(*validation) if isinstance(validation, tuple) else self._examples(validation)
        after_step = on_step and (lambda report: _is_true(on_step(report)))
        self._native.fit(self._examples(x, y), validation, after_step, after_epoch, note)
        return history

    def _examples(self, x: Data, y: Any = None) -> _native.Dataset | dict[str, Any]:
        if y is not None and self._label is None:
            raise TypeError("a whole step takes its labels as one of the named arrays, or as `y` with `label=`")
        return examples(x, y, self._label or LABEL)


def _check(given: Mapping[str, Any]) -> None:
    if unknown := given.keys() - TrainOptions.__annotations__.keys():
        raise TypeError(f"training has no option {min(unknown)!r}; it has {', '.join(TrainOptions.__annotations__)}")
    for name, value in given.items():
        if TrainOptions.__annotations__[name] is int and isinstance(value, int) and value < 0:
            raise InvalidArgumentError(f"`{name}` cannot be negative")
    if ("loss" in given) == ("step" in given):
        raise TypeError("give either a `loss`, or as `step` the signature of a whole training step")
    for needed, names in _NEEDS.items():
        if needed not in given and (idle := given.keys() & names.split()):
            raise TypeError(f"`{min(idle)}` needs `{needed}`")


def _is_true(result: object) -> bool:
    """Only a bool counts, NumPy's too: a callback such as `log.write` returns a number without meaning to stop."""
    return (isinstance(result, bool) or getattr(result, "dtype", None) == "bool") and bool(result)
