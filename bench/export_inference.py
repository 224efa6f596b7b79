"""Writes a model for the inference benchmark: `python -m bench.export_inference FOLDER NAME...`.

FOLDER/NAME gets the SavedModel `model`, its conversion `model.onnx`, and `input-BATCH.npz` for each batch size.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bench.workloads import WORKLOADS

MODELS: dict[str, tuple[Callable[[], Any], int]] = {
    "mobilenet": (partial(keras.applications.MobileNetV2, weights=None), 8),
    "resnet50": (partial(keras.applications.ResNet50, weights=None), 8),
    "efficientnet": (partial(keras.applications.EfficientNetB0, weights=None), 8),
    "transformer": (WORKLOADS["transformer"].model, 32),
    "lstm": (WORKLOADS["lstm"].model, 128),
    "mlp": (WORKLOADS["mlp"].model, 128),
}
"""How each is made, and its larger batch."""


def examples(model: Any, count: int) -> Any:
    return (np.random.default_rng(0).random((count, *model.input.shape[1:])) * 255).astype(model.input.dtype)


def prepare(model: Any) -> None:
    for layer in model.layers:
        # tf2onnx cannot convert the exact GELU, so every runtime gets the one with tanh.
        if hasattr(layer, "activation") and layer.activation is keras.activations.gelu:
            layer.activation = partial(keras.activations.gelu, approximate=True)
        # Without real statistics, the activations would sink into subnormal numbers.
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(examples(model, 4), training=True)


def export(folder: Path, name: str) -> None:
    make, larger = MODELS[name]
    model, module = make(), tf.Module()
    prepare(model)
    module.state = [variable.value for variable in model.variables]
    serve = tf.function(lambda x: {"y": model(x, training=False)})
    signature = serve.get_concrete_function(tf.TensorSpec(model.input.shape, model.input.dtype, "x"))
    tf.saved_model.save(module, str(folder / "model"), signature)
    paths = ["--saved-model", str(folder / "model"), "--output", str(folder / "model.onnx")]
    subprocess.run([sys.executable, "-m", "tf2onnx.convert", "--opset", "18", *paths], check=True, capture_output=True)
    for batch in (1, larger):
        np.savez(folder / f"input-{batch}.npz", x=examples(model, batch))


if __name__ == "__main__":
    for each in sys.argv[2:]:
        export(Path(sys.argv[1], each), each)
