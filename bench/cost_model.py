"""Checks the cost model of docs/jobs.md on network namespaces, and predicts steps for up to 1,024 hosts.

It needs root, and the packages of the tests: python -m bench.cost_model [PROGRAM]
"""

import json
import math
import os
import secrets
import statistics
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.export import forward_signatures, save
from bench.workloads import WORKLOADS
from tests.harness.network import network, running

BUCKET_BYTES = 512 << 10
MOST_ON_A_RING = 16
PAYLOAD = 0.95  # What the headers of Ethernet, IP, TCP and TLS leave of a link's rate.
ROWS_A_HOST = 32
EPOCHS = 4

# The workload, the hosts, and megabits a second. Many hosts get slow links, so that the shared cores keep up.
CHECKS: list[tuple[str, int, int | None]] = [
    *(("mlp", 2, megabits) for megabits in (None, 1000, 200)),
    *(("mlp", hosts, 1600 // hosts) for hosts in (4, 8, 16, 32, 64)),
    *((name, 2, megabits) for name in ("cnn", "lstm") for megabits in (None, 100)),
]


@dataclass(frozen=True)
class Fabric:
    hop_seconds: float
    bytes_a_second: float

    def step(self, hosts: int, compute_seconds: float, gradient_bytes: int) -> float:
        doublings = math.ceil(math.log2(hosts))
        hops = 2 * (hosts - 1 if hosts <= MOST_ON_A_RING else doublings)
        buckets = math.ceil(gradient_bytes / (BUCKET_BYTES * doublings))
        return compute_seconds + buckets * hops * self.hop_seconds + sent(hosts, gradient_bytes) / self.bytes_a_second

    def limited(self, megabits: int | None) -> "Fabric":
        rate = PAYLOAD * megabits * 1e6 / 8 if megabits else math.inf
        return Fabric(self.hop_seconds, min(self.bytes_a_second, rate))


def sent(hosts: int, gradient_bytes: int) -> float:
    """The bytes that leave each host in a step."""
    return 2 * (hosts - 1) / hosts * gradient_bytes


def job(hosts: int, megabits: int | None, arguments: list[Any]) -> tuple[list[dict[str, float]], float]:
    """The lines that a job with one process on each host prints, and the mean of the bytes that the hosts send."""
    program = Path(sys.argv[1] if sys.argv[1:] else "target/release/ringstep").resolve()
    with network(hosts) as cluster, ExitStack() as stack:
        place = {"RINGSTEP_SIZE": str(hosts), "RINGSTEP_ADDRESS": cluster.hosts[0].address}
        environment = os.environ | place | {"RINGSTEP_SECRET": secrets.token_hex(32)}
        processes = []
        for rank, host in enumerate(cluster.hosts):
            if megabits:
                host.limit_rate(megabits)
            command, variables = host.command(program, *arguments, "--json"), {"RINGSTEP_RANK": str(rank)}
            processes.append(stack.enter_context(running(command, env=environment | variables)))
        printed = ""
        for process in processes:
            output, messages = process.communicate()
            if process.returncode:
                sys.exit(messages)
            printed += output
        traffic = statistics.mean(host.sent_bytes() for host in cluster.hosts)
    return [json.loads(line) for line in printed.splitlines()], traffic


def measure_fabric() -> Fabric:
    """Two hosts swap a small tensor in one hop, and each sends all of a large one."""
    large = 1 << 20
    (hop, bulk), _ = job(2, None, ["bench", "all-reduce", "--bytes", 8, "--bytes", large])
    return Fabric(hop["microseconds"] / 1e6, large / bulk["microseconds"] * 1e6)


class Trainee:
    def __init__(self, name: str, folder: Path) -> None:
        model = WORKLOADS[name].model()
        save(folder / "model", model.variables, forward_signatures(model))
        self.name, self.folder = name, folder
        self.gradient_bytes = sum(variable.numpy().nbytes for variable in model.trainable_variables)
        self.compute_seconds, _ = self.measure(1, None, steps=100)

    def measure(self, hosts: int, megabits: int | None, steps: int) -> tuple[float, float]:
        """The seconds of a step in the median epoch after the first, and the bytes that a host sends for one."""
        x, y = WORKLOADS[self.name].examples(steps * hosts * ROWS_A_HOST)
        np.savez(self.folder / "data.npz", x=x, y=y)
        arguments: list[Any] = ["train", self.folder / "model", "--data", self.folder / "data.npz", "--threads", 1]
        arguments += ["--label", "y", "--loss", "sparse_categorical_crossentropy", "--epochs", EPOCHS]
        arguments += ["--batch-size", hosts * ROWS_A_HOST, "--output", self.folder / "trained", "--overwrite"]
        epochs, traffic = job(hosts, megabits, arguments)
        return statistics.median(epoch["seconds"] for epoch in epochs[1:]) / steps, traffic / EPOCHS / steps


def check(fabric: Fabric, folder: Path) -> None:
    trainees = {name: Trainee(name, folder / name) for name in dict.fromkeys(name for name, _, _ in CHECKS)}
    print("| Model | Hosts | Mbit/s | Predicted ms | Measured ms | Predicted kB | Measured kB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, hosts, megabits in CHECKS:
        trainee, crowding = trainees[name], max(1, hosts / len(os.sched_getaffinity(0)))
        predicted = fabric.limited(megabits).step(hosts, crowding * trainee.compute_seconds, trainee.gradient_bytes)
        seconds, traffic = trainee.measure(hosts, megabits, steps=max(3, round(0.3 / predicted)))
        times = f"{predicted * 1e3:.1f} | {seconds * 1e3:.1f}"
        volumes = f"{sent(hosts, trainee.gradient_bytes) / 1e3:,.0f} | {traffic / 1e3:,.0f}"
        print(f"| `{name}` | {hosts} | {megabits or 'unlimited'} | {times} | {volumes} |", flush=True)


def extrapolate(fabric: Fabric) -> None:
    sizes = [2, 16, 64, 256, 1024]
    print("\n| G | C | Gbit/s |", *(f"{hosts:,} hosts |" for hosts in sizes), "\n|" + "--:|" * (3 + len(sizes)))
    for megabytes, milliseconds in [(1, 10), (100, 500)]:
        for gigabits in (1, 10):
            # A switch, and the cards at both ends, add about this much to a hop.
            real = Fabric(fabric.hop_seconds + 30e-6, fabric.bytes_a_second).limited(gigabits * 1000)
            steps = (real.step(hosts, milliseconds / 1e3, megabytes * 10**6) for hosts in sizes)
            print(
                f"| {megabytes} MB | {milliseconds} ms | {gigabits} |",
                *(f"{step * 1e3:,.{int(step < 0.1)}f} |" for step in steps),
            )


def main() -> None:
    fabric = measure_fabric()
    print(f"A hop takes {fabric.hop_seconds * 1e6:.0f} µs. A core carries {fabric.bytes_a_second / 1e9:.2f} GB/s.\n")
    with tempfile.TemporaryDirectory() as folder:
        check(fabric, Path(folder))
    extrapolate(fabric)


if __name__ == "__main__":
    main()
