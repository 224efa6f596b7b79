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


def wavenet(x: KerasTensor) -> KerasTensor:
    """Gated, dilated 1-D convolutions with skip connections."""
    x, skips = layers.Conv1D(43, 1)(x), []
    for dilation in (1, 2, 4, 8, 16):
        signal, gate = (
            layers.Conv1D(43, 2, padding="causal", dilation_rate=dilation, activation=name)(x)
            for name in ("tanh", "sigmoid")
        )
        skips.append(layers.Conv1D(43, 1)(signal * gate))
        x = x + skips[-1]
    return layers.GlobalAveragePooling1D()(layers.ReLU()(layers.Add()(skips)))


def convnext(x: KerasTensor) -> KerasTensor:
    for width, patch in ((35, 4), (67, 2)):
        x = layers.LayerNormalization()(layers.Conv2D(width, patch, patch)(x))
        for _ in range(2):
            mixed = layers.LayerNormalization()(layers.DepthwiseConv2D(7, padding="same")(x))
            x = x + layers.Dense(width)(layers.Dense(4 * width, activation="gelu")(mixed))
    return layers.GlobalAveragePooling2D()(x)


def inception(x: KerasTensor) -> KerasTensor:
    def conv(x: KerasTensor, width: int, size: tuple[int, int]) -> KerasTensor:
        return layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(width, size, padding="same")(x)))

    x = layers.MaxPooling2D(3, 2)(conv(x, 23, (5, 5)))
    for width in (17, 31):
        factored = conv(conv(conv(x, width, (1, 1)), width, (1, 7)), width + 2, (7, 1))
        pooled = conv(layers.AveragePooling2D(3, 1, padding="same")(x), width - 4, (1, 1))
        x = layers.Concatenate()([conv(x, width + 4, (1, 1)), conv(x, width, (3, 3)), factored, pooled])
    return layers.GlobalAveragePooling2D()(x)


def video(x: KerasTensor) -> KerasTensor:
    for width in (11, 21, 39):
        x = layers.MaxPooling3D((1, 2, 2))(layers.LeakyReLU()(layers.Conv3D(width, 3, padding="same")(x)))
    return layers.GlobalAveragePooling3D()(x)


def mixer(x: KerasTensor) -> KerasTensor:
    def perceptron(x: KerasTensor, hidden: int) -> KerasTensor:
        return layers.Dense(x.shape[-1])(layers.Dropout(0.1)(layers.Dense(hidden, activation="gelu")(x)))

    x = layers.Reshape((-1, 93))(layers.Conv2D(93, 5, 5)(x))
    for _ in range(3):
        x = x + layers.Permute((2, 1))(perceptron(layers.Permute((2, 1))(layers.LayerNormalization()(x)), 111))
        x = x + perceptron(layers.LayerNormalization()(x), 277)
    return layers.GlobalAveragePooling1D()(x)
