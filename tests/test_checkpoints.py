"""Training survives signals, killed workers and a full disk, and ends with the bits of an unbroken run."""

import json
import os
import random
import re
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from harness.agreement import Training, assert_same_updates
from harness.network import require
from harness.program import CROSS_ENTROPY, DEADLINE_SECONDS, contents
from harness.subject import Recipe, Subject

ROWS, BATCH, STEPS, CLASSES = 40, 12, 4, 3
RANDOM = np.random.default_rng(0)
ARRAYS = {"x": RANDOM.normal(size=(ROWS, 6)).astype(np.float32), "y": RANDOM.integers(CLASSES, size=ROWS)}
# A pipe of the least size holds far fewer lines than this, so a training whose lines are not read cannot end.
EPOCHS, PIPE_BYTES = 150, 4096
BY_LABEL = {"label": "y", "loss": CROSS_ENTROPY}
WEIGHTS = "variables/variables.data-00000-of-00001"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Legacy Keras's dropout draws from a stream that no variable holds, and Keras 3's from a variable."""
    folder = tmp_path_factory.mktemp("models")

    def network(library):
        library.utils.set_random_seed(0)
        layers, x = library.layers, library.Input((6,), name="x")
        hidden = layers.Dropout(0.3)(layers.BatchNormalization()(layers.Dense(64, "tanh")(x)))
        return library.Model(x, layers.Dense(CLASSES)(hidden))

    network(tf_keras).save(folder / "legacy")
    subject = Subject(folder, network(keras), {"x": ARRAYS["x"]}, ARRAYS["y"])
    return {"legacy": folder / "legacy", "step": subject.exported_step(Recipe("adam"))}


class Job:
    """One `ringstep train` command, which is run again and again."""

    def __init__(self, program, model, processes=None, **options):
        self.program, self.model = program.launched(processes) if processes else program, model
        data = program.npz("data.npz", **ARRAYS)
        self.options = {"data": data, "batch_size": BATCH, "epochs": EPOCHS, "output": "trained"} | options
        self.output, self.partial = program.folder / "trained", program.folder / "trained.partial"

    def command(self, **options):
        return self.program.command("train", self.model, **self.options | options, json=True)

    @contextmanager
    def running(self, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "pipesize": PIPE_BYTES, "bufsize": 0}
        with subprocess.Popen(self.command(**options), cwd=self.program.folder, process_group=0, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def interrupt(self, send=lambda process: process.terminate(), after=1):
        """Has it stop after some epochs, and returns their reports and its messages."""
        with self.running() as process:
            lines = [process.stdout.readline() for _ in range(after)]
            send(process)
            # A job may take many small steps to agree on the last, so its lines are read slowly.
            while (line := process.stdout.readline()) != b"":
                lines.append(line)
                time.sleep(0.002)
            assert process.wait(DEADLINE_SECONDS) == 1
            return reports(lines), process.stderr.read().decode()

    def finish(self, **options):
        """The reports and the messages of a run to the end, and the bits of its result, which it then removes."""
        result = self.program.succeeds("train", self.model, **self.options | options, json=True)
        assert not self.partial.exists()
        weights = (self.output / WEIGHTS).read_bytes()
        shutil.rmtree(self.output)
        return reports(result.stdout.splitlines()), result.stderr, weights

    def stored_steps(self):
        return max((int(path.name.removeprefix("step-")) for path in self.partial.glob("step-*")), default=0)

    def refuses(self, naming, **options):
        self.program.refuses("train", self.model, **self.options | options, naming=naming)


def reports(lines):
    return [json.loads(line) | {"seconds": None} for line in lines]


def workers(launcher):
    """The processes that a launcher has started so far, in the order of their ranks."""
    return [int(pid) for pid in Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()]


def steps_in(message, verb):
    epoch, step = map(int, re.search(rf"{verb} after epoch (\d+), step (\d+)", message).groups())
    return (epoch - 1) * STEPS + step


def test_a_mutable_table_is_resumed(program):
    module = tf.Module()
    module.seen, module.scale = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0), tf.Variable(1.0)

    def step(y):
        counts = module.seen.lookup(y)
        module.seen.insert(y, counts + 1)
        return {"loss": module.scale.assign_add(tf.reduce_mean(counts))}

    tf.saved_model.save(
        module, program.folder / "model", tf.function(step).get_concrete_function(tf.TensorSpec([None], tf.int64, "y"))
    )
    job = Job(program, "model", step="serving_default", ignore="x", epochs=2 * EPOCHS)
    weights = job.finish()[2]
    job.interrupt()
    assert job.finish()[2] == weights


SENDERS = {
    "sigterm": lambda process: process.terminate(),
    "ctrl_c": lambda process: os.killpg(process.pid, signal.SIGINT),
    "sigterm_to_the_last_worker": lambda process: os.kill(workers(process)[-1], signal.SIGTERM),
}


@pytest.mark.parametrize(
    ("model", "processes", "sender"),
    [
        ("legacy", None, "sigterm"),
        ("step", None, "ctrl_c"),
        ("legacy", 3, "ctrl_c"),
        ("step", 2, "sigterm"),
        ("legacy", 2, "sigterm_to_the_last_worker"),
    ],
)
def test_a_signal_loses_no_step(program, models, model, processes, sender):
    method = {"step": "train_step"} if model == "step" else BY_LABEL | {"schedule": "cosine_decay", "warmup_steps": 9}
    job = Job(program, models[model], processes, **method, epochs=2 * EPOCHS, validation="data.npz")
    expected, _, weights = job.finish()

    first, message = job.interrupt(SENDERS[sender])
    assert message.count("interrupted") == 1
    assert "trained.partial" in message
    assert not job.output.exists()
    rest, resumed, resumed_weights = job.finish()
    assert steps_in(resumed, "resuming") == steps_in(message, "interrupted")
    assert first + rest == expected
    assert resumed_weights == weights


def test_ctrl_c_ends_a_stuck_training_when_it_comes_again(program, models):
    with Job(program, models["legacy"], **BY_LABEL, threads=1).running() as process:
        process.stdout.readline()
        # With no room in its pipe, it is stuck in printing a line.
        with open(f"/proc/{process.pid}/fd/1", "wb", buffering=0) as pipe:
            os.set_blocking(pipe.fileno(), False)
            while pipe.write(b" "):
                pass
        while Path(f"/proc/{process.pid}/stat").read_text().split()[2] != "S":
            time.sleep(0.01)
        while process.poll() is None:
            process.send_signal(signal.SIGINT)
            time.sleep(0.1)
        assert process.returncode == -signal.SIGINT


def test_early_stopping_remembers_its_best_epoch(program, models):
    held = program.npz("held.npz", x=ARRAYS["x"], y=(ARRAYS["y"] + 1) % CLASSES)
    job = Job(program, models["legacy"], **BY_LABEL, validation=held, patience=EPOCHS, epochs=10 * EPOCHS)
    expected, message, weights = job.finish()
    best = int(re.search(r"best epoch, (\d+)", message)[1])
    assert len(expected) == best + EPOCHS

    first, _ = job.interrupt(after=best + 1)
    rest, _, resumed_weights = job.finish()
    assert (first + rest, resumed_weights) == (expected, weights)


def freeze_within_a_checkpoint(pid, job):
    """Stops rank 0 at random moments, and leaves it stopped at the first that falls within a checkpoint, if any."""
    for _ in range(500):
        os.kill(pid, signal.SIGSTOP)
        while Path(f"/proc/{pid}/stat").read_text().split()[2] != "T":
            time.sleep(1e-4)
        if (job.partial / "incomplete").exists():
            return
        os.kill(pid, signal.SIGCONT)
        time.sleep(1e-4)


def test_fifty_killed_workers_cost_a_checkpoint_interval_each_and_no_bit(program, models):
    """With an interval of 0 a checkpoint follows each step, so no kill may cost a step that was reported."""
    job = Job(program, models["legacy"], 3, **BY_LABEL, epochs=20 * EPOCHS)
    expected, _, weights = job.finish()

    chance, kills, torn = random.Random(0), 0, 0
    while kills < 50 or torn < 10:
        stored = job.stored_steps()
        with job.running(checkpoint_seconds=0) as launcher:
            # Some die while the job starts or resumes.
            lines = [launcher.stdout.readline() for _ in range(chance.choice([0, 1, 1, 1, 2]))]
            time.sleep(chance.uniform(0, 0.01))
            if not (started := workers(launcher)):
                continue
            if (victim := chance.choice(started)) == started[0] and lines:
                freeze_within_a_checkpoint(victim, job)
            os.kill(victim, signal.SIGKILL)
            if not lines:
                # The others would wait for it to join.
                launcher.kill()
            rest, message = launcher.communicate(timeout=DEADLINE_SECONDS)
        kills, torn = kills + 1, torn + (bool(lines) and (job.partial / "incomplete").exists())
        seen = reports(lines + rest.splitlines())
        assert all(report == expected[report["epoch"] - 1] for report in seen)
        if seen:
            assert stored == (steps_in(message.decode(), "resuming") if stored else 0)
            assert job.stored_steps() >= seen[-1]["epoch"] * STEPS
        assert job.stored_steps() >= stored
        assert not job.output.exists()
    assert job.finish()[2] == weights


def test_the_launcher_resumes_a_job_that_lost_a_worker(program, models):
    job = Job(program, models["legacy"], 2, **BY_LABEL)
    weights = job.finish()[2]
    job.program.prefix = ("launch", "-n", "2", "--max-restarts", "1", "--")
    with job.running(checkpoint_seconds=0) as launcher:
        launcher.stdout.readline()
        os.kill(workers(launcher)[1], signal.SIGKILL)
        assert b"resuming" in launcher.communicate(timeout=DEADLINE_SECONDS)[1]
    assert (launcher.returncode, (job.output / WEIGHTS).read_bytes()) == (0, weights)


def test_each_state_that_a_kill_can_leave_is_resumed(program, models):
    job = Job(program, models["legacy"], **BY_LABEL)
    weights = job.finish()[2]
    job.interrupt()
    older = shutil.copytree(job.partial, program.folder / "older")
    job.interrupt(after=2)
    newest = job.stored_steps()
    shutil.copytree(older, job.partial, dirs_exist_ok=True)
    torn = shutil.copytree(job.partial / f"step-{newest}", job.partial / "incomplete")
    (torn / "state.index").write_bytes(b"half")

    _, message, resumed_weights = job.finish()
    assert (steps_in(message, "resuming"), resumed_weights) == (newest, weights)


@pytest.mark.parametrize(("before", "after"), [((3, 1), (None, 2)), ((None, 1), (2, 3))], ids=str)
def test_any_number_of_workers_resumes(program, models, before, after):
    def variables(folder):
        return [variable.numpy() for variable in tf.saved_model.load(str(folder)).variables]

    def job(processes, replicas, **options):
        return Job(program, models["legacy"], processes, **BY_LABEL, replicas=replicas, optimizer="sgd", **options)

    program.succeeds("train", models["legacy"], **job(None, 1, output="unbroken").options)
    job(*before).interrupt()
    second = job(*after)
    assert "resuming" in second.program.succeeds("train", second.model, **second.options).stderr
    initial = variables(second.model)
    trainings = [Training([], initial, initial, variables(program.folder / it)) for it in ("trained", "unbroken")]
    assert_same_updates(*trainings)


def run_apart(program, folders, commands):
    """Runs one rank of a job in each folder, as on hosts that share none, and returns each one's result."""
    job = {"RINGSTEP_LAUNCH_SIZE": str(len(folders)), "RINGSTEP_LAUNCH_SECRET": os.urandom(32).hex()}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    ranks = [
        subprocess.Popen(command, cwd=folder, env=os.environ | job | {"RINGSTEP_LAUNCH_RANK": str(rank)}, **pipes)
        for rank, (folder, command) in enumerate(zip(folders, commands, strict=True))
    ]
    try:
        return [(*rank.communicate(timeout=DEADLINE_SECONDS), rank.returncode) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.fixture
def hosts(program):
    folders = [program.folder, program.folder / "second", program.folder / "third"]
    for folder in folders[1:]:
        folder.mkdir()
    return folders


def test_only_rank_0_needs_the_checkpoint_and_only_it_prints_and_writes(program, models, hosts):
    launched = Job(program, models["legacy"], 3, **BY_LABEL, replicas=1, patience=EPOCHS, epochs=2 * EPOCHS)
    weights = launched.finish()[2]
    launched.interrupt(after=2)

    command = Job(program, models["legacy"], **launched.options).command(logdir="logs")
    (_, message, code), *others = run_apart(program, hosts, [command] * 3)
    assert code == 0
    assert "resuming" in message
    assert (launched.output / WEIGHTS).read_bytes() == weights
    assert others == [("", "", 0)] * 2
    assert not any(contents(folder) for folder in hosts[1:])


@pytest.mark.parametrize("difference", ["data", "model", "learning_rate"])
def test_members_that_differ_are_named(program, models, hosts, difference):
    job, other = (Job(program, models["legacy"], **BY_LABEL) for _ in range(2))
    if difference == "model":
        program.succeeds("train", job.model, **job.options | {"epochs": 1, "output": "other"})
        other.model = program.folder / "other"
    elif difference == "data":
        other.options["data"] = program.npz("other.npz", x=ARRAYS["x"], y=ARRAYS["y"][::-1])
    else:
        other.options["learning_rate"] = 0.5
    named = "learning_rate is 0.5 and not 0.001" if difference == "learning_rate" else f"of the {difference} differs"
    for output, message, code in run_apart(program, hosts, [job.command(), job.command(), other.command()]):
        assert (output, code) == ("", 1)
        assert re.search(f"rank 2 does not train as rank 0 does: .*{named}", message)
    assert not job.partial.exists()


@pytest.mark.parametrize("processes", [None, 2])
def test_a_checkpoint_of_another_training_is_refused_and_kept(program, models, processes):
    job = Job(program, models["legacy"], processes, **BY_LABEL)
    job.interrupt()
    other = program.npz("other.npz", x=ARRAYS["x"] + 1, y=ARRAYS["y"])
    job.refuses(["trained.partial", "content of the data differs", "remove"], data=other)
    job.refuses(["seed is 1 and not 0", "global_clipnorm is 2.0 and not unset"], seed=1, global_clipnorm=2)
    job.refuses(["batch_size is 8 and not 12"], batch_size=8, overwrite=True)


def test_a_damaged_checkpoint_is_refused_and_kept(program, models):
    job = Job(program, models["legacy"], **BY_LABEL)
    job.interrupt()
    for path in sorted(job.partial.glob("step-*/*")):
        whole = path.read_bytes()
        for damaged in (whole[: len(whole) // 2], whole[:40] + bytes([whole[40] ^ 1]) + whole[41:], b""):
            path.write_bytes(damaged)
            job.refuses(["cannot resume from trained.partial", re.escape(path.name)])
        path.write_bytes(whole)
    assert tf.train.load_checkpoint(str(path.with_name("state"))).get_tensor("format") == 1


def test_a_folder_of_other_files_is_left_alone(program, models):
    job = Job(program, models["legacy"], **BY_LABEL)
    job.partial.mkdir()
    (job.partial / "thesis.txt").write_text("the only copy")
    job.refuses(["trained.partial", "thesis.txt"])


def test_two_runs_cannot_share_a_folder(program, models):
    job = Job(program, models["legacy"], **BY_LABEL)
    with job.running() as first:
        first.stdout.readline()
        job.refuses(["trained.partial", "another training"])
        first.communicate(timeout=DEADLINE_SECONDS)
        assert first.returncode == 0


FULL_DISK = """
mount -t tmpfs -o size=1m tmpfs disk || exit
cp -r trained.partial disk/
cat /dev/zero > disk/filler
truncate -s -8K disk/filler
{command} 2> full.txt && exit 1
cp -r disk/trained.partial kept
rm disk/filler
{command} && cp -r disk/trained trained
"""


@pytest.mark.parametrize("interval", [0, 1000], ids=["at_a_checkpoint", "at_the_end"])
def test_a_full_disk_keeps_the_last_checkpoint(program, models, interval):
    unshare = ["unshare", "--map-root-user", "--mount"]
    require(subprocess.run([*unshare, "true"]).returncode == 0, "cannot make a mount namespace")
    job = Job(program, models["legacy"], 2, **BY_LABEL, epochs=2 * EPOCHS)
    weights = job.finish()[2]
    job.interrupt()

    (program.folder / "disk").mkdir()
    script = FULL_DISK.format(command=shlex.join(job.command(output="disk/trained", checkpoint_seconds=interval)))
    command = [*unshare, "sh", "-c", script]
    subprocess.run(command, cwd=program.folder, stdout=subprocess.DEVNULL, check=True, timeout=DEADLINE_SECONDS)
    assert "No space left on device" in (program.folder / "full.txt").read_text()
    kept, stored = contents(program.folder / "kept"), contents(job.partial)
    assert {name: content for name, content in kept.items() if name.name != "result"} == stored
    assert (job.output / WEIGHTS).read_bytes() == weights
