"""Folders of images, and images inside records, against Keras's own loader."""

import csv
import io
import json
import os
import shutil
import socket
import subprocess

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from PIL import Image

from harness.agreement import LOSS_TOLERANCE, assert_same_outputs
from harness.program import CROSS_ENTROPY, DEADLINE_SECONDS

SIZE = (12, 10)
CLASSES = ["10", "9", "Zebra", "ant", "empty"]
# A 255th of a gray level: the interpolation's rounding, and far below any wrong weight or pixel.
PIXEL_TOLERANCE = 4e-3
TASK = {"label": "label", "loss": CROSS_ENTROPY}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    kinds = [
        ("b.jpg", "RGB"),
        ("a.PNG", "RGBA"),
        ("more/c.png", "L"),
        ("d.bmp", "RGB"),
        ("e.jpeg", "L"),
        ("f.png", "P"),
    ]
    for name in CLASSES:
        (folder / name / "more").mkdir(parents=True)
        for file, mode in kinds if name != "empty" else []:
            pixels = random.integers(0, 256, (*random.integers(5, 40, 2), 3), np.uint8)
            Image.fromarray(pixels).convert(mode).save(folder / name / file)
    (folder / "ant/notes.txt").write_text("no image")
    return folder


def keras_batch(folder, **options):
    data = keras.utils.image_dataset_from_directory(folder, image_size=SIZE, shuffle=False, batch_size=99, **options)
    images, labels = next(data.as_numpy_iterator())
    return images, labels, data


def identity(path, shape, dtype=tf.float32):
    function = tf.function(lambda x: {"x": x}).get_concrete_function(tf.TensorSpec(shape, dtype))
    tf.saved_model.save(tf.Module(), str(path), function)
    return path


def given(program, model, data, **options):
    program.succeeds("run", model, input=data, output="out.npz", **options)
    with np.load(program.folder / "out.npz") as outputs:
        return outputs["x"]


def test_pixels_are_those_of_keras(program, photos):
    expected, _, _ = keras_batch(photos)
    fixed, free = (identity(program.folder / str(size), [None, *size, 3]) for size in (SIZE, (None, None)))
    first = identity(program.folder / "first", [None, 3, *SIZE])
    for ours, theirs in [
        (given(program, fixed, photos), expected),
        (given(program, fixed, photos, batch_size=5), expected),
        (given(program.launched(2), fixed, photos, batch_size=5), expected),
        (given(program, free, photos, image_size="12x10"), expected),
        (given(program, first, photos), expected.transpose(0, 3, 1, 2)),
        ((given(program, fixed, photos, pixel_range="-1,1") + 1) * 127.5, expected),
    ]:
        np.testing.assert_allclose(ours, theirs, atol=PIXEL_TOLERANCE, rtol=0)
    program.refuses("run", free, input=photos, naming=["--image-size"])
    program.refuses("run", fixed, input=photos, image_size="3x3", naming=["another size"])


def test_gray_pixels_are_those_of_keras(program, photos):
    # TensorFlow refuses to read a color BMP as gray.
    folder = shutil.copytree(photos, program.folder / "photos", ignore=shutil.ignore_patterns("*.bmp"))
    ours = given(program, identity(program.folder / "model", [None, *SIZE, 1]), folder)
    np.testing.assert_allclose(ours, keras_batch(folder, color_mode="grayscale")[0], atol=PIXEL_TOLERANCE, rtol=0)


def test_images_in_a_column_are_decoded_and_a_string_input_gets_the_files(program, photos):
    expected, _, data = keras_batch(photos)
    files = [tf.io.read_file(path).numpy() for path in data.file_paths]
    pq.write_table(pa.table({"x": files, "note": data.file_paths}), program.folder / "t.parquet")
    ours = given(program, identity(program.folder / "model", [None, *SIZE, 3]), "t.parquet", batch_size=7)
    np.testing.assert_allclose(ours, expected, atol=PIXEL_TOLERANCE, rtol=0)

    lengths = tf.function(lambda x: {"x": tf.strings.length(x)}).get_concrete_function(tf.TensorSpec([None], tf.string))
    tf.saved_model.save(tf.Module(), str(program.folder / "lengths"), lengths)
    assert given(program, "lengths", photos, batch_size=7).tolist() == [len(file) for file in files]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((*SIZE, 3)),
        keras.layers.Conv2D(2, 3),
        keras.layers.Flatten(),
        keras.layers.Dense(5, "softmax"),
    ]
    model, path = keras.Sequential(layers), tmp_path_factory.mktemp("classifier")
    model.export(str(path), verbose=False)
    return model, path


def test_classes_and_scaling_are_those_of_keras_and_stay_with_the_model(program, photos, classifier):
    (model, path), (images, labels, data) = classifier, keras_batch(photos)
    scores = model(images / 255).numpy()
    # A rate this small leaves the weights as they are.
    training = {"output": "trained", "optimizer": "sgd", "learning_rate": 1e-30, "batch_size": 5, "pixel_range": "0,1"}
    (epoch,) = program.json_lines("train", path, data=photos, validation=photos, **TASK, **training)
    loss = pytest.approx(-np.log(scores[np.arange(len(labels)), labels]).mean(), rel=LOSS_TOLERANCE)
    assert (epoch["loss"], epoch["validation_loss"]) == (loss, loss)
    assert program.json_lines("evaluate", "trained", data=photos, **TASK)[0]["loss"] == loss

    rows = list(csv.DictReader(io.StringIO(program.succeeds("run", "trained", input=photos, batch_size=4).stdout)))
    assert [row["file"] for row in rows] == data.file_paths
    assert [row["label"] for row in rows] == [data.class_names[best] for best in scores.argmax(1)]
    single = json.loads(program.succeeds("run", "trained", input=data.file_paths[3], format="json").stdout)
    assert single["label"] == [rows[3]["label"]]


def test_a_job_trains_as_one_process(program, photos, classifier):
    options = {"data": photos, "output": "trained", "batch_size": 7, "epochs": 2, "pixel_range": "0,1", **TASK}
    alone = program.json_lines("train", classifier[1], **options)
    together = program.launched(3).json_lines("train", classifier[1], overwrite=True, **options)
    assert [epoch["loss"] for epoch in together] == pytest.approx(
        [epoch["loss"] for epoch in alone], rel=LOSS_TOLERANCE
    )


def run_in_own_folders(program, model, **options):
    """The results of a job of two processes, each of which finds its own `photos`."""
    with socket.create_server(("127.0.0.1", 0)) as vacant:
        job = {
            "RINGSTEP_ADDRESS": f"127.0.0.1:{vacant.getsockname()[1]}",
            "RINGSTEP_SIZE": "2",
            "RINGSTEP_SECRET": "7" * 64,
        }
    command, pipes = (
        program.command("run", model, input="photos", **options),
        {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE},
    )
    members = [
        subprocess.Popen(
            command, cwd=program.folder / rank, env=os.environ | job | {"RINGSTEP_RANK": rank}, text=True, **pipes
        )
        for rank in "01"
    ]
    try:
        return [member.communicate(timeout=DEADLINE_SECONDS) for member in members]
    finally:
        for member in members:
            member.kill()


def test_each_process_decodes_only_its_share_of_the_same_data(program, photos, classifier):
    sources = sorted(photos.rglob("*.jpg"))
    for place in (".", "0", "1"):
        (program.folder / place / "photos").mkdir(parents=True)
        for at in range(128):
            shutil.copy(sources[at % len(sources)], program.folder / place / f"photos/{at:03}.jpg")
    # Each member's copies of the other's images are damaged, but for the 64 whose bytes the members compare.
    for at in range(1, 128, 2):
        file = program.folder / ("1" if at % 16 < 8 else "0") / f"photos/{at:03}.jpg"
        file.write_bytes(bytes(file.stat().st_size))
    options = {"batch_size": 16, "pixel_range": "0,1", "format": "json"}
    expected = json.loads(program.succeeds("run", classifier[1], input="photos", **options).stdout)
    (out, errors), _ = run_in_own_folders(program, classifier[1], **options)
    assert out, errors
    outputs = json.loads(out)
    assert outputs.pop("file") == expected.pop("file")
    assert_same_outputs(np.float32(*outputs.values()), np.float32(*expected.values()))
    program.refuses("run", classifier[1], input="0/photos", naming=["009.jpg", "not a JPEG"])

    (program.folder / "1/photos/127.jpg").unlink()
    assert all("data differs" in errors for _, errors in run_in_own_folders(program, classifier[1], **options))
