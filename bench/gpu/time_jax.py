"""Times the workloads, written again in plain JAX, with one jitted step and all batches on the GPU beforehand."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn

from bench.timing import argument_parser, load_examples, report_epoch


class Layers:
    """One pass through a model. Each layer takes the next weights, or makes them if there are none yet."""

    def __init__(self, weights: list[Array], averages: list[Array], key: Array) -> None:
        self.weights, self.averages, self.key = list(weights), list(averages), key
        self.weights_used = self.averages_used = 0

    def weight(self, *shape: int, fill: float | None = None) -> Array:
        if self.weights_used == len(self.weights):
            drawn = np.random.default_rng(0).normal(0, np.prod(shape[:-1]) ** -0.5, shape)
            self.weights.append(jnp.asarray(drawn if fill is None else np.full(shape, fill), jnp.float32))
        self.weights_used += 1
        return self.weights[self.weights_used - 1]

    def bias(self, x: Array) -> Array:
        return x + self.weight(x.shape[-1], fill=0)

    def dense(self, x: Array, width: int) -> Array:
        return self.bias(x @ self.weight(x.shape[-1], width))

    def conv(self, x: Array, width: int, size: int = 3, stride: int = 1, padding: str = "SAME") -> Array:
        kernel, order = self.weight(size, size, x.shape[-1], width), ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=order)

    def scale(self, x: Array, mean: Array, variance: Array) -> Array:
        return self.bias((x - mean) * lax.rsqrt(variance + 1e-3) * self.weight(x.shape[-1], fill=1))

    def layer_norm(self, x: Array) -> Array:
        return self.scale(x, x.mean(-1, keepdims=True), x.var(-1, keepdims=True))

    def batch_norm(self, x: Array) -> Array:
        moments = jnp.stack([x.mean((0, 1, 2)), x.var((0, 1, 2))])
        if self.averages_used == len(self.averages):
            self.averages.append(moments)
        self.averages[self.averages_used] = 0.9 * self.averages[self.averages_used] + 0.1 * moments
        self.averages_used += 1
        return self.scale(x, moments[0], moments[1])

    def dropout(self, x: Array, rate: float) -> Array:
        self.key, key = jax.random.split(self.key)
        return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)


def flat(x: Array) -> Array:
    return x.reshape(len(x), -1)


def mlp(layers: Layers, x: Array) -> Array:
    return nn.relu(layers.dense(nn.relu(layers.dense(flat(x), 256)), 128))


def cnn(layers: Layers, x: Array) -> Array:
    for width in (32, 64):
        x = nn.relu(layers.bias(layers.conv(x, width, padding="VALID")))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return layers.dropout(flat(x), 0.5)


def resnet(layers: Layers, x: Array) -> Array:
    def conv(x: Array, width: int, size: int = 3, stride: int = 1) -> Array:
        return layers.batch_norm(layers.conv(x, width, size, stride))

    x = nn.relu(conv(x, 16))
    for width, stride in ((16, 1), (32, 2), (64, 2)):
        skip = x if stride == 1 else conv(x, width, 1, stride)
        x = nn.relu(skip + conv(nn.relu(conv(x, width, 3, stride)), width))
    return x.mean((1, 2))


def lstm(layers: Layers, x: Array) -> Array:
    recurrent, zeros = layers.weight(128, 512), jnp.zeros((len(x), 128))

    def step(state: tuple[Array, Array], inputs: Array) -> tuple[tuple[Array, Array], None]:
        entry, forget, fresh, output = jnp.split(inputs + state[0] @ recurrent, 4, -1)
        cell = nn.sigmoid(forget) * state[1] + nn.sigmoid(entry) * jnp.tanh(fresh)
        return (nn.sigmoid(output) * jnp.tanh(cell), cell), None

    # Unrolled, the loop needs no round trips to the host.
    (last, _), _ = lax.scan(step, (zeros, zeros), layers.dense(x[..., 0].swapaxes(0, 1), 512), unroll=True)
    return jnp.asarray(last)


def transformer(layers: Layers, x: Array) -> Array:
    x = layers.weight(8_000, 128)[x]
    for _ in range(2):
        query, key, value = (layers.dense(x, 128).reshape(*x.shape[:2], 4, 32) for _ in range(3))
        scores = layers.dropout(nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", query, key) / 32**0.5), 0.1)
        x = layers.layer_norm(x + layers.dense(jnp.einsum("bhqk,bkhd->bqhd", scores, value).reshape(x.shape), 128))
        wide = nn.gelu(layers.dense(x, 512), approximate=False)
        x = layers.layer_norm(x + layers.dropout(layers.dense(wide, 128), 0.1))
    return x.mean(1)


def recommender(layers: Layers, x: Array) -> Array:
    return nn.relu(layers.dense(nn.relu(layers.dense(flat(layers.weight(200_000, 32)[x]), 128)), 64))


BODIES = {body.__name__: body for body in (mlp, cnn, resnet, lstm, transformer, recommender)}


def train_step(body: Callable[[Layers, Array], Array], state: tuple[Any, ...], x: Array, y: Array) -> tuple[Any, ...]:
    weights, means, squares, averages, count = state

    def loss(weights: list[Array]) -> tuple[Array, list[Array]]:
        layers = Layers(weights, averages, jax.random.fold_in(jax.random.key(0), count))
        scores = nn.log_softmax(layers.dense(body(layers, x), 10))
        return -jnp.take_along_axis(scores, y[:, None], 1).mean(), layers.averages

    slopes, new_averages = jax.grad(loss, has_aux=True)(weights)
    rate = 1e-3 * jnp.sqrt(1 - 0.999 ** (count + 1.0)) / (1 - 0.9 ** (count + 1.0))
    means = jax.tree.map(lambda mean, slope: 0.9 * mean + 0.1 * slope, means, slopes)
    squares = jax.tree.map(lambda square, slope: 0.999 * square + 0.001 * slope**2, squares, slopes)
    weights = jax.tree.map(lambda w, mean, square: w - rate * mean / (jnp.sqrt(square) + 1e-7), weights, means, squares)
    return weights, means, squares, new_averages, count + 1


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--precision", choices=["float32", "tf32"], required=True)
    arguments = parser.parse_args()
    jax.config.update("jax_default_matmul_precision", {"float32": "highest", "tf32": "high"}[arguments.precision])
    # Without this, JAX would fall back to the CPU.
    jax.config.update("jax_default_device", jax.devices("gpu")[0])

    (x, y), size, body = load_examples(arguments.data), arguments.batch_size, BODIES[arguments.workload]
    batches = [(jnp.asarray(x[at : at + size]), jnp.asarray(y[at : at + size])) for at in range(0, len(x), size)]
    first = Layers([], [], jax.random.key(0))
    first.dense(body(first, batches[0][0]), 10)
    slots = (jax.tree.map(jnp.zeros_like, first.weights) for _ in range(2))
    state = (first.weights, *slots, first.averages, jnp.zeros((), jnp.int32))
    step = jax.jit(partial(train_step, body), donate_argnums=0)
    for _ in range(arguments.epochs):
        start = time.perf_counter()
        for inputs, labels in batches:
            state = step(state, inputs, labels)
        jax.tree.leaves(state)[0].block_until_ready()
        report_epoch(time.perf_counter() - start)


if __name__ == "__main__":
    main()
