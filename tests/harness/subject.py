"""A Keras model and its data, trained in the same way by Keras and by ringstep."""

from collections.abc import Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlencode

import keras
import tensorflow as tf

from bench.export import forward_signatures, save, step_signatures
from harness.agreement import Training
from harness.program import CROSS_ENTROPY

MODES = ["label", "step"]


@dataclass(frozen=True)
class Recipe:
    """How to train. `None` leaves a setting at its default, or takes all the rows, or all in one batch."""

    optimizer: str
    learning_rate: float | None = None
    epochs: int = 1
    rows: Sequence[int] | None = None
    batch_size: int | None = None
    momentum: float | None = None
    weight_decay: float | None = None

    def settings(self):
        settings = {name: getattr(self, name) for name in ("learning_rate", "momentum", "weight_decay")}
        return {name: value for name, value in settings.items() if value is not None}

    def keras_optimizer(self):
        return keras.optimizers.get({"class_name": self.optimizer, "config": self.settings()})


# At a smaller rate, small updates would be lost in the rounding of the weights that they are added to.
ONE_STEP = Recipe("sgd", 1.0)
# With one batch an epoch, an epoch's loss is a step's.
TWENTY_STEPS = {optimizer: Recipe(optimizer, epochs=20) for optimizer in ("sgd", "adam")}


def take(array, rows):
    return array if rows is None else array[list(rows)]


@contextmanager
def freezing(layers):
    for layer in layers:
        layer.trainable = False
    yield
    for layer in layers:
        layer.trainable = True


class Subject:
    """Exports and Keras's results are made once. Between calls, `model` has its first weights and seeds."""

    def __init__(self, folder, model, inputs, labels, loss=CROSS_ENTROPY, keras_loss=None):
        self.folder, self.model, self.inputs, self.labels, self.loss = folder, model, inputs, labels, loss
        self.keras_loss = keras_loss or keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        self.names = [variable.path for variable in model.variables]
        self.initial = self.values()
        self.keras_results = {}

    def values(self):
        return [variable.numpy() for variable in self.model.variables]

    def reset(self):
        for variable, value in zip(self.model.variables, self.initial, strict=True):
            variable.assign(value)

    def keras_inputs(self, rows=None):
        return keras.tree.map_structure(lambda x: take(self.inputs[x.name], rows), self.model.input)

    def keras_outputs(self, training=False):
        outputs = self.model(self.keras_inputs(), training=training).numpy()
        self.reset()
        return outputs

    @cached_property
    def exported(self):
        """A SavedModel with the signatures `serving_default` and `training`."""
        # Freezing a layer does not reach TensorFlow's variables, whose flag is the one that is saved.
        for variable in self.model.non_trainable_variables:
            variable.value._trainable = False
        save(self.folder / "forward", self.model.variables, forward_signatures(self.model))
        return self.folder / "forward"

    def exported_step(self, recipe):
        """A SavedModel with the signature `train_step`."""
        folder = self.folder / f"step-{recipe.optimizer}-{urlencode(recipe.settings())}"
        if not folder.exists():
            optimizer = recipe.keras_optimizer()
            signatures = step_signatures(self.model, optimizer)
            save(folder, self.model.variables + optimizer.variables, signatures)
        return folder

    def saved_values(self, folder):
        checkpoint = tf.train.load_checkpoint(str(folder / "variables/variables"))
        return [checkpoint.get_tensor(f"state/{index}/.ATTRIBUTES/VARIABLE_VALUE") for index in range(len(self.names))]

    def batch_size(self, recipe):
        return recipe.batch_size or len(recipe.rows or self.labels)

    def by_keras(self, recipe):
        if recipe not in self.keras_results:
            self.keras_results[recipe] = self.fit(recipe, recipe.keras_optimizer())
        return self.keras_results[recipe]

    def fit(self, recipe, optimizer, frozen=(), **arguments):
        """Keras's training with this optimizer, these layers frozen, and more arguments for `model.fit`."""
        x, y, size = self.keras_inputs(recipe.rows), take(self.labels, recipe.rows), self.batch_size(recipe)
        with freezing(frozen):
            self.model.compile(optimizer, self.keras_loss, metrics=arguments.pop("metrics", None), jit_compile=False)
            history = self.model.fit(x, y, size, recipe.epochs, verbose=0, shuffle=False, **arguments).history
        training = Training(history["loss"], self.names, self.initial, self.values())
        self.reset()
        return training

    def train_call(self, program, recipe, mode, **overrides):
        """The model and the options for `ringstep train`."""
        arrays = {name: take(array, recipe.rows) for name, array in (self.inputs | {"y": self.labels}).items()}
        options = {
            "data": program.npz("data.npz", **arrays),
            "batch_size": self.batch_size(recipe),
            "epochs": recipe.epochs,
            "no_shuffle": True,
            "output": program.folder / "trained",
            "overwrite": True,
        }
        if mode == "step":
            return self.exported_step(recipe), options | {"step": "train_step"} | overrides
        options.update(label="y", loss=self.loss, optimizer=recipe.optimizer, **recipe.settings())
        return self.exported, options | overrides

    def by_ringstep(self, program, recipe, mode="label", **overrides):
        model, options = self.train_call(program, recipe, mode, **overrides)
        losses = [epoch["loss"] for epoch in program.json_lines("train", model, **options)]
        return Training(losses, self.names, self.initial, self.saved_values(options["output"]))


class PlainExport(Subject):
    """A subject saved by Keras's own `model.export()`."""

    @cached_property
    def exported(self):
        self.model.export(self.folder / "plain", verbose=False)
        return self.folder / "plain"

    def saved_values(self, folder):
        return [variable.numpy() for variable in tf.saved_model.load(str(folder)).variables]
