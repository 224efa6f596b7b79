"""Calls, conditionals, loops and lists give TensorFlow's values, and `tf.GradientTape`'s gradients."""

import re
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import list_ops

from harness.agreement import assert_same_training
from harness.gradients import INPUTS, by_tape, check, eagerly, freeze, seed, symbolic
from harness.subject import MODES, ONE_STEP, Subject

# Keras says this of every recurrent layer that returns no sequence, although the layer does use the mask.
pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

RANDOM = np.random.default_rng(1)
FUNCTIONS = {}


def case(function):
    FUNCTIONS[function.__name__] = function
    return function


def counted(steps, body, state):
    return tf.while_loop(lambda i, _: i < steps, lambda i, state: (i + 1, body(i, state)), (0, state))[1]


@case
def nested_calls(x, w):
    inner = tf.function(lambda x: tf.tanh(x @ w))
    return tf.function(lambda x: inner(inner(x)) * x)(x)


@case
def conditionals(x, w):
    def signed(y):
        return tf.cond(tf.reduce_sum(y) > 0, lambda: tf.sin(y) @ w, lambda: y * y)

    return signed(x) + signed(-x)


@case
def switch_case(x, w):
    branches = [lambda: x @ w, lambda: tf.exp(x), lambda: x * tf.reduce_sum(w)]
    first = tf.argmax(x[0], output_type=tf.int32)
    return sum(tf.switch_case(first + shift, branches) for shift in (-3, 0, 1))


@case
def counted_loop(x, w):
    return counted(7, lambda i, h: tf.tanh(h @ w + tf.cast(i, tf.float32) * x), x)


@case
def no_steps(x, w):
    return counted(0, lambda _, h: h @ w, x) @ w


@case
def nested_loops(x, w):
    return counted(3, lambda _, h: counted(4, lambda _, g: tf.tanh(g @ w) + h, h), x)


@case
def triangular_loops(x, w):
    return counted(4, lambda i, h: counted(i, lambda _, g: tf.tanh(g @ w), h), x)


@case
def steps_that_depend_on_data(x, w):
    return tf.while_loop(lambda h: tf.reduce_sum(h * h) < 3000, lambda h: (h * 1.1 + tf.tanh(h @ w) / 9,), (x,))[0]


@case
def conditional_in_a_loop(x, w):
    def body(i, h):
        # The square root of the branch that is not taken would be NaN.
        total = tf.reduce_sum(h[i])
        return tf.cond(total > 0, lambda: tf.tanh(h @ w) * tf.sqrt(total), lambda: h * tf.sqrt(-total) + 0.3)

    return counted(5, body, x)


@case
def loop_in_a_conditional(x, w):
    return tf.cond(x[0, 0] < x[1, 1] + 9, lambda: counted(3, lambda _, h: tf.sin(h @ w), x), lambda: x)


@case
def map_over_rows(x, w):
    return tf.map_fn(lambda row: tf.nn.softmax(tf.linalg.matvec(w, row)) * row, x)


@case
def scan_and_fold(x, w):
    running = tf.scan(lambda total, row: tf.tanh(tf.linalg.matvec(w, total)) + row, x, reverse=True)
    return running * tf.foldl(lambda product, row: product * tf.cos(row), running)


@case
def subscripts_in_a_loop(x, w):
    return counted(5, lambda i, total: total * 0.5 + x[i] * x[-1 - i, 1] + w[:, i % 3], tf.zeros(3))


@case
def array_that_is_read_back(x, w):
    def body(i, array):
        return array.write(i + 2, tf.tanh(array.read(i) @ w) + array.read(i + 1))

    array = tf.TensorArray(tf.float32, 8, clear_after_read=False).write(0, x).write(1, x * x)
    return counted(6, body, array).stack()


@case
def array_that_grows(x, w):
    array = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[3])
    return counted(5, lambda i, array: array.write(i, tf.linalg.matvec(w, x[i])), array).stack()


@case
def shape_that_grows(x, w):
    def body(i, rows):
        return i + 1, tf.concat([rows, tf.tanh(rows[-1:] @ w)], 0)

    invariants = (tf.TensorShape([]), tf.TensorShape([None, 3]))
    return tf.while_loop(lambda i, _: i < 3, body, (0, x), invariants)[1]


@case
def array_ops(x, w):
    array = tf.TensorArray(tf.float32, 7, clear_after_read=False).scatter([4, 0, 2, 1, 6], x @ w)
    halves = tf.TensorArray(tf.float32, 2, infer_shape=False).split(array.gather([6, 0, 2, 4]), [2, 2])
    return halves.concat() * tf.cast(array.size(), tf.float32) + tf.TensorArray(tf.float32, 5).unstack(x).read(3)


each_function = pytest.mark.parametrize("name", FUNCTIONS)


@each_function
def test_values_and_tensorflows_own_gradient_graph(program, name):
    check(program, by_tape(FUNCTIONS[name]), eagerly(by_tape(FUNCTIONS[name])))


@each_function
def test_symbolic_gradient(program, name):
    y, *expected = eagerly(by_tape(FUNCTIONS[name]))
    check(program, lambda x, w: symbolic(FUNCTIONS[name], x, w, seed(y.numpy())), expected)


@each_function
def test_second_order(program, name):
    function = FUNCTIONS[name]
    arriving = seed(eagerly(function)).numpy()

    def slope(x, w):
        dx, dw = symbolic(function, x, w, tf.constant(arriving))
        return tf.concat([dx, dw], 0)

    y, *expected = eagerly(by_tape(lambda x, w: tf.concat(by_tape(function)(x, w)[1:], 0)))
    check(program, lambda x, w: symbolic(slope, x, w, seed(y.numpy())), expected)


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"array_that_is_read_back"}))
def test_tensorflow_1_graphs_with_their_gradients(program, name):
    def build(x, w):
        y = FUNCTIONS[name](x, w)
        return [y, *map(tf.convert_to_tensor, tf.gradients(y, [x, w], seed(y), unconnected_gradients="zero"))]

    check(program, build, eagerly(by_tape(FUNCTIONS[name])), functional=False)


def list_ops_on(handle, x):
    """Every op on a list of the five rows of `x`."""
    shape = {"element_dtype": tf.float32}
    longer = list_ops.tensor_list_push_back(handle, x[0] * 2)
    shorter, popped = list_ops.tensor_list_pop_back(handle, **shape)
    resized = list_ops.tensor_list_resize(shorter, 7)
    # A scatter that leaves a gap past the end makes TensorFlow stack uninitialized memory, so this one leaves none.
    changed = list_ops.tensor_list_scatter(x[:2], [7, 1], input_handle=list_ops.tensor_list_set_item(resized, 5, x[2]))
    total = tf.add_n([handle, tf.raw_ops.ZerosLike(x=handle), handle])
    stacks = [list_ops.tensor_list_stack(each, **shape) for each in (longer, shorter, resized, changed, total)]
    return [
        *stacks,
        popped,
        list_ops.tensor_list_get_item(resized, 6, **shape),
        list_ops.tensor_list_gather(changed, [7, 0, 7], **shape),
        list_ops.tensor_list_length(longer),
        list_ops.tensor_list_element_shape(handle, tf.int64),
        *tf.raw_ops.TensorListConcat(input_handle=longer, element_shape=[3], **shape),
        list_ops.tensor_list_concat(list_ops.tensor_list_split(x, [-1, 3], [1, 0, 4]), **shape),
        list_ops.tensor_list_stack(
            tf.raw_ops.TensorListScatter(tensor=x[:2], indices=[3, 1], element_shape=[3]), **shape
        ),
    ]


@pytest.mark.parametrize("compiled", [True, False])
def test_list_ops(program, compiled):
    def build(x, w):
        handle = list_ops.tensor_list_from_tensor(x, [3])
        # A loop that depends on data runs step by step, so the list leaves it as a value of its own.
        if not compiled:
            handle = tf.while_loop(lambda w, _: w[0, 0] ** 2 < 99, lambda w, same: (w * 2, same), (w, handle))[1]
        return [*list_ops_on(handle, x), w]

    check(program, build, eagerly(build))


@pytest.mark.parametrize("index", [-1, 5])
def test_an_index_outside_a_list_is_an_error(program, index):
    def build(x, w):
        return [tf.TensorArray(tf.float32, 5).unstack(x).read(index + tf.cast(w[0, 0] * 0, tf.int32))]

    model, (name,) = freeze(program.folder, build)
    program.refuses(
        "run", model, input=program.npz("in.npz", **INPUTS), fetch=name, naming=[f"index {index} is outside"]
    )


RECURRENT = {
    "lstm": lambda: keras.layers.LSTM(7),
    "gru": lambda: keras.layers.GRU(7),
    "stacked": lambda: keras.Sequential(
        [keras.layers.Bidirectional(keras.layers.LSTM(5, return_sequences=True)), keras.layers.SimpleRNN(6)]
    ),
    "dropout": lambda: keras.layers.GRU(7, dropout=0.2, recurrent_dropout=0.3),
}


@pytest.fixture(scope="module", params=RECURRENT)
def masked(request, tmp_path_factory):
    """A recurrent model over sequences of several lengths, padded with the masked token 0."""
    keras.utils.set_random_seed(0)
    x = keras.Input([9], dtype="int32", name="x")
    y = keras.layers.Dense(4)(RECURRENT[request.param]()(keras.layers.Embedding(20, 6, mask_zero=True)(x)))
    tokens = RANDOM.integers(1, 20, (11, 9), "int32") * (np.arange(9) < RANDOM.integers(1, 10, (11, 1)))
    labels = RANDOM.integers(0, 4, 11, "int32")
    return Subject(tmp_path_factory.mktemp(request.param), keras.Model(x, y), {"x": tokens}, labels)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("replicas", [1, 3])
def test_masked_recurrent_layers_train_as_in_keras(program, masked, mode, replicas):
    recipe = replace(ONE_STEP, batch_size=6)
    assert_same_training(masked.by_ringstep(program, recipe, mode, replicas=replicas), masked.by_keras(recipe))


@pytest.mark.parametrize("mode", MODES)
def test_a_plan_does_not_grow_with_the_sequence_and_its_memory_is_linear(program, tmp_path_factory, mode):
    def plan(steps):
        x = keras.Input([steps, 3], name="x")
        model = keras.Model(x, keras.layers.Dense(2)(keras.layers.LSTM(8, return_sequences=True)(x)[:, -1]))
        inputs = {"x": RANDOM.normal(size=(4, steps, 3)).astype("f")}
        subject = Subject(tmp_path_factory.mktemp("long"), model, inputs, np.arange(4, dtype="int32") % 2)
        exported, options = subject.train_call(program, ONE_STEP, mode, replicas=2, explain=True)
        explanation = program.succeeds("train", exported, **options).stderr
        ((kernels, memory),) = re.findall(r"kernels=(\d+) fallback_gathers=0 arena_bytes=(\d+)", explanation)
        return int(kernels), int(memory)

    (kernels, memory), (long_kernels, long_memory) = plan(2000), plan(10_000)
    assert long_kernels <= kernels + 2
    assert long_memory < 5.5 * memory


def test_a_list_does_not_grow_past_its_limit(program):
    def grow(x):
        items = list_ops.tensor_list_reserve([], 1, tf.float32)
        grown = list_ops.tensor_list_set_item(items, 1 << 24, x[0], resize_if_index_out_of_bounds=True)
        return {"length": list_ops.tensor_list_length(grown)}

    signature = tf.function(grow).get_concrete_function(tf.TensorSpec([1], name="x"))
    tf.saved_model.save(tf.Module(), str(program.folder / "model"), signature)
    program.refuses("run", "model", input=program.npz("x.npz", x=np.ones(1, "f")), naming=["length.*16777216"])
