"""Data ten times the memory that the program may use."""

import json
import os
import resource
import subprocess
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from harness.program import DEADLINE_SECONDS

CAP = 32 << 20
WIDTH, BLOCK_ROWS = 256, 1024
ROWS = 11 * CAP // (4 * WIDTH)
TRAINING = {"label": "y", "loss": "mse", "batch_size": 256, "output": "trained", "overwrite": True, "json": True}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    module, path = tf.Module(), tmp_path_factory.mktemp("model")
    module.weights = tf.Variable(tf.linspace(-0.1, 0.1, WIDTH))
    signatures = {
        "serving_default": lambda x: {"y": tf.linalg.matvec(x, module.weights)},
        "double": lambda x: {"twice": 2 * x},
    }
    spec = tf.TensorSpec([None, WIDTH])
    tf.saved_model.save(
        module, str(path), {key: tf.function(f).get_concrete_function(spec) for key, f in signatures.items()}
    )
    return path


# One block repeats, so that the files are quick to write. The labels rise, so that the order shows in the loss.
BLOCK = np.random.default_rng(0).integers(100, 1000, (BLOCK_ROWS, WIDTH)).astype(np.float32)
LABELS = np.linspace(0, 100, ROWS, dtype=np.float32)


def write_npz(path, compression):
    with zipfile.ZipFile(path, "w", compression, compresslevel=0) as archive:
        for name, array in {"x": np.tile(BLOCK, (ROWS // BLOCK_ROWS, 1)), "y": LABELS}.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)


def write_text(path, header, spell, end):
    rows = [spell(row) for row in BLOCK.astype(int).tolist()]
    with path.open("w") as file:
        file.write(header)
        file.writelines(f"{rows[at % BLOCK_ROWS]}{label}{end}" for at, label in enumerate(LABELS.tolist()))


def write_parquet(path):
    x = pa.FixedSizeListArray.from_arrays(np.tile(BLOCK.ravel(), ROWS // BLOCK_ROWS), WIDTH)
    pq.write_table(pa.table({"x": x, "y": LABELS}), path, compression=None, use_dictionary=False)


def write_tfrecord(path):
    def example(name, values):
        feature = {name: tf.train.Feature(float_list=tf.train.FloatList(value=values))}
        return tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString()

    # Serialized messages merge when they are joined, and a float is the last four bytes of its own.
    rows, label = [example("x", row) for row in BLOCK], example("y", [0.0])[:-4]
    with tf.io.TFRecordWriter(str(path)) as writer:
        for at, value in enumerate(LABELS):
            writer.write(rows[at % BLOCK_ROWS] + label + value.tobytes())


HEADER = "".join(f"x{column}," for column in range(WIDTH)) + "y\n"
WRITERS = {
    "stored.npz": lambda path: write_npz(path, zipfile.ZIP_STORED),
    "deflated.npz": lambda path: write_npz(path, zipfile.ZIP_DEFLATED),
    "data.csv": lambda path: write_text(path, HEADER, lambda row: "".join(f"{value}," for value in row), "\n"),
    "data.jsonl": lambda path: write_text(path, "", lambda row: f'{{"x": {row}, "y": ', "}\n"),
    "data.parquet": write_parquet,
    "data.tfrecord": write_tfrecord,
}


def capped(program, *arguments, limit=resource.RLIMIT_DATA, cap=CAP, **options):
    """The output of a call under a cap that needs no root. It must leave no temporary file."""
    scratch = program.folder / "scratch"
    scratch.mkdir()
    result = subprocess.run(
        program.command(*arguments, threads=2, **options),
        cwd=program.folder,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: resource.setrlimit(limit, (cap, cap)),
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
    )
    assert result.returncode == 0, result.stderr
    scratch.rmdir()
    return result.stdout


@pytest.fixture(scope="module")
def uncapped():
    """The loss of the first format that is trained on without a cap."""
    return {}


@pytest.fixture
def large(program, request):
    path = program.folder / request.param
    WRITERS[request.param](path)
    assert path.stat().st_size > 10 * CAP
    yield path
    path.unlink()


@pytest.mark.parametrize("large", WRITERS, indirect=True)
def test_training_under_a_cap_gives_the_loss_of_training_in_memory(program, model, large, uncapped):
    if not uncapped:
        uncapped |= json.loads(program.succeeds("train", model, data=large, threads=2, **TRAINING).stdout)
    epoch = json.loads(capped(program, "train", model, data=large, **TRAINING))
    assert (epoch["loss"], epoch["examples"]) == (uncapped["loss"], ROWS)


@pytest.mark.parametrize("large", ["deflated.npz"], indirect=True)
def test_results_larger_than_a_cap_on_addresses_are_written_in_order(program, model, large):
    # The program's own code counts against this cap.
    cap = program.path.stat().st_size + 2 * CAP
    options = {"signature": "double", "batch_size": 1000, "limit": resource.RLIMIT_AS, "cap": cap}
    capped(program, "run", model, input=large, output="out.npz", **options)
    with np.load(program.folder / "out.npz") as outputs:
        assert (outputs["twice"].reshape(-1, BLOCK_ROWS, WIDTH) == 2 * BLOCK).all()
    (program.folder / "out.npz").unlink()
