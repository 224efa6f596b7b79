"""Models with odd sizes, which show how far the speed of the six main workloads carries."""

from keras import KerasTensor, layers

BERT_WORDS = 30_522


def bert(x: KerasTensor) -> KerasTensor:
    """BERT-base's encoder."""
    x = layers.Dropout(0.1)(layers.LayerNormalization()(layers.Embedding(BERT_WORDS, 768)(x)))
    for _ in range(12):
        attended = layers.MultiHeadAttention(12, 64, dropout=0.1)(x, x)
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(attended))
        wide = layers.Dense(3072, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(layers.Dense(768)(wide)))
    return layers.Dense(768, activation="tanh")(x[:, 0])


def conv1d(x: KerasTensor) -> KerasTensor:
    for width, size, dilation in ((37, 7, 1), (53, 5, 2), (71, 3, 4)):
        x = layers.Conv1D(width, size, padding="causal", dilation_rate=dilation, activation="relu")(x)
        x = layers.MaxPooling1D(3)(x)
    return layers.GlobalMaxPooling1D()(x)


def separable(x: KerasTensor) -> KerasTensor:
    x = layers.Conv2D(19, 3, 2, padding="same", activation="relu")(x)
    for width, size, stride in ((27, 3, 1), (45, 5, 2), (75, 3, 1)):
        x = layers.SeparableConv2D(width, size, stride, padding="same", use_bias=False)(x)
        x = layers.Activation("swish")(layers.BatchNormalization()(x))
    return layers.GlobalAveragePooling2D()(x)


def unet(x: KerasTensor) -> KerasTensor:
    fine = layers.Conv2D(13, 3, padding="same", activation="relu")(x)
    coarse = layers.Conv2D(29, 5, padding="same", activation="relu")(layers.AveragePooling2D(2)(fine))
    back = layers.Conv2DTranspose(11, 3, 2, padding="same", activation="relu")(coarse)
    x = layers.Conv2D(7, 3, padding="same", activation="relu")(layers.Concatenate()([fine, back]))
    return layers.Flatten()(layers.MaxPooling2D(4)(x))


def gru(x: KerasTensor) -> KerasTensor:
    x = layers.Embedding(5003, 50)(x)
    return layers.GRU(61)(layers.Bidirectional(layers.GRU(75, return_sequences=True))(x))


def tabular(x: KerasTensor) -> KerasTensor:
    for width in (517, 333, 129):
        x = layers.Dropout(0.2)(layers.Activation("selu")(layers.BatchNormalization()(layers.Dense(width)(x))))
    return x
