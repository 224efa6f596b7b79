"""Small models made of one Python function."""

import tensorflow as tf


def frozen(path, build):
    """Writes the graph that `build` makes, and returns the `--fetch` options for what it returns."""
    with tf.Graph().as_default() as graph:
        fetches = tf.nest.flatten(build())
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return [f"--fetch={fetch.name}" for fetch in fetches]


def saved(path, serve, *specs):
    root = tf.Module()
    tf.saved_model.save(root, path, tf.function(serve, input_signature=specs, autograph=False))
    return path
