"""Jobs that train the digits example on several hosts."""

import json
import os
from contextlib import ExitStack

import tensorflow as tf

from harness.agreement import Training
from harness.digits import MODEL, TRAIN
from harness.network import running

# 100 does not divide the rows, nor do most numbers of processes divide 100.
RECIPE = TRAIN | {"epochs": 2, "batch_size": 100, "optimizer": "sgd", "learning_rate": 0.05, "json": True}
ENDLESS = RECIPE | {"epochs": 1_000_000}
PORT = 7000
DEADLINE_SECONDS = 120


class Cluster(ExitStack):
    """Starts processes in a test's folder, which is also the home folder that all hosts share."""

    def __init__(self, program, network):
        super().__init__()
        self.program, self.network, self.hosts = program, network, network.hosts
        self.environment = {name: value for name, value in os.environ.items() if name != "RINGSTEP_SECRET"}
        self.environment["HOME"] = str(program.folder)

    def train(self, recipe=RECIPE, **options):
        return self.program.command("train", MODEL, **recipe | options)

    def start(self, host, command, variables=(), **options):
        environment = self.environment | {name: str(value) for name, value in dict(variables).items()}
        command = self.hosts[host].command(*command)
        return self.enter_context(running(command, cwd=self.program.folder, env=environment, **options))

    def place(self, rank, size):
        """The variables of a job that is started by hand."""
        return {"RINGSTEP_RANK": rank, "RINGSTEP_SIZE": size, "RINGSTEP_ADDRESS": f"{self.hosts[0].address}:{PORT}"}

    def start_job(self, hosts, command, **variables):
        """Starts rank i on the host `hosts[i]`."""
        return [self.start(host, command, self.place(rank, len(hosts)) | variables) for rank, host in enumerate(hosts)]

    def training(self, *processes, output="trained"):
        """Waits for a job's processes, and reads what it has printed and saved."""
        lines = "".join(map(finish, processes)).splitlines()
        before, after = (variables(self.program.folder / folder) for folder in (MODEL, output))
        losses = [json.loads(line)["loss"] for line in lines]
        return Training(losses, list(before), list(before.values()), [after[name] for name in before])


def finish(process):
    """The output of a process that succeeds."""
    output, messages = process.communicate(timeout=DEADLINE_SECONDS)
    assert process.returncode == 0, messages
    return output


def failure(process):
    """The messages of a process that fails."""
    _, messages = process.communicate(timeout=DEADLINE_SECONDS)
    assert process.returncode == 1, messages
    assert "panicked" not in messages
    return messages


def variables(model):
    checkpoint = tf.train.load_checkpoint(str(model / "variables/variables"))
    names = sorted(name for name, dtype in checkpoint.get_variable_to_dtype_map().items() if dtype.is_floating)
    return {name: checkpoint.get_tensor(name) for name in names}
