"""The training workloads, as Keras 3 models for any back end. Each gives the logits of ten classes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import keras
from keras import KerasTensor, layers

from bench import other_models
from bench.data import CLASSES, Examples, synthetic_ids, synthetic_images

WORDS = 8_000
PRODUCTS = 200_000


def mlp(x: KerasTensor) -> KerasTensor:
    x = layers.Dense(256, activation="relu")(layers.Flatten()(x))
    return layers.Dense(128, activation="relu")(x)


def cnn(x: KerasTensor) -> KerasTensor:
    for width in (32, 64):
        x = layers.MaxPooling2D()(layers.Conv2D(width, 3, activation="relu")(x))
    return layers.Dropout(0.5)(layers.Flatten()(x))


def resnet(x: KerasTensor) -> KerasTensor:
    def conv(x: KerasTensor, width: int, size: int = 3, stride: int = 1) -> KerasTensor:
        x = layers.Conv2D(width, size, stride, padding="same", use_bias=False)(x)
        return layers.BatchNormalization(momentum=0.9)(x)

    x = layers.ReLU()(conv(x, 16))
    for width, stride in ((16, 1), (32, 2), (64, 2)):
        skip = x if stride == 1 else conv(x, width, 1, stride)
        x = layers.ReLU()(skip + conv(layers.ReLU()(conv(x, width, 3, stride)), width))
    return layers.GlobalAveragePooling2D()(x)


def lstm(x: KerasTensor) -> KerasTensor:
    return layers.LSTM(128)(layers.Reshape((28, 28))(x))


def transformer(x: KerasTensor) -> KerasTensor:
    x = layers.Embedding(WORDS, 128)(x)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 32, dropout=0.1)(x, x))
        wide = layers.Dense(512, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(layers.Dense(128)(wide)))
    return layers.GlobalAveragePooling1D()(x)


def recommender(x: KerasTensor) -> KerasTensor:
    x = layers.Flatten()(layers.Embedding(PRODUCTS, 32)(x))
    return layers.Dense(64, activation="relu")(layers.Dense(128, activation="relu")(x))


@dataclass(frozen=True)
class Workload:
    body: Callable[[KerasTensor], KerasTensor]
    examples: Callable[[int], Examples]
    batch_size: int
    timed_steps: int

    def model(self) -> keras.Model:
        """A new model, with the same weights and dropout seeds every time."""
        keras.utils.set_random_seed(0)
        example, _ = self.examples(1)
        x = keras.Input(example.shape[1:], dtype=example.dtype.name, name="x")
        return keras.Model(x, layers.Dense(CLASSES)(self.body(x)))


WORKLOADS = {
    "mlp": Workload(mlp, synthetic_images, 128, 400),
    "cnn": Workload(cnn, synthetic_images, 128, 40),
    "resnet": Workload(resnet, synthetic_images, 128, 10),
    "lstm": Workload(lstm, synthetic_images, 128, 40),
    "transformer": Workload(transformer, partial(synthetic_ids, length=64, vocabulary=WORDS), 32, 20),
    "recommender": Workload(recommender, partial(synthetic_ids, length=8, vocabulary=PRODUCTS), 512, 60),
}
OTHERS = {
    "bert": Workload(other_models.bert, partial(synthetic_ids, length=119, vocabulary=other_models.BERT_WORDS), 5, 2),
    "cardiogram": Workload(other_models.cardiogram, partial(synthetic_images, shape=(2_501, 3)), 19, 10),
    "unet": Workload(other_models.unet, partial(synthetic_images, shape=(68, 52, 3)), 9, 10),
    "densenet": Workload(other_models.densenet, partial(synthetic_images, shape=(57, 71, 3)), 15, 10),
    "xception": Workload(other_models.xception, partial(synthetic_images, shape=(83, 65, 3)), 11, 10),
    "tagger": Workload(
        other_models.tagger, partial(synthetic_ids, length=47, vocabulary=other_models.TAGGER_WORDS), 27, 10
    ),
}
