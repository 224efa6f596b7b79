"""`ringstep.fit`: Keras's epochs and callbacks around steps that run here."""

import time
from collections.abc import Callable, Hashable
from functools import partial
from itertools import islice
from typing import Any

import keras
from keras.src.trainers.data_adapters.array_slicing import train_validation_split
from keras.src.utils.python_utils import pythonify_logs

from ringstep._keras.batches import Batches
from ringstep._keras.tracing import Trace, Tracer
from ringstep._native import Replicas
from ringstep.errors import InvalidArgumentError

# Steps that no callback watches run for about this long before Python moves the progress bar and notices Ctrl-C.
_STRETCH_SECONDS = 0.05


def fit(
    model: Any,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    epochs: int = 1,
    verbose: int | str = "auto",
    callbacks: Any = None,
    validation_split: float = 0.0,
    validation_data: Any = None,
    shuffle: bool | str = True,
    class_weight: dict[int, float] | None = None,
    sample_weight: Any = None,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    validation_batch_size: int | None = None,
    validation_freq: int | list[int] = 1,
    *,
    replicas: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    precision: str = "float32",
    join_launch: bool = True,
) -> Any:
    """Does what `model.fit` does with the same arguments, and returns its `History`.

    TensorFlow traces the compiled model's `train_step` and `test_step`, which then run on ringstep's replicas. However
    it ends, the model and its optimizer hold the state after the last whole step.

    Args:
        replicas: How many share each batch, in each process. By default this is chosen from the cores and the batch.
        threads: The most threads that compute; by default, one per usable core.
        device: `"cpu"` or `"gpu"`.
        precision: How a GPU multiplies and convolves: `"float32"`, `"tf32"` or `"bfloat16"`.
        join_launch: Whether to share each batch with the other processes of the launch that started this one, if any.
    """
    _check(model)
    if validation_split and validation_data is None:
        (x, y, sample_weight), validation_data = train_validation_split((x, y, sample_weight), validation_split)
    session = _Session(model, (replicas, threads, device, precision, join_launch))

    def batches(data: Any, **arguments: Any) -> Batches:
        named = dict(zip(("x", "y", "sample_weight"), data, strict=True))
        return Batches(session.replicas, **named, **arguments, steps_per_execution=model.steps_per_execution)

    options = {"batch_size": batch_size, "steps_per_epoch": steps_per_epoch}
    training = batches((x, y, sample_weight), **options, shuffle=shuffle, class_weight=class_weight)
    validation = None
    if validation_data is not None:
        options = {"batch_size": validation_batch_size or batch_size, "steps_per_epoch": validation_steps}
        validation = batches(keras.utils.unpack_x_y_sample_weight(validation_data), **options)
    if not isinstance(callbacks, keras.callbacks.CallbackList):
        verbose = verbose if session.replicas.rank == 0 else 0
        parameters = {"verbose": verbose, "epochs": epochs, "steps": training.num_batches}
        callbacks = keras.callbacks.CallbackList(callbacks, True, verbose != 0, model, **parameters)

    try:
        model.stop_training = False
        callbacks.on_train_begin()
        logs = None
        for epoch in range(model._initial_epoch or initial_epoch, epochs):
            model.reset_metrics()
            callbacks.on_epoch_begin(epoch)
            logs = dict(session.run_epoch("train", training, callbacks))
            if validation is not None and model._should_eval(epoch, validation_freq):
                logs |= {f"val_{name}": value for name, value in session.validate(validation, callbacks).items()}
            callbacks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
        if isinstance(model.optimizer, keras.Optimizer) and epochs > 0:
            model.optimizer.finalize_variable_values(model.trainable_weights)
        callbacks.on_train_end(logs)
    finally:
        session.give_back()
    return model.history


def _check(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(f"expected a Keras 3 model, not a {type(model).__module__}.{type(model).__name__}")
    if keras.backend.backend() != "tensorflow":
        raise InvalidArgumentError("the model must be traced by TensorFlow: set KERAS_BACKEND=tensorflow")
    model._assert_compile_called("fit")
    if model.run_eagerly:
        raise InvalidArgumentError("the model's steps must be traced: compile it without `run_eagerly=True`")
    if model._distribute_strategy is not None:
        raise InvalidArgumentError("make the model outside any `tf.distribute` strategy, and pass `replicas=` instead")
    if type(model).make_train_function is not keras.Model.make_train_function:
        raise InvalidArgumentError("the model overrides `make_train_function`, and only its `train_step` can be traced")


class _Session:
    """One call of `fit`."""

    def __init__(self, model: Any, placement: tuple[int | None, int | None, str, str, bool]) -> None:
        self._model = model
        self.replicas: Replicas = self._kept("train", placement, lambda: Replicas(*placement))
        self._used: set[Trace] = set()
        self._stretch = {"train": 1, "test": 1}
        self._last_logs: dict[str, Any] = {"train": {}, "test": {}}

    def validate(self, batches: Batches, callbacks: Any) -> Any:
        batches.reset()
        self._model.stop_evaluating = False
        callbacks.on_test_begin()
        self._model.reset_metrics()
        logs = pythonify_logs(self.run_epoch("test", batches, callbacks))
        callbacks.on_test_end(logs)
        return logs

    def run_epoch(self, mode: str, batches: Batches, callbacks: Any) -> Any:
        """Runs an epoch in the mode `train` or `test`, and returns its logs."""
        model, flag = self._model, "stop_training" if mode == "train" else "stop_evaluating"
        begin, end = (_hooks(callbacks, mode, moment) for moment in ("begin", "end"))
        is_watched = any(type(callback) is not keras.callbacks.ProgbarLogger for callback, _ in begin + end)
        # A dataset tells its end only when it is read, and a flag that is already set allows one more step.
        in_stretches = batches.arrays is not None and not is_watched and not getattr(model, flag)
        find = partial(self._find, mode)
        executions = batches.executions()
        with batches.catch_stop_iteration():
            while stretch := list(islice(executions, self._stretch[mode] if in_stretches else 1)):
                (first, _, rows), (_, last, _) = stretch[0], stretch[-1]
                for _, hook in begin:
                    hook(first, {})
                started = time.perf_counter()
                trace, results = rows.run(find, last + 1 - first)
                fitting = int(len(stretch) * _STRETCH_SECONDS / (time.perf_counter() - started))
                self._stretch[mode] = max(1, min(fitting, 4 * self._stretch[mode], 1 << 16))
                self._last_logs[mode] = trace.nested(results)
                logs = pythonify_logs(self._last_logs[mode]) if end else None
                for _, hook in end:
                    hook(last, logs)
                if getattr(model, flag):
                    break
        return model._get_metrics_result_or_logs(self._last_logs[mode])

    def give_back(self) -> None:
        for trace in self._used:
            trace.give_back()

    def _find(self, mode: str, batch: Any) -> tuple[Trace, list[Any]]:
        step = getattr(self._model, f"{mode}_step")
        tracer: Tracer = self._kept(mode, "tracer", lambda: Tracer(step, reduce_retracing=True))
        trace, arrays = tracer.find(self.replicas, (batch,))
        if trace not in self._used:
            self._used.add(trace)
            if self.replicas.processes > 1:
                trace.adopt_values_of_rank_0(self.replicas)
        return trace, arrays

    def _kept(self, mode: str, key: Hashable, make: Callable[[], Any]) -> Any:
        """Something that lasts as long as Keras's own function for this mode, which is until the next `compile`."""
        getattr(self._model, f"make_{mode}_function")()
        kept = vars(getattr(self._model, f"{mode}_function")).setdefault("ringstep", {})
        if key not in kept:
            kept[key] = make()
        return kept[key]


def _hooks(callbacks: Any, mode: str, moment: str) -> list[tuple[Any, Any]]:
    """The callbacks that do something at the `begin` or `end` of a batch, each with its method."""
    name, kinds = f"on_{mode}_batch_{moment}", keras.callbacks
    names = [name, f"on_batch_{moment}"] if mode == "train" else [name]

    def does_something(callback: Any) -> bool:
        idle = [kinds.Callback]
        if getattr(callback, "save_freq", None) == "epoch":
            idle += [kinds.ModelCheckpoint, kinds.BackupAndRestore]
        methods = {each: getattr(getattr(callback, each), "__func__", None) for each in names}
        return any(all(method is not getattr(kind, each) for kind in idle) for each, method in methods.items())

    members = callbacks.callbacks if type(callbacks) is kinds.CallbackList else [callbacks]
    return [(callback, getattr(callback, name)) for callback in members if does_something(callback)]
