"""A saved `tf.custom_gradient` is followed in training, whatever of the model it uses."""

import numpy as np
import pytest
import tensorflow as tf

from harness.gradients import INPUTS

TARGETS = np.cos(INPUTS["x"])


def with_own_variable(model, x):
    @tf.custom_gradient
    def layer(x):
        return x @ model.second, lambda dy, variables: (dy @ model.second, [3 * tf.transpose(x) @ dy])

    return layer(x)


def with_variable_for_the_gradient_alone(model, x):
    return tf.custom_gradient(lambda x: (tf.identity(x), lambda dy: -model.strength * dy))(x) @ model.second


def with_tensor_for_the_gradient_alone(model, x):
    @tf.custom_gradient
    def layer(x):
        _, smallest = tf.math.top_k(-x, 1)
        return tf.round(x), lambda dy: dy * tf.one_hot(smallest[:, 0], 3)

    return layer(x) @ model.second


def with_constant(model, x):
    return tf.custom_gradient(lambda x: (x * model.scales, lambda dy: dy / model.scales))(x) @ model.second


def with_outer_tensor(model, x):
    outer = tf.sin(x)
    inner = tf.function(tf.custom_gradient(lambda x: (x * tf.stop_gradient(outer), lambda dy: dy * outer**2)))
    return inner(x) @ model.second


class Model(tf.Module):
    def __init__(self, middle):
        self.first, self.second = tf.Variable(INPUTS["w"]), tf.Variable(INPUTS["w"].T)
        self.strength, self.scales = tf.Variable(0.25, trainable=False), tf.constant([1.0, 2.0, -3.0])
        self.call = tf.function(
            lambda x: middle(self, x @ self.first), input_signature=[tf.TensorSpec([None, 3])], autograph=False
        )


@pytest.mark.parametrize(
    "middle",
    [
        with_own_variable,
        with_variable_for_the_gradient_alone,
        with_tensor_for_the_gradient_alone,
        with_constant,
        with_outer_tensor,
    ],
)
def test_one_step_is_tensorflows(program, middle):
    model, x = Model(middle), INPUTS["x"]
    tf.saved_model.save(model, program.folder / "model", model.call)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model.call(x) - TARGETS) ** 2)
    slopes = tape.gradient(loss, [model.first, model.second])
    for replicas in (1, 3):
        output, data = program.folder / f"trained{replicas}", program.npz("data.npz", x=x, y=TARGETS)
        recipe = {"loss": "mse", "optimizer": "sgd", "learning_rate": 1, "epochs": 1, "batch_size": len(x)}
        program.succeeds("train", "model", data=data, label="y", output=output, replicas=replicas, **recipe)
        checkpoint = tf.train.load_checkpoint(str(output / "variables/variables"))
        for name, slope in zip(("first", "second"), slopes, strict=True):
            trained = checkpoint.get_tensor(f"{name}/.ATTRIBUTES/VARIABLE_VALUE")
            np.testing.assert_allclose(getattr(model, name) - trained, slope, rtol=1e-4, atol=1e-5)
