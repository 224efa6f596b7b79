"""Each bad input gives a message that names the cause, a non-zero exit, and no output."""

import numpy as np
import pytest
from tensorflow.core.protobuf import saved_model_pb2

from harness.digits import MODEL, TASK, TRAIN, read_table
from harness.subject import MODES, ONE_STEP

pytestmark = pytest.mark.usefixtures("digits")

PIXELS = np.ones((5, 64), np.float32)
WEIGHTS = "variables/variables.data-00000-of-00001"
INDEX = "variables/variables.index"
DAMAGED = "truncated|corrupt|damaged|checksum|cut short"


def assert_every_command_refuses(program, naming, model=MODEL):
    program.refuses("run", model, input=program.npz("in.npz", pixels=PIXELS), output="out.npz", naming=naming)
    program.refuses("evaluate", model, **TASK, naming=naming)
    program.refuses("train", model, **TRAIN, naming=naming)


def assert_training_refuses(program, naming, **arrays):
    data = {"data": program.npz("data.npz", **arrays)}
    program.refuses("train", MODEL, **TRAIN | data, naming=naming)
    program.refuses("evaluate", MODEL, **TASK | data, naming=naming)


@pytest.mark.parametrize("share_left", [0, 0.5, 0.99])
@pytest.mark.parametrize("file", ["saved_model.pb", INDEX, WEIGHTS])
def test_truncated_file(program, digits, file, share_left):
    path = digits / "model" / file
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share_left)])
    assert_every_command_refuses(program, [path.name, f"{DAMAGED}|empty"])


@pytest.mark.parametrize("file", [INDEX, WEIGHTS])
def test_one_flipped_bit_in_the_checkpoint(program, digits, file):
    path = digits / "model" / file
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 3] ^= 1
    path.write_bytes(damaged)
    assert_every_command_refuses(program, [path.name, DAMAGED])


def test_noise_in_place_of_the_graph(program, digits):
    (digits / "model/saved_model.pb").write_bytes(np.random.default_rng(0).bytes(5000))
    assert_every_command_refuses(program, ["saved_model.pb", DAMAGED])


@pytest.mark.parametrize("file", ["saved_model.pb", INDEX, WEIGHTS])
def test_missing_file(program, digits, file):
    path = digits / "model" / file
    path.unlink()
    assert_every_command_refuses(program, [path.name])


def test_missing_model(program):
    assert_every_command_refuses(program, ["nowhere"], model="nowhere")


def test_unsupported_ops_are_listed_together(program, digits):
    path = digits / "model/saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    made_up = {"Relu": "MadeUpActivation", "Softmax": "MadeUpNormalizer"}
    for function in saved.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            node.op = made_up.get(node.op, node.op)
    path.write_bytes(saved.SerializeToString())
    assert_every_command_refuses(program, made_up.values())


@pytest.mark.parametrize(
    ("arrays", "naming"),
    [
        ({"image": PIXELS, "mask": PIXELS}, ["pixels", "image"]),
        ({"pixels": PIXELS[:, :63]}, ["pixels", "63", "64"]),
        ({"pixels": np.ones((5, 64, 2), np.float32)}, ["pixels", "64, ?2"]),
        ({"pixels": np.full((5, 64), "dark")}, ["pixels", "string|text|dark", "float|number"]),
        ({"pixels": PIXELS.astype(np.complex64) * 1j}, ["pixels", "complex", "float"]),
        ({"pixels": PIXELS.astype(object)}, ["pixels", "object|pickle"]),
    ],
    ids=["name", "size", "rank", "strings", "complex", "pickle"],
)
def test_wrong_input(program, arrays, naming):
    program.refuses("run", MODEL, input=program.npz("in.npz", **arrays), output="out.npz", naming=naming)
    assert_training_refuses(program, naming, digit=np.arange(5), **arrays)


def test_fractions_for_an_integer_input(program, workload):
    inputs = program.npz("in.npz", x=np.full((3, 8), 1.5, np.float32))
    program.refuses("run", workload("recommender").exported, input=inputs, output="out.npz", naming=[r"\bx\b", "int32"])


def test_id_past_the_end_of_an_embedding(program, workload):
    inputs = program.npz("in.npz", x=np.full((3, 8), 654_321, np.int32))
    program.refuses("run", workload("recommender").exported, input=inputs, output="out.npz", naming=["654,?321"])


def test_truncated_data(program):
    data = program.npz("data.npz", pixels=PIXELS, digit=np.arange(5))
    data.write_bytes(data.read_bytes()[:700])
    program.refuses("train", MODEL, **TRAIN | {"data": data}, naming=["data.npz"])


def test_no_examples(program):
    assert_training_refuses(program, ["no (examples|rows)|empty"], pixels=PIXELS[:0], digit=np.arange(0))


def test_more_labels_than_examples(program):
    assert_training_refuses(program, [r"\b5\b", r"\b7\b"], pixels=PIXELS, digit=np.arange(7))


def test_wrong_label_name(program):
    program.refuses("train", MODEL, **TRAIN | {"label": "numeral"}, naming=["numeral"])


def test_wrong_signature(program):
    program.refuses("train", MODEL, **TRAIN, signature="predict", naming=["predict", "serving_default"])


@pytest.mark.parametrize("label", [10, 37, -3])
def test_label_out_of_range(program, digits, label):
    pixels, labels = read_table(digits / "train.csv")
    labels[1000] = label
    assert_training_refuses(program, ["label", rf"{label}\b"], pixels=pixels, digit=labels)


@pytest.mark.parametrize("replicas", [1, 3])
def test_label_out_of_range_in_an_exported_step(program, workload, replicas):
    subject = workload("mlp")
    model, options = subject.train_call(program, ONE_STEP, "step", replicas=replicas)
    program.npz(options["data"].name, **subject.inputs, y=np.append(subject.labels[:-1], np.int32(37)))
    program.refuses("train", model, **options, naming=["label", "37"])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("replicas", [1, 3])
def test_loss_that_turns_nan(program, workload, mode, replicas):
    subject = workload("mlp")
    model, options = subject.train_call(program, ONE_STEP, mode, batch_size=32, epochs=3, replicas=replicas)
    # Finite, but the weights that one step on these gives make the next step overflow.
    program.npz(options["data"].name, x=subject.inputs["x"] * 1e30, y=subject.labels)
    program.refuses("train", model, **options, naming=["loss", "NaN|infinite|not finite"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"loss": "hinged"}, "hinged"),
        ({"loss": None}, "--loss"),
        ({"optimizer": "adamant"}, "adamant"),
        ({"batch_size": 0}, "--batch-size"),
        ({"replicas": 0}, "--replicas"),
        ({"step": "train_step"}, "--step"),
        ({"output": None}, "--output"),
    ],
)
def test_wrong_call(program, options, cause):
    program.refuses("train", MODEL, **TRAIN | options, naming=[cause], code=2)
