"""The cases of `bench.time_ops`: for each name, a function and its inputs."""

from typing import Any

import numpy as np
import tensorflow as tf

Cases = dict[str, tuple[Any, ...]]
raw = tf.raw_ops


class Inputs:
    """Seeded arrays, most of them with about `n` by `n` elements."""

    def __init__(self, n: int, held: list[Any]) -> None:
        self.n, self.held, self.random = n, held, np.random.default_rng(0)
        self.x, self.y, self.row = self.floats(n, n), self.floats(n, n), self.floats(n)

    def floats(self, *shape: int) -> Any:
        return self.random.random(shape, np.float32) + np.float32(0.01)

    def below(self, limit: int, *shape: int) -> Any:
        return self.random.integers(0, limit, shape, np.int32)

    def hold(self, state: Any) -> Any:
        """Saves a variable or a table with the model."""
        self.held.append(state)
        return state


def arithmetic(make: Inputs) -> Cases:
    table: Cases = {}
    for dtype in ["float32", "float64", "float16", "int32", "int64"]:
        x, y, row = ((z * 100 + 1 if "int" in dtype else z).astype(dtype) for z in (make.x, make.y, make.row))
        part = x[: make.n // 4, : make.n // 4].copy()
        table |= {
            f"{dtype} mul": (tf.multiply, x, y),
            f"{dtype} add row": (tf.add, x, row),
            f"{dtype} chain": (lambda x, y: tf.maximum(x * y + x, y) - 2, x, y),
            f"{dtype} select": (lambda x, y: tf.where(x < y, x, y), x, y),
            f"{dtype} sum": (tf.reduce_sum, x),
            f"{dtype} sum columns": (lambda x: tf.reduce_sum(x, 0), x),
            f"{dtype} max rows": (lambda x: tf.reduce_max(x, 1), x),
            f"{dtype} cast": (lambda x: tf.cast(x, tf.int32 if x.dtype == tf.float32 else tf.float32), x),
            f"{dtype} matmul": (tf.matmul, part, part),
        }
        if "int" in dtype:
            table[f"{dtype} floormod"] = (tf.math.floormod, x, y)
        else:
            table |= {f"{dtype} {f.__name__}": (f, x) for f in (tf.exp, tf.tanh, tf.nn.softmax)}
    x, z = make.x, (make.x + 1j * make.y).astype("complex64")
    table |= {f"math {f.__name__}": (f, x) for f in (tf.math.log, tf.sin, tf.atan, tf.math.erf, tf.math.softplus)}
    table |= {f"math {f.__name__}": (f, x, make.y) for f in (tf.pow, tf.atan2, tf.math.floormod)}
    table |= {f"special {f.__name__}": (f, x) for f in (tf.math.lgamma, tf.math.digamma, tf.math.bessel_i0e)}
    return table | {
        "special erfinv": (tf.math.erfinv, x / 2),
        "special igamma": (tf.math.igamma, x[:64], make.y[:64]),
        "complex mul": (tf.multiply, z, z.T.copy()),
        "complex abs": (tf.abs, z),
        "bool any": (lambda x, y: tf.reduce_any(x & y, 1), x < 0.1, make.y < 0.1),
        "int32 bitwise": (lambda x: tf.bitwise.right_shift(x, 3) ^ x, make.below(1 << 30, *x.shape)),
        "uint8 cast": (lambda x: tf.cast(x, tf.float32) / 255, (x * 200).astype("uint8")),
    }


def arrays(make: Inputs) -> Cases:
    n, x, y = make.n, make.x, make.y
    ids, many, narrow = make.below(n, n), make.below(16 * n, n * n // 4), make.floats(n * n // 32, 32)
    segments, pairs = make.below(n, len(narrow)), make.below(n, n * n // 8, 2)
    variable = make.hold(tf.Variable(make.floats(n, 32)))
    return {
        "layout transpose": (tf.transpose, x),
        "layout channels first": (lambda x: tf.transpose(x, [0, 2, 1]), make.floats(4, n * n // 12, 3)),
        "layout heads": (lambda x: tf.transpose(x, [0, 2, 1, 3]), make.floats(4, n // 4, n // 32, 32)),
        "layout concat": (lambda x, y: tf.concat([x, y], 1), x, y),
        "layout stack": (lambda x, y: tf.stack([x, y], -1), x, y),
        "layout split": (lambda x: tf.split(x, 4, 1), x),
        "layout strided slice": (lambda x: x[1:, ::2], x),
        "layout reverse": (lambda x: tf.reverse(x, [1]), x),
        "layout tile": (lambda x: tf.tile(x, [2, 8]), x[: n // 4, : n // 4].copy()),
        "layout pad": (lambda x: tf.pad(x, [[1, 1], [2, 2]]), x),
        "layout mirror pad": (lambda x: tf.pad(x, [[1, 1], [2, 2]], "REFLECT"), x),
        "layout roll": (lambda x: tf.roll(x, 3, 1), x),
        "layout depth to space": (lambda x: tf.nn.depth_to_space(x, 2), make.floats(1, n // 4, n // 4, 12)),
        "layout band part": (lambda x: tf.linalg.band_part(x, -1, 0), x),
        "layout reverse sequence": (lambda x, at: tf.reverse_sequence(x, at, 1), x, ids),
        "index gather rows": (tf.gather, narrow, segments),
        "index gather columns": (lambda x, at: tf.gather(x, at, axis=1), x, ids),
        "index gather elements": (tf.gather, x.ravel(), many),
        "index gather nd": (tf.gather_nd, x, pairs),
        "index scatter nd": (tf.tensor_scatter_nd_add, x, pairs, make.floats(len(pairs))),
        "index scatter variable": (lambda x, at: variable.scatter_add(tf.IndexedSlices(x, at))[0], narrow, segments),
        "index one hot": (lambda at: tf.one_hot(at, n), ids),
        "index where": (tf.where, x < 0.3),
        "index boolean mask": (lambda x: tf.boolean_mask(x, x[:, 0] < 0.5), narrow),
        "index partition": (lambda x, at: tf.dynamic_partition(x, at % 4, 4), narrow, segments),
        "index stitch": (
            lambda x, at: tf.dynamic_stitch([at], [x]),
            narrow,
            make.random.permutation(len(narrow)).astype("i"),
        ),
        "segment sum": (tf.math.segment_sum, narrow, np.sort(segments)),
        "segment unsorted sum": (lambda x, at: tf.math.unsorted_segment_sum(x, at, n), narrow, segments),
        "segment unsorted max": (lambda x, at: tf.math.unsorted_segment_max(x, at, n), narrow, segments),
        "segment sparse mean": (tf.sparse.segment_mean, narrow, segments, np.sort(segments)),
        "segment bincount": (tf.math.bincount, many),
        "segment histogram": (lambda x: tf.histogram_fixed_width(x, [0.0, 1.0]), x),
        "search argmax rows": (lambda x: tf.argmax(x, 1), x),
        "search argmax columns": (lambda x: tf.argmax(x, 0), x),
        "search top k": (lambda x: tf.math.top_k(x, 10), x),
        "search in top k": (lambda x, at: tf.math.in_top_k(at, x, 5), x, ids),
        "search sort": (tf.sort, x[: n // 4]),
        "search unique": (tf.unique, many),
        "search sorted": (tf.searchsorted, np.sort(x[: n // 4]), y[: n // 4]),
        "search bucketize": (lambda x: raw.Bucketize(input=x, boundaries=list(np.linspace(0, 1, 20))), x),
        "cumsum rows": (lambda x: tf.cumsum(x, 1), x),
        "cumsum columns": (tf.cumsum, x),
        "random uniform": (lambda: tf.random.uniform([n, n]),),
        "random normal": (lambda: tf.random.normal([n, n]),),
        "random truncated": (lambda: tf.random.truncated_normal([n, n]),),
        "random integers": (lambda: tf.random.uniform([n, n], 0, 1000, tf.int32),),
        "random gamma": (lambda: tf.random.gamma([n, n // 16], 2.0),),
        "random categorical": (lambda x: tf.random.categorical(x, 4), x),
        "random shuffle": (tf.random.shuffle, narrow),
        "control map": (lambda x: tf.map_fn(lambda row: row * tf.reduce_sum(row), x), x),
        "control while": (lambda x: tf.while_loop(lambda x: x[0] < n, lambda x: [x + 1], [x]), make.row),
    }


def networks(make: Inputs) -> Cases:
    n, x = make.n, make.x
    maps, scale = make.floats(2, n // 16 + 2, n // 16 + 2, 32), make.floats(32)
    logits, labels, lengths = make.floats(n // 8 + 8, 8, 32), make.below(31, 8, n // 32), np.full(8, n // 8 + 8, "i")
    state = [make.hold(tf.Variable(x)) for _ in range(3)]

    def adam(gradient: Any) -> Any:
        var, m, v = (variable.handle for variable in state)
        rates = {"beta1_power": 0.9, "beta2_power": 0.99, "lr": 0.01, "beta1": 0.9, "beta2": 0.99, "epsilon": 1e-7}
        raw.ResourceApplyAdam(var=var, m=m, v=v, grad=gradient, **rates)
        return state[0][0]

    return {
        "nn conv": (lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), maps, make.floats(3, 3, 32, 32)),
        "nn conv float64": (lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), maps.astype("d"), np.ones((3, 3, 32, 8))),
        "nn depthwise": (lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME"), maps, make.floats(3, 3, 32, 1)),
        "nn max pool": (lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"), maps),
        "nn batch norm": (lambda x, scale: tf.compat.v1.nn.fused_batch_norm(x, scale, scale), maps, scale),
        "nn lrn": (tf.nn.local_response_normalization, maps),
        "nn einsum": (lambda x: tf.einsum("bqhd,bkhd->bhqk", x, x), maps),
        "nn cross entropy": (tf.nn.sparse_softmax_cross_entropy_with_logits, make.below(n, n), x),
        "nn adam": (adam, x),
        "nn fake quant": (tf.quantization.fake_quant_with_min_max_args, x),
        "nn ctc loss": (
            lambda x, y, at: tf.compat.v1.nn.ctc_loss(tf.sparse.from_dense(y + 1), x, at),
            make.floats(n // 8 + 8, 8, 33),
            labels,
            lengths,
        ),
        "nn ctc beam": (lambda x, at: tf.nn.ctc_beam_search_decoder(x, at, 8)[1], logits, lengths),
    }


def images(make: Inputs) -> Cases:
    n = make.n // 2
    image = make.floats(1, n, n, 3)
    photo = (np.sin(np.add.outer(np.arange(n), np.arange(n))[..., None] / [9, 17, 31]) * 100 + 120).astype("uint8")
    photo += make.below(8, n, n, 3).astype("uint8")
    corners = make.floats(8 * n, 2)
    boxes, scores = np.hstack([corners, corners + make.floats(8 * n, 2) / 4]), make.floats(8 * n)
    table: Cases = {
        f"image resize {method}": (lambda x, method=method: tf.image.resize(x, [n * 7 // 8, n * 7 // 8], method), image)
        for method in ["bilinear", "nearest", "bicubic", "area", "lanczos3"]
    }
    turn = np.array([[0.9, 0.1, 1, -0.1, 0.9, 2, 0, 0]], "f")
    return table | {
        "image resize uint8": (lambda x: tf.image.resize(x, [n // 2 - 3, n // 2 - 3]), photo),
        "image crop and resize": (
            lambda x, at: tf.image.crop_and_resize(x, at, [0] * 32, [n // 8, n // 8]),
            image,
            boxes[:32],
        ),
        "image transform": (
            lambda x, by: raw.ImageProjectiveTransformV3(
                images=x, transforms=by, output_shape=[n, n], fill_value=0.0, interpolation="BILINEAR"
            ),
            image,
            turn,
        ),
        "image to hsv": (tf.image.rgb_to_hsv, image),
        "image hue": (lambda x: tf.image.adjust_hue(x, 0.1), image),
        "image saturation": (lambda x: tf.image.adjust_saturation(x, 1.2), image),
        "image contrast": (lambda x: tf.image.adjust_contrast(x, 1.2), image),
        "image flip": (tf.image.flip_left_right, photo),
        "image patches": (lambda x: tf.image.extract_patches(x, [1, 8, 8, 1], [1, 8, 8, 1], [1] * 4, "VALID"), image),
        "image dilation": (
            lambda x, w: tf.nn.dilation2d(x, w, [1] * 4, "SAME", "NHWC", [1] * 4),
            image,
            make.floats(3, 3, 3),
        ),
        "image suppression": (lambda x, y: tf.image.non_max_suppression(x, y, n // 2), boxes, scores),
        "image decode jpeg": (tf.io.decode_jpeg, np.array(tf.io.encode_jpeg(photo).numpy(), object)),
        "image decode png": (tf.io.decode_png, np.array(tf.io.encode_png(photo).numpy(), object)),
        "image encode jpeg": (tf.io.encode_jpeg, photo),
        "image encode png": (tf.io.encode_png, photo),
    }


def numerics(make: Inputs) -> Cases:
    n, x = make.n, make.x
    table: Cases = {}
    for title, batch, side in [("", 1, n // 4), (" batch", n // 2, 8)]:
        a = make.floats(batch, side, side) - np.float32(0.5)
        definite = a @ a.mT + np.eye(side, dtype="f")
        table |= {f"linalg {f.__name__}{title}": (f, a) for f in (tf.linalg.qr, tf.linalg.svd, tf.linalg.lu)}
        functions = tf.linalg.inv, tf.linalg.cholesky, tf.linalg.eigh, tf.linalg.slogdet
        table |= {f"linalg {f.__name__}{title}": (f, definite) for f in functions}
        table |= {
            f"linalg {f.__name__}{title}": (f, definite, a) for f in (tf.linalg.solve, tf.linalg.triangular_solve)
        }
    return table | {
        "signal fft": (tf.signal.fft, x.astype("complex64")),
        "signal rfft": (tf.signal.rfft, x),
        "signal rfft2d": (tf.signal.rfft2d, x),
        "signal irfft": (tf.signal.irfft, x[:, : n // 2 + 1].astype("complex64")),
        "signal stft": (lambda x: tf.abs(tf.signal.stft(x, 400, 160)), make.floats(n * n // 4 + 400)),
    }


def text(make: Inputs) -> Cases:
    rows = make.n**2 // 128
    words = np.unique([bytes(make.random.integers(97, 123, 2 + at % 9, np.uint8)) for at in range(20 * make.n)])
    numbers = np.minimum(make.random.zipf(1.1, (rows, 12)), make.below(len(words), rows, 12))
    tokens = words[numbers]
    lines = np.array([b" ".join(row[:6]).title() + b", " + b" ".join(row[6:]) + b"." for row in tokens])
    table = make.hold(tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, np.arange(len(words))), 0))
    by_number = make.hold(
        tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(*[np.arange(len(words))] * 2), 0)
    )
    vectors = make.hold(tf.Variable(make.floats(len(words), 32)))
    features = {
        "point": tf.io.FixedLenFeature([8], tf.float32),
        "ids": tf.io.VarLenFeature(tf.int64),
        "word": tf.io.FixedLenFeature([], tf.string),
    }

    def example(word: bytes, numbers: Any) -> Any:
        record = tf.train.Example()
        record.features.feature["point"].float_list.value.extend(numbers[:8])
        record.features.feature["ids"].int64_list.value.extend(numbers[8:])
        record.features.feature["word"].bytes_list.value.append(word)
        return record.SerializeToString()

    def cleaned(text: Any) -> Any:
        return tf.strings.regex_replace(text, "[[:punct:]]", "")

    def ids(text: Any) -> Any:
        return table.lookup(tf.strings.split(cleaned(tf.strings.lower(text))))

    sparse, thin = tf.sparse.from_dense, make.x * (make.y < 0.05)
    return {
        "text lower": (tf.strings.lower, lines),
        "text regex replace": (cleaned, lines),
        "text split": (tf.strings.split, lines),
        "text substr": (lambda x: tf.strings.substr(x, 1, 3), tokens),
        "text bigrams": (lambda x: tf.strings.ngrams(x, 2), tokens),
        "text reduce join": (lambda x: tf.strings.reduce_join(x, 1, separator=" "), tokens),
        "text unicode decode": (lambda x: tf.strings.unicode_decode(x, "UTF-8"), lines),
        "text hash bucket": (lambda x: tf.strings.to_hash_bucket_fast(x, 1000), tokens),
        "text as string": (tf.as_string, numbers),
        "text to number": (tf.strings.to_number, (numbers / 7).astype("S9")),
        "text equal": (lambda x: tf.where(x == words[1], "", x), tokens),
        "text gather": (tf.gather, words, numbers),
        "text unique": (tf.unique, tokens.ravel()),
        "text decode csv": (
            lambda x: tf.io.decode_csv(x, [0] * 12),
            np.array([b",".join(row) for row in numbers.astype("S")]),
        ),
        "text parse example": (
            lambda x: tf.io.parse_example(x, features),
            np.array([*map(example, tokens[:, 0], numbers)], object),
        ),
        "table strings": (table.lookup, tokens),
        "table integers": (by_number.lookup, numbers),
        "text padded ids": (lambda x: ids(x).to_tensor(shape=[None, 16]), lines),
        "text embedding bags": (lambda x: tf.nn.embedding_lookup_sparse(vectors, ids(x).to_sparse(), None), lines),
        "ragged to tensor": (lambda x: tf.RaggedTensor.from_tensor(x, x[:, 0] % 12).to_tensor(), numbers),
        "ragged range": (lambda x: tf.ragged.range(x[:, 0] % 24), numbers),
        "ragged gather": (lambda x: tf.gather(tf.RaggedTensor.from_tensor(x, x[:, 0] % 12), x[:, 1] % rows), numbers),
        "sparse to dense": (lambda x: tf.sparse.to_dense(sparse(x)), thin),
        "sparse matmul": (lambda x, y: tf.sparse.sparse_dense_matmul(sparse(x), y), thin, make.floats(make.n, 64)),
        "sparse add": (lambda x: tf.sparse.add(sparse(x), sparse(x[::-1])), thin),
        "sparse transpose": (lambda x: tf.sparse.transpose(sparse(x)), thin),
        "sparse reduce sum": (lambda x: tf.sparse.reduce_sum(sparse(x), 1), thin),
        "sparse cross": (lambda x: tf.sparse.cross_hashed([x[:, :3], x[:, 3:6]], 1000), numbers),
        "sparse bags": (lambda x: tf.nn.safe_embedding_lookup_sparse(vectors, sparse(x)), numbers),
    }


def cases(make: Inputs) -> Cases:
    families = arithmetic, arrays, networks, images, numerics, text
    return {name: case for family in families for name, case in family(make).items()}
