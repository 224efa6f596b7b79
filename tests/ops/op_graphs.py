"""Cases that only run in a TensorFlow 1 graph: those of retired ops, and those whose variables are its nodes."""

import tensorflow as tf
from op_cases.language import Assigned

raw = tf.raw_ops


def needs_graph(case):
    return case.graph_version is not None or any(isinstance(x, Assigned) for x in case.inputs)


def graph_for(case):
    graph = tf.Graph()
    if case.graph_version is not None:
        with graph.as_default():
            tf.import_graph_def(tf.compat.v1.GraphDef(versions={"producer": case.graph_version}))
    return graph


def assigned(value, is_resource):
    """A variable that holds `value` by the time that anything uses it."""
    if not is_resource:
        return raw.Assign(ref=raw.VariableV2(shape=None, dtype=value.dtype), value=value, validate_shape=False)
    handle = raw.VarHandleOp(dtype=value.dtype, shape=None, shared_name=value.op.name)
    with tf.control_dependencies([raw.AssignVariableOp(resource=handle, value=value)]):
        return raw.Identity(input=handle)


def values_after(result, case, arguments):
    """The op's outputs, if it has any, and then the values that it leaves in its variables."""
    outputs = [x for x in tf.nest.flatten(result) if isinstance(x, tf.Tensor)]
    with tf.control_dependencies(tf.nest.flatten(result)):
        for given, variable in zip(case.inputs, arguments, strict=True):
            if isinstance(given, Assigned) and given.is_resource:
                outputs.append(raw.ReadVariableOp(resource=variable, dtype=given.value.dtype))
            elif isinstance(given, Assigned):
                outputs.append(raw.Identity(input=variable))
    return outputs


def run_in_session(case, build):
    # The optimizer would replace some ops by others.
    config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    feeds = {}

    def placeholder(array):
        tensor = raw.Placeholder(dtype=tf.as_dtype(array.dtype), shape=None)
        feeds[tensor] = array.copy()
        return tensor

    with graph_for(case).as_default(), tf.compat.v1.Session(config=config) as session:
        return session.run(build(placeholder), feeds)
