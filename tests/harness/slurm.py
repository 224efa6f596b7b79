"""A real Slurm of one node. It runs from a private folder, in namespaces of its own."""

import os
import socket
import subprocess
from contextlib import contextmanager

from harness.network import require_programs, running, wait_until

CONFIGURATION = """
ClusterName=test
SlurmctldHost={hostname}({address})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
LaunchParameters=use_interactive_step
NodeName=node1 NodeHostname={hostname} NodeAddr={address} CPUs=8
PartitionName=all Nodes=node1 Default=YES
"""

DAEMONS = """
mkdir state spool
head -c 128 /dev/urandom > munge.key
chmod 600 munge.key
munged --foreground --force --socket="$PWD/munge.socket" --key-file=munge.key --pid-file=munged.pid --seed-file=seed &
until [ -S munge.socket ]; do sleep 0.05; done
slurmctld -D &
slurmd -D -N node1 &
wait
"""


@contextmanager
def slurm(host, folder):
    """Gives the variables with which Slurm's commands, run on `host`, reach it."""
    require_programs("munged", "slurmctld", "slurmd", "srun")
    configuration = folder / "slurm.conf"
    hostname = socket.gethostname().split(".")[0]
    configuration.write_text(CONFIGURATION.format(hostname=hostname, address=host.address, folder=folder))
    variables = {"SLURM_CONF": str(configuration)}
    environment = os.environ | variables

    def is_idle():
        state = subprocess.run(host.command("sinfo", "-ho", "%t"), env=environment, capture_output=True, text=True)
        return state.stdout.strip() == "idle"

    # All that the daemons start ends with the first process of their namespace.
    command = host.command("unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-ec", DAEMONS)
    with open(folder / "log", "w") as log, running(command, cwd=folder, env=environment, stdout=log, stderr=log):
        wait_until(is_idle, f"Slurm's node; see {log.name}")
        yield variables
