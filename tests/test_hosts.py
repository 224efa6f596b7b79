"""Jobs over several hosts: what crosses the network, who may join, and what happens when a host is lost."""

import fcntl
import os
import re
import secrets
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from harness.agreement import assert_same_training
from harness.jobs import ENDLESS, PORT, Cluster, failure, finish
from harness.network import network, wait_until

pytestmark = pytest.mark.usefixtures("digits")

LOSS_SECONDS = 10


@pytest.fixture
def cluster(program):
    with network(4) as hosts, Cluster(program, hosts) as cluster:
        yield cluster


@pytest.fixture
def alone(cluster):
    return cluster.training(cluster.start(0, cluster.train(output="alone")), output="alone")


def listeners(host):
    tables = (Path(f"/proc/{host.pid}/net/{name}") for name in ("tcp", "tcp6"))
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()]
    return [row[1] for row in rows if row[3] == "0A"]


def test_replicas_and_processes_are_reduced_before_they_cross_the_network(cluster, alone):
    traffic = []
    for hosts, replicas in [(range(4), 1), (range(4), 2), ([0, 1, 2, 3] * 2, 1)]:
        before = sum(host.sent_bytes() for host in cluster.hosts)
        job = cluster.start_job(hosts, cluster.train(replicas=replicas, overwrite=True))
        assert_same_training(cluster.training(*job), alone)
        traffic.append(sum(host.sent_bytes() for host in cluster.hosts) - before)
    assert max(traffic) < 1.2 * traffic[0]


def test_more_hosts_than_a_mesh_has(program, cluster, alone):
    with network(19) as hosts, Cluster(program, hosts) as many:
        assert_same_training(many.training(*many.start_job(range(19), many.train())), alone)


def test_those_who_never_come_are_named(cluster):
    variables = {"RINGSTEP_TIMEOUT_SECONDS": 3}
    present = [cluster.start(rank, cluster.train(), cluster.place(rank, 5) | variables) for rank in (0, 2)]
    for process in present:
        assert "waiting for rank 1, rank 3, rank 4 to join" in failure(process)


def test_those_who_cannot_reach_each_other_are_named(cluster):
    cluster.network.separate(1, 2)
    for process in cluster.start_job(range(4), cluster.train()):
        assert re.search(r"rank 2 \S+ cannot reach rank 1 \S+: 10\.77\.0\.2", failure(process))


GARBAGE = """
import contextlib, random, signal, socket, sys
address = sys.argv[1], int(sys.argv[2])
idle = [socket.create_connection(address) for _ in range(300)]
for garbage in [b"GET / HTTP/1.1\\r\\n\\r\\n", bytes(96), *map(random.Random(0).randbytes, [1, 95, 96, 97, 1 << 20])]:
    with socket.create_connection(address) as connection, contextlib.suppress(ConnectionError):
        connection.sendall(garbage)
print(flush=True)
signal.pause()
"""


def test_strangers_cannot_join_or_disturb_a_job(cluster, alone, tmp_path):
    secret = {"RINGSTEP_SECRET": secrets.token_hex(32)}
    first = cluster.start(0, cluster.train(), cluster.place(0, 2) | secret)
    wait_until(lambda: listeners(cluster.hosts[0]), "rank 0 to listen")
    others = [{"RINGSTEP_SECRET": secrets.token_hex(32)}, {"HOME": tmp_path / "elsewhere"}]
    for stranger in [cluster.start(1, cluster.train(), cluster.place(1, 2) | other) for other in others]:
        assert re.search("does not hold the secret .* RINGSTEP_SECRET", failure(stranger))
    assert cluster.start(2, [sys.executable, "-c", GARBAGE, cluster.hosts[0].address, PORT]).stdout.readline()
    second = cluster.start(1, cluster.train(), cluster.place(1, 2) | secret | {"HOME": tmp_path / "elsewhere"})
    assert_same_training(cluster.training(first, second), alone)


def test_a_capture_shows_no_tensor_bytes(cluster, tmp_path):
    size, secret = 1 << 16, secrets.token_hex(32)
    bench = cluster.program.command("bench", "all-reduce", bytes=size)
    # What rank 0 sums, over and over.
    tensor = np.arange(1, 9, dtype=np.float32).tobytes()

    def captured(hosts, capture):
        with capture(tmp_path / "packets"):
            for process in cluster.start_job(hosts, bench, RINGSTEP_TRANSPORT="tcp", RINGSTEP_SECRET=secret):
                finish(process)
        packets = (tmp_path / "packets").read_bytes()
        assert len(packets) > 100 * size
        assert secret.encode() not in packets
        return packets

    assert tensor in captured([0, 0], lambda path: cluster.hosts[0].capture("lo", path))
    assert tensor not in captured([0, 1], lambda path: cluster.network.capture(1, path))


# Ranks 2 and 4 share a host, and so memory.
LOSSES = {
    "killed": (lambda cluster, job: job[4].kill(), [4], r"lost rank 4\b"),
    "frozen": (lambda cluster, job: job[4].send_signal(signal.SIGSTOP), [4], r"lost rank 4\b.*no heartbeat"),
    "cut off": (lambda cluster, job: cluster.network.cut_off(0), [0], r"lost rank 0\b.*no heartbeat"),
    "separated": (lambda cluster, job: cluster.network.separate(1, 3), [], r"lost rank [13]\b.*no heartbeat"),
}


def test_a_lost_peer_is_named_by_all_survivors_in_time(program):
    def check(name):
        harm, victims, pattern = LOSSES[name]
        with network(4) as hosts, Cluster(program, hosts) as cluster:
            job = cluster.start_job([0, 1, 2, 3, 2], cluster.train(ENDLESS, output=name))
            assert job[0].stdout.readline()
            wait_until(lambda: not any(map(listeners, cluster.hosts)), "a running job to stop listening", seconds=1)
            harm(cluster, job)
            start = time.monotonic()
            for rank, process in enumerate(job):
                assert rank in victims or re.search(pattern, failure(process)), (name, rank)
            assert time.monotonic() - start < LOSS_SECONDS, name

    with network(0), ThreadPoolExecutor() as threads:
        list(threads.map(check, LOSSES))


def start_stalled(cluster, **variables):
    """A job whose rank 0 is alive, but stuck outside any collective until the pipe that is returned is read."""
    reader, writer = os.pipe()
    os.write(writer, b"\n" * fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096))
    job = [
        cluster.start(host, cluster.train(), cluster.place(rank, 3) | variables, **{} if rank else {"stdout": writer})
        for rank, host in enumerate([0, 0, 1])
    ]
    os.close(writer)

    def is_stuck():
        # The arguments of the system call that it waits in: a write to descriptor 1.
        return Path(f"/proc/{job[0].pid}/syscall").read_text().split()[1:2] == ["0x1"]

    wait_until(is_stuck, "rank 0 to print")
    return job, cluster.enter_context(os.fdopen(reader))


def test_a_slow_peer_is_not_taken_for_dead(cluster):
    job, output = start_stalled(cluster, RINGSTEP_SILENCE_SECONDS=1.5)
    time.sleep(5)
    assert [process.poll() for process in job] == [None] * 3
    assert output.read().count("loss") == 2
    for process in job:
        finish(process)


def test_a_busy_survivor_names_a_killed_peer_too(cluster):
    (busy, neighbour, victim), _ = start_stalled(cluster)
    victim.kill()
    start = time.monotonic()
    assert all("lost rank 2" in failure(process) for process in (busy, neighbour))
    assert time.monotonic() - start < LOSS_SECONDS
