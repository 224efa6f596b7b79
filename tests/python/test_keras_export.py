"""`ringstep.export` keeps how a model trains, and Keras's files are read without trusting them."""

import json
import zipfile
from functools import cached_property

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import ringstep
from harness.agreement import assert_same_outputs, assert_same_training
from harness.fitting import X, Y, small_model
from harness.subject import Recipe, Subject
from ringstep._keras import convert


class Exported(Subject):
    @cached_property
    def exported(self):
        ringstep.export(self.model, self.folder / "exported")
        return self.folder / "exported"


def served(folder, **inputs):
    outputs = tf.saved_model.load(str(folder)).signatures["serving_default"](**inputs)
    return {name: output.numpy() for name, output in outputs.items()}


def test_the_command_trains_an_export_as_keras_trains_the_model(program, tmp_path):
    keras.utils.set_random_seed(0)
    x, frozen = keras.Input([6], name="x"), [layers.Dense(7), layers.BatchNormalization()]
    hidden = layers.Dense(8, "tanh", kernel_regularizer="l2", activity_regularizer="l1")(frozen[1](frozen[0](x)))
    model = keras.Model(x, layers.Dense(3)(layers.Dropout(0.3)(layers.BatchNormalization()(hidden))))
    for layer in frozen:
        layer.trainable = False
    subject, recipe = Exported(tmp_path, model, {"x": X}, Y), Recipe("sgd", 0.1, epochs=3, batch_size=16)
    assert_same_training(subject.by_ringstep(program, recipe, replicas=2), subject.by_keras(recipe))
    assert frozen[0].kernel.value.trainable

    options = {"data": program.npz("test.npz", x=X, y=Y), "label": "y", "loss": subject.loss, "batch_size": len(Y)}
    [evaluation] = program.json_lines("evaluate", subject.exported, **options)
    assert evaluation["loss"] == pytest.approx(model.evaluate(X, Y, len(Y), verbose=0), rel=1e-4)
    assert_same_outputs(program.run(subject.exported, {"x": X})["output_0"], model(X).numpy())


def test_named_inputs_outputs_and_tables(program, tmp_path):
    inputs = {"colour": keras.Input([1], dtype="string"), "size": keras.Input([2])}
    colour = layers.StringLookup(vocabulary=["red", "blue"], output_mode="one_hot")(inputs["colour"])
    joined = layers.concatenate([keras.ops.cast(colour, "float32"), inputs["size"]])
    model = keras.Model(inputs, [layers.Dense(2, name=name)(joined) for name in ("price", "demand")])
    ringstep.export(model, tmp_path / "model")
    arrays = {"colour": np.array([["blue"], ["green"], ["red"]]), "size": X[:3, :2]}
    tensors = {name: tf.constant(array) for name, array in arrays.items()}
    for outputs in (program.run(tmp_path / "model", arrays), served(tmp_path / "model", **tensors)):
        for name, expected in zip(("price", "demand"), model(tensors), strict=True):
            assert_same_outputs(outputs[name], expected.numpy())


def test_a_subclass_and_what_is_never_replaced(tmp_path):
    class Twice(keras.Model):
        def call(self, x):
            return 2 * x

    model = Twice()
    with pytest.raises(ValueError, match="inputs are not known"):
        ringstep.export(model, tmp_path / "model")
    ringstep.export(model, tmp_path / "model", input_signature=tf.TensorSpec([None, 6]))
    assert_same_outputs(served(tmp_path / "model", x=X)["output_0"], 2 * X)
    with pytest.raises(ringstep.errors.AlreadyExistsError, match="overwrite=True"):
        ringstep.export(small_model(), tmp_path / "model")
    with pytest.raises(ringstep.errors.AlreadyExistsError, match="no SavedModel"):
        ringstep.export(small_model(), tmp_path, overwrite=True)
    (tmp_path / "model/thesis.txt").write_text("the only copy")
    with pytest.raises(ringstep.errors.AlreadyExistsError, match="thesis"):
        ringstep.export(small_model(), tmp_path / "model", overwrite=True)
    (tmp_path / "model/thesis.txt").unlink()
    ringstep.export(small_model(), tmp_path / "model", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_files_convert_and_damaged_ones_are_refused(program, tmp_path, suffix):
    model, path = small_model(), tmp_path / f"model.{suffix}"
    model.save(path)
    convert(path, tmp_path / "model")
    assert_same_outputs(program.run(tmp_path / "model", {"x": X})["output_0"], model(X).numpy())
    whole = path.read_bytes()
    for length in (0, 100, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=f"cannot read .*model.{suffix}"):
            convert(path, tmp_path / "other")
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_lambda_layer_runs_no_code(tmp_path, suffix):
    marker, path = tmp_path / "ran", tmp_path / f"model.{suffix}"
    marking = layers.Lambda(lambda x, name: (open(name, "w").close(), x)[1], arguments={"name": str(marker)})
    keras.Sequential([keras.Input([2]), marking]).save(path)
    marker.unlink()
    with keras.src.saving.serialization_lib.SafeModeScope(False), pytest.raises(ValueError, match="Lambda"):
        convert(path, tmp_path / "model")
    assert not marker.exists()


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_weights_cannot_come_from_another_file(tmp_path, way):
    path, other = tmp_path / "model.h5", tmp_path / "other.h5"
    keras.Sequential([keras.Input([2]), layers.Dense(1, use_bias=False, name="d")], name="s").save(path)
    with h5py.File(other, "w") as file:
        file["values"] = np.ones((2, 1), "f4")
    with h5py.File(path, "r+") as file:
        group, name = file["model_weights/d/s/d"], "kernel"
        del group[name]
        if way == "link":
            group[name] = h5py.ExternalLink(other, "values")
        elif way == "storage":
            group.create_dataset(name, (2, 1), "f4", external=[(other, 0, 8)])
        else:
            layout = h5py.VirtualLayout((2, 1), "f4")
            layout[:] = h5py.VirtualSource(other, "values", (2, 1))
            group.create_virtual_dataset(name, layout)
    with pytest.raises(ValueError, match="Not allowed"):
        convert(path, tmp_path / "model")


def test_a_vocabulary_cannot_come_from_another_file(tmp_path):
    (tmp_path / "words.txt").write_text("private\n")
    keras.Sequential([keras.Input([1], dtype="string"), layers.StringLookup(vocabulary=["a"])]).save(
        tmp_path / "plain.keras"
    )
    with zipfile.ZipFile(tmp_path / "plain.keras") as plain, zipfile.ZipFile(tmp_path / "model.keras", "w") as changed:
        config = json.loads(plain.read("config.json"))
        config["config"]["layers"][1]["config"]["vocabulary"] = str(tmp_path / "words.txt")
        for name in plain.namelist():
            changed.writestr(name, json.dumps(config) if name == "config.json" else plain.read(name))
    with pytest.raises(ValueError, match="vocabulary file outside"):
        convert(tmp_path / "model.keras", tmp_path / "model")
