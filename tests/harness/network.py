"""Network namespaces that stand in for hosts, on a switch of their own, and captures of what passes between them."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest


def require(condition, reason):
    """Skips the test unless `condition` holds. CI must have everything, so there it fails."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_programs(*names):
    for name in names:
        require(shutil.which(name), f"needs {name}")


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)


@contextmanager
def running(command, **options):
    """A process with text pipes, which is killed with its process group at the end."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*map(str, command)], text=True, start_new_session=True, **pipes | options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


class Host:
    """A network namespace. It has no name, so it goes with its last process."""

    def __init__(self, stack, address=None):
        # `cat` ends when its input does, even if the tests are killed.
        holder = stack.enter_context(running(["unshare", "--net", "cat"], stdin=subprocess.PIPE))
        print(file=holder.stdin, flush=True)
        require(holder.stdout.readline(), "cannot make a network namespace")
        self.pid, self.address = holder.pid, address
        self.run("ip link set lo up")

    def command(self, *arguments):
        """The command line that runs `arguments` on this host, with no process in between."""
        return ["nsenter", f"--net=/proc/{self.pid}/ns/net", *map(str, arguments)]

    def run(self, *lines):
        subprocess.run(self.command("sh", "-ec", "\n".join(lines)), check=True)

    def sent_bytes(self):
        """All that has left this host."""
        with open(f"/proc/{self.pid}/net/dev") as table:
            return next(int(line.split()[9]) for line in table if line.split()[0] == "eth0:")

    def limit_rate(self, megabits):
        self.run(f"tc qdisc replace dev eth0 root tbf rate {megabits}mbit burst 128kb latency 50ms")

    @contextmanager
    def capture(self, interface, path):
        """Writes every packet on an interface to `path`, and checks that none was missed."""
        require_programs("tcpdump")
        options = ["-i", interface, "-n", "-U", "--immediate-mode", "-B", "262144", "-Z", "root", "-w", "-"]
        with open(path, "wb") as file, running(self.command("tcpdump", *options), stdout=file) as tcpdump:
            assert "listening on" in tcpdump.stderr.readline()
            yield
            # It drops what it has not yet written.
            size = -1
            while size != (size := os.path.getsize(path)):
                time.sleep(0.3)
            tcpdump.terminate()
            assert "\n0 packets dropped" in tcpdump.stderr.read()


class Network:
    """`hosts[i]` has the address 10.77.0.(i + 1). Nothing else can be reached from them."""

    def __init__(self, stack, count):
        self.switch = Host(stack)
        self.switch.run("ip link add switch type bridge", "ip link set switch up")
        self.hosts = [Host(stack, f"10.77.0.{index + 1}") for index in range(count)]
        for index, host in enumerate(self.hosts):
            self.switch.run(
                f"ip link add port{index} type veth peer name eth0 netns {host.pid}",
                f"ip link set port{index} master switch up",
            )
            host.run(f"ip address add {host.address}/24 dev eth0", "ip link set eth0 up")

    def cut_off(self, index):
        """Packets to and from this host vanish, and nobody is told."""
        self.switch.run(f"ip link set port{index} nomaster")

    def separate(self, *indices):
        """Packets between these hosts vanish. They still reach the others."""
        self.switch.run(*(f"ip link set port{index} type bridge_slave isolated on" for index in indices))

    def capture(self, index, path):
        """A context that writes every packet to and from this host to `path`."""
        return self.switch.capture(f"port{index}", path)


@contextmanager
def network(count):
    """A `Network` of `count` hosts. It needs root, and skips the test elsewhere."""
    require(os.geteuid() == 0, "needs root, to make network namespaces")
    require_programs("ip", "unshare", "nsenter")
    with ExitStack() as stack:
        yield Network(stack, count)
