"""Prints the median microseconds of a RemoteCall that squares some floats on TensorFlow's gRPC server.

Its arguments are the number of floats and the seconds to go on for. Each step chains several calls, so that Python's
share of the time is small.
"""

import os
import statistics
import subprocess
import sys
import time

CLUSTER = {"client": ["127.0.0.1:2222"], "worker": ["127.0.0.1:2223"]}
CHAINED = 20


def serve() -> None:
    import tensorflow as tf

    server = tf.distribute.Server(CLUSTER, job_name="worker")
    sys.stdin.read()
    del server
    os._exit(0)


def time_calls(floats: int, seconds: float) -> float:
    import tensorflow as tf

    tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(CLUSTER), job_name="client")
    squared = tf.function(lambda x: x * x).get_concrete_function(tf.TensorSpec([floats]))

    def chain(x: tf.Tensor) -> tf.Tensor:
        for _ in range(CHAINED):
            [x] = tf.raw_ops.RemoteCall(target="/job:worker/task:0/cpu:0", args=[x], Tout=[tf.float32], f=squared)
        return x

    with tf.device("/job:client/task:0/cpu:0"):
        ones = tf.ones([floats])
        step = tf.function(chain).get_concrete_function(ones)
        assert step(ones).numpy().all()
        started, times = time.perf_counter(), list[float]()
        while not times or time.perf_counter() < started + seconds:
            start = time.perf_counter()
            step(ones)
            times.append(time.perf_counter() - start)
    return statistics.median(times) / CHAINED * 1e6


def main() -> None:
    if sys.argv[1:] == ["serve"]:
        serve()
    # The server ends when its input does.
    with subprocess.Popen([sys.executable, "-m", "bench.time_remote_call", "serve"], stdin=subprocess.PIPE):
        print(time_calls(int(sys.argv[1]), float(sys.argv[2])), flush=True)
        # TensorFlow cannot shut a server down cleanly.
        os._exit(0)


if __name__ == "__main__":
    main()
