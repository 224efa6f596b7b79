"""Models with odd sizes, which show how far the speed of the six main workloads carries."""

from keras import KerasTensor, layers

BERT_WORDS = 30_522
TAGGER_WORDS = 11_003


def bert(x: KerasTensor) -> KerasTensor:
    """BERT-base's encoder."""
    x = layers.Dropout(0.1)(layers.LayerNormalization()(layers.Embedding(BERT_WORDS, 768)(x)))
    for _ in range(12):
        attended = layers.MultiHeadAttention(12, 64, dropout=0.1)(x, x)
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(attended))
        wide = layers.Dense(3072, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(layers.Dense(768)(wide)))
    return layers.Dense(768, activation="tanh")(x[:, 0])


def cardiogram(x: KerasTensor) -> KerasTensor:
    """A residual network of wide, strided 1-D convolutions, with squeeze and excitation."""

    def conv(x: KerasTensor, width: int, size: int, stride: int = 1) -> KerasTensor:
        return layers.BatchNormalization()(layers.Conv1D(width, size, stride, padding="same")(x))

    x = layers.MaxPooling1D(3, 2)(layers.ReLU()(conv(x, 29, 15, 2)))
    for width in (37, 59, 83):
        inner = conv(layers.ReLU()(conv(x, width, 9, 2)), width, 7)
        squeezed = layers.Dense(width // 4, activation="relu")(layers.GlobalAveragePooling1D(keepdims=True)(inner))
        x = layers.ReLU()(conv(x, width, 1, 2) + inner * layers.Dense(width, activation="sigmoid")(squeezed))
    return layers.GlobalMaxPooling1D()(x)


def unet(x: KerasTensor) -> KerasTensor:
    def conv(x: KerasTensor, width: int) -> KerasTensor:
        return layers.Activation("silu")(layers.GroupNormalization(3)(layers.Conv2D(width, 3, padding="same")(x)))

    fine = conv(x, 15)
    middle = conv(layers.MaxPooling2D()(fine), 27)
    x = conv(layers.MaxPooling2D()(middle), 51)
    x = conv(layers.Concatenate()([layers.Conv2DTranspose(27, 3, 2, padding="same")(x), middle]), 27)
    x = conv(layers.Concatenate()([layers.UpSampling2D(interpolation="bilinear")(x), fine]), 15)
    return layers.GlobalAveragePooling2D()(x)


def densenet(x: KerasTensor) -> KerasTensor:
    def conv(x: KerasTensor, width: int, size: int) -> KerasTensor:
        return layers.Conv2D(width, size, padding="same", use_bias=False)(layers.ReLU()(layers.BatchNormalization()(x)))

    x = layers.Conv2D(25, 7, 2, padding="same")(x)
    for _ in range(2):
        for _ in range(3):
            x = layers.Concatenate()([x, conv(conv(x, 45, 1), 13, 3)])
        x = layers.AveragePooling2D(2)(conv(x, x.shape[-1] // 2 + 1, 1))
    return layers.GlobalAveragePooling2D()(x)


def xception(x: KerasTensor) -> KerasTensor:
    x = layers.PReLU(shared_axes=(1, 2))(layers.Conv2D(19, 3, 2)(x))
    for width, size, dilation in ((41, 3, 1), (73, 5, 1), (101, 3, 2)):
        inner = layers.SeparableConv2D(width, size, padding="same", depth_multiplier=2, activation="elu")(x)
        inner = layers.SeparableConv2D(width, size, padding="same", dilation_rate=dilation)(inner)
        inner = layers.MaxPooling2D(3, 2, padding="same")(layers.BatchNormalization()(inner))
        x = inner + layers.Conv2D(width, 1, 2)(x)
    return layers.GlobalAveragePooling2D()(x)


def tagger(x: KerasTensor) -> KerasTensor:
    """Two bidirectional GRUs, pooled by attention."""
    x = layers.SpatialDropout1D(0.2)(layers.Embedding(TAGGER_WORDS, 75)(x))
    for width in (89, 53):
        x = layers.Bidirectional(layers.GRU(width, return_sequences=True))(x)
    weights = layers.Softmax(axis=1)(layers.Dense(1)(layers.Dense(33, activation="tanh")(x)))
    return layers.Flatten()(layers.Dot(axes=1)([weights, x]))
