"""A worker and its client on two hosts: what a capture between them shows, and what a bad network does."""

import os
import struct
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from harness.network import network, running

SECRET = {"RINGSTEP_SECRET": "what the two hosts of this test share"}
# Four of the floats that the client sends, and of those that it gets back.
VALUE = struct.unpack("f", struct.pack("f", 1234.5678))[0]
SENT, RETURNED = (struct.pack("f", value) * 4 for value in (VALUE, VALUE * VALUE))
FLOATS = 100_000


@contextmanager
def worker_on(host, ringstep, address):
    with running(host.command(ringstep, "worker", "--listen", address), env=os.environ | SECRET) as worker:
        assert "listening on" in worker.stdout.readline()
        yield worker


@pytest.fixture
def client(ringstep):
    """Starts a program on the first host that calls the worker on the second for some seconds."""

    def start(hosts, seconds=0, floats=FLOATS, secret=SECRET):
        command = [ringstep.parent / "examples/time_remote_call", f"{hosts[1].address}:2222", floats, seconds]
        return running(hosts[0].command(*command), env=os.environ | secret)

    return start


def test_a_capture_shows_no_tensor_bytes(ringstep, client, tmp_path):
    with network(2) as net, worker_on(net.hosts[1], ringstep, "0.0.0.0:2222"):
        with net.capture(1, tmp_path / "calls"), client(net.hosts) as calls:
            assert calls.wait(60) == 0, calls.stderr.read()
        packets = (tmp_path / "calls").read_bytes()
        assert len(packets) > 4 * 4 * FLOATS
        assert not any(plain in packets for plain in (SENT, RETURNED, b"Squared", SECRET["RINGSTEP_SECRET"].encode()))

        # The same capture does see those bytes when a stranger sends them plainly to the same port.
        send = f"import socket; socket.create_connection(({net.hosts[1].address!r}, 2222)).sendall({SENT!r})"
        with net.capture(1, tmp_path / "plain"):
            subprocess.run(net.hosts[0].command(sys.executable, "-c", send), check=True)
        assert SENT in (tmp_path / "plain").read_bytes()


def test_another_host_needs_the_secret_and_an_open_address(ringstep, client):
    with network(2) as net:
        wrong = {"RINGSTEP_SECRET": "something else that is just as long"}
        with worker_on(net.hosts[1], ringstep, "0.0.0.0:2222"), client(net.hosts, secret=wrong) as calls:
            assert calls.wait(60) == 1
            assert "Unauthenticated" in calls.stderr.read()
        with worker_on(net.hosts[1], ringstep, "2222"), client(net.hosts) as calls:
            assert calls.wait(60) == 1
            assert "refused" in calls.stderr.read()


def test_both_sides_of_a_partition_name_the_other(ringstep, client):
    with (
        network(2) as net,
        worker_on(net.hosts[1], ringstep, "0.0.0.0:2222") as worker,
        client(net.hosts, 600) as calls,
    ):
        assert calls.stderr.readline() == "connected\n"
        net.cut_off(1)
        cut = time.monotonic()
        assert "lost /job:worker/replica:0/task:0 at 10.77.0.2:2222" in calls.stderr.read()
        assert "serving" in worker.stderr.readline()
        assert "lost the client at 10.77.0.1" in worker.stderr.readline()
        assert time.monotonic() - cut < 10


def test_a_transfer_may_take_longer_than_a_silence(ringstep, client):
    with network(2) as net, worker_on(net.hosts[1], ringstep, "0.0.0.0:2222"):
        # The first call sends 5 MB, which takes 10 seconds.
        net.hosts[0].limit_rate(4)
        with client(net.hosts, floats=1_250_000) as calls:
            assert calls.stderr.readline() == "connected\n"
