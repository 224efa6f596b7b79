"""Times Keras's `fit` on the back end that KERAS_BACKEND names."""

import time
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

import keras

from bench.timing import argument_parser, load_examples, report_epoch
from bench.workloads import OTHERS, WORKLOADS


def two_mirrored_devices() -> AbstractContextManager[Any]:
    import tensorflow as tf  # JAX's environment has no TensorFlow.

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    scope: AbstractContextManager[Any] = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope()
    return scope


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--jit", action="store_true", help="compile with XLA")
    parser.add_argument("--mirrored", action="store_true", help="use MirroredStrategy")
    parser.add_argument("--ringstep", action="store_true", help="train with ringstep.fit")
    arguments = parser.parse_args()

    with two_mirrored_devices() if arguments.mirrored else nullcontext():
        model = (WORKLOADS | OTHERS)[arguments.workload].model()
        model.compile(
            keras.optimizers.Adam(),
            keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            jit_compile=arguments.jit,
            # Where a step is this short, Keras is at its best with several in one call.
            steps_per_execution=10 if arguments.workload == "mlp" and not arguments.mirrored else 1,
        )
    starts: list[float] = []
    timer = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: starts.append(time.perf_counter()),
        on_epoch_end=lambda *_: report_epoch(time.perf_counter() - starts[-1]),
    )
    x, y = load_examples(arguments.data)
    fit = import_module("ringstep").fit if arguments.ringstep else keras.Model.fit
    fit(model, x, y, batch_size=arguments.batch_size, epochs=arguments.epochs, verbose=0, callbacks=[timer])


if __name__ == "__main__":
    main()
