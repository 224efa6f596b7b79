"""Writes workloads as SavedModels with their data: python -m bench.export FOLDER WORKLOAD...

FOLDER/WORKLOAD gets `model`, the examples to time in `data.npz`, and their description in `workload.json`.
"""

import json
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bench.data import FASHION_MNIST, fashion_mnist, synthetic_images
from bench.workloads import OTHERS, WORKLOADS

Signatures = dict[str, Any]


def forward_signatures(model: keras.Model) -> Signatures:
    """`serving_default` runs in inference mode. `training` drops out, and uses and updates batch statistics."""

    def trace(training: bool) -> Any:
        forward = tf.function(lambda inputs: {"output": model(inputs, training=training)}, autograph=False)
        return forward.get_concrete_function(input_specs(model))

    return {"serving_default": trace(False), "training": trace(True)}


def step_signatures(model: keras.Model, optimizer: keras.Optimizer) -> Signatures:
    """`train_step` is a whole step on the class numbers `y`: forward, gradients and optimizer."""
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    optimizer.build(model.trainable_variables)

    def step(inputs: Any, y: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss = cross_entropy(y, model(inputs, training=True)) + sum(model.losses)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return {"loss": loss}

    labels = tf.TensorSpec([None], "int32", "y")
    return {"train_step": tf.function(step, autograph=False).get_concrete_function(input_specs(model), labels)}


def input_specs(model: keras.Model) -> Any:
    return keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), model.input)


def save(folder: Path, variables: list[keras.Variable], signatures: Signatures) -> None:
    """Saves the signatures, with the variables in their order as the list `state`."""
    module = tf.Module()
    module.state = [variable.value for variable in variables]
    tf.saved_model.save(module, str(folder), signatures)


def export_workload(name: str, folder: Path) -> None:
    workload = (WORKLOADS | OTHERS)[name]
    model, adam = workload.model(), keras.optimizers.Adam()
    signatures = forward_signatures(model) | step_signatures(model, adam)
    save(folder / "model", model.variables + adam.variables, signatures)

    rows = workload.timed_steps * workload.batch_size
    real = workload.examples is synthetic_images and FASHION_MNIST.is_dir()
    x, y = fashion_mnist("train") if real else workload.examples(rows)
    np.savez(folder / "data.npz", x=x[:rows], y=y[:rows])
    description = {
        "batch_size": workload.batch_size,
        "steps": workload.timed_steps,
        "data": "Fashion-MNIST" if real else "synthetic",
    }
    (folder / "workload.json").write_text(json.dumps(description))


if __name__ == "__main__":
    for name in sys.argv[2:]:
        export_workload(name, Path(sys.argv[1], name))
