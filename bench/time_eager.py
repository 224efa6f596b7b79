"""Prints the median nanoseconds of a small eager Mul on TensorFlow's parallel device over two CPUs."""

import statistics
import timeit

import tensorflow as tf
from tensorflow.python.distribute.parallel_device.parallel_device import ParallelDevice

CALLS = 200


def main() -> None:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    device = ParallelDevice(["/job:localhost/device:CPU:0", "/job:localhost/device:CPU:1"])
    x = device.pack([tf.constant([1.0, 2.0])] * 2)
    with device:
        seconds = timeit.repeat(lambda: tf.raw_ops.Mul(x=x, y=x), number=CALLS, repeat=51)
    print(statistics.median(seconds) / CALLS * 1e9)


if __name__ == "__main__":
    main()
