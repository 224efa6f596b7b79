"""The same command line trains and runs as one process does, under each real launcher."""

import json
import os
import select
import shlex
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest

from harness.agreement import assert_same_outputs, assert_same_training
from harness.digits import MODEL, TASK
from harness.jobs import ENDLESS, Cluster, failure, finish
from harness.network import network, require, require_programs, wait_until
from harness.slurm import slurm

pytestmark = pytest.mark.usefixtures("digits")


@pytest.fixture(scope="module")
def hosts():
    with network(3) as hosts:
        yield hosts


@pytest.fixture
def cluster(program, hosts):
    with Cluster(program, hosts) as cluster:
        yield cluster


@pytest.fixture
def alone(cluster):
    return cluster.training(cluster.start(0, cluster.train(output="alone")), output="alone")


@pytest.fixture(scope="module")
def scheduler(hosts):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, slurm(hosts.hosts[0], Path(folder)) as variables:
        yield variables


def remote_shell(cluster):
    """A stand-in for `ssh HOST COMMAND`, with which MPI starts its daemons on our hosts."""
    lines = ["#!/bin/sh", 'while [ "${1#-}" != "$1" ]; do shift; done', "host=$1", "shift", "case $host in"]
    for index, host in enumerate(cluster.hosts):
        enter = shlex.join(host.command("unshare", "--uts", "sh", "-c"))
        lines.append(f'{host.address}) exec {enter} "hostname host{index}; $*";;')
    path = cluster.program.folder / "remote-shell"
    path.write_text("\n".join([*lines, "esac", ""]))
    path.chmod(0o700)
    return path


def open_mpi(cluster, count, hosts=()):
    require_programs("mpirun.openmpi")
    command = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", count]
    if hosts:
        command += ["--host", ",".join(cluster.hosts[index].address + ":2" for index in hosts), "--map-by", "node"]
        command += ["--mca", "plm_rsh_agent", remote_shell(cluster), "--mca", "rtc", "^hwloc"]
    return command


def hydra(cluster, count, hosts=()):
    require_programs("mpiexec.hydra")
    command = ["mpiexec.hydra", "-n", count]
    if hosts:
        command += ["-hosts", ",".join(cluster.hosts[index].address for index in hosts), "-iface", "eth0"]
        command += ["-launcher", "ssh", "-launcher-exec", remote_shell(cluster)]
    return command


def torchrun(*options):
    python = os.environ.get("RINGSTEP_PYTHON_TORCH")
    require(python, "needs RINGSTEP_PYTHON_TORCH, which `cargo xtask pytest` sets")
    return [shutil.which("torchrun", path=Path(python).parent), "--no-python", *options]


def lone_torchrun(cluster, count):
    return torchrun("--nproc-per-node", count, "--master-addr", "127.0.0.1")


def tf_config(cluster, kind, index):
    chief, *workers = (f"{host.address}:2222" for host in cluster.hosts)
    spec = {"chief": [chief], "worker": workers, "ps": ["ps:2222"], "evaluator": ["evaluator:2222"]}
    return {"TF_CONFIG": json.dumps({"cluster": spec, "task": {"type": kind, "index": index}, "environment": "cloud"})}


@pytest.mark.parametrize("launcher", [open_mpi, hydra])
def test_mpi_on_hosts_that_share_a_home_folder(cluster, alone, launcher):
    sent = cluster.hosts[2].sent_bytes()
    job = cluster.start(0, [*launcher(cluster, 4, hosts=[1, 2]), *cluster.train()])
    assert_same_training(cluster.training(job), alone)
    assert cluster.hosts[2].sent_bytes() - sent > 10 * sum(variable.nbytes for variable in alone.before)
    assert not list((cluster.program.folder / ".ringstep/jobs").iterdir())


@pytest.mark.parametrize("launcher", [open_mpi, hydra])
def test_two_mpi_jobs_at_once_and_a_killed_ones_file_do_not_mix(cluster, alone, launcher):
    posters = cluster.program.folder / ".ringstep/jobs"

    def start(name):
        """A job whose rank 1 comes only when there is a file `go`."""
        script = 'until [ "$OMPI_COMM_WORLD_RANK$PMI_RANK" = 0 ] || [ -e go ]; do sleep 0.05; done; exec "$@"'
        count = len(list(posters.glob("*")))
        job = cluster.start(0, [*launcher(cluster, 2), "sh", "-c", script, "-", *cluster.train(output=name)])
        wait_until(lambda: len(list(posters.glob("*"))) > count, "rank 0 to post its address")
        return job

    killed = start("killed")
    killed.terminate()
    killed.communicate()
    jobs = {name: start(name) for name in ("first", "second")}
    (cluster.program.folder / "go").touch()
    for name, job in jobs.items():
        assert_same_training(cluster.training(job, output=name), alone)
    assert len(list(posters.iterdir())) == 1


def test_torchrun_on_two_hosts(cluster, alone):
    options = ["--nnodes", 2, "--nproc-per-node", 2, "--master-addr", cluster.hosts[0].address, "--node-rank"]
    agents = [cluster.start(node, [*torchrun(*options, node), *cluster.train()]) for node in range(2)]
    assert_same_training(cluster.training(*agents), alone)


@pytest.mark.parametrize("launcher", [open_mpi, hydra, lone_torchrun])
def test_workers_die_with_their_launcher(cluster, launcher):
    script = 'read pid rest </proc/self/stat; echo $pid; exec "$@" >&2'
    job = cluster.start(0, [*launcher(cluster, 2), "sh", "-c", script, "-", *cluster.train(ENDLESS)])
    workers = [os.pidfd_open(int(job.stdout.readline())) for _ in range(2)]
    next(line for line in job.stderr if '"loss"' in line)
    job.kill()
    for worker in workers:
        has_ended = select.select([worker], [], [], 10)[0]
        if not has_ended:
            signal.pidfd_send_signal(worker, signal.SIGKILL)
        os.close(worker)
        assert has_ended


def test_tf_config(cluster, alone):
    tasks = [(2, "worker", 1), (1, "worker", 0), (0, "chief", 0)]
    processes = [cluster.start(host, cluster.train(), tf_config(cluster, *task)) for host, *task in tasks]
    for kind, advice in [("ps", "remove the ps tasks"), ("evaluator", "--validation")]:
        assert advice in failure(cluster.start(0, cluster.train(), tf_config(cluster, kind, 0)))
    assert_same_training(cluster.training(*processes), alone)


def test_only_rank_0_reports_an_evaluation(cluster):
    command = cluster.program.command("evaluate", MODEL, json=True, **TASK)
    lone = json.loads(finish(cluster.start(0, command)))
    assert json.loads(finish(cluster.start(0, [*hydra(cluster, 3), *command]))) == pytest.approx(lone, rel=1e-5)


def test_srun(cluster, scheduler, alone):
    names = ["first", "second"]
    jobs = [cluster.start(0, ["srun", "-n", 3, *cluster.train(output=name)], scheduler) for name in names]
    for name, job in zip(names, jobs, strict=True):
        assert_same_training(cluster.training(job, output=name), alone)


@pytest.mark.parametrize("allocator", ["sbatch", "salloc"])
def test_in_an_allocation_a_lone_command_runs_alone_and_srun_makes_a_job(cluster, scheduler, allocator):
    run = shlex.join(cluster.program.command("run", MODEL, input="digits/test.csv", ignore="digit", format="json"))
    script = f"{run} >lone && srun {run} >shared"
    command = ["--wait", "--wrap", script] if allocator == "sbatch" else ["sh", "-c", script]
    finish(cluster.start(0, [allocator, "-n", 3, *command], scheduler))
    lone, shared = (json.loads((cluster.program.folder / name).read_text()) for name in ("lone", "shared"))
    assert lone.keys() == shared.keys()
    for name in lone:
        assert_same_outputs(np.array(shared[name]), np.array(lone[name]))
