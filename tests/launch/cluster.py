"""A private Slurm on loopback: munged, slurmctld and two nodes, each with two make-believe GPUs.

A job in the partition `main` pre-empts those in `cancel` and `requeue`, which are named for what then happens to them.
"""

import getpass
import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.launch.runs import Job, free_port, until

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=10
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=2
MessageTimeout=60
ReturnToService=2
GresTypes=gpu
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={first} CPUs=4 RealMemory=4000 Gres=gpu:2
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={second} CPUs=4 RealMemory=4000 Gres=gpu:2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=main Nodes=n1,n2 Default=YES State=UP PriorityTier=2 PreemptMode=OFF
PartitionName=cancel Nodes=n1,n2 State=UP PriorityTier=1 PreemptMode=CANCEL GraceTime=5
PartitionName=requeue Nodes=n1,n2 State=UP PriorityTier=1 PreemptMode=REQUEUE GraceTime=5
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def field(job, name):
    return re.search(rf"\b{name}=(\S*)", slurm("scontrol", "show", "job", job))[1]


@contextmanager
def cluster():
    if missing := [name for name in ("munged", "slurmctld", "slurmd", "sbatch") if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}; on Debian: apt install munge slurmctld slurmd slurm-client")
    if os.geteuid():
        pytest.skip("slurmd needs root")
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        folder = Path(name)  # not pytest's, which is too long for a socket's name
        ports = {key: free_port() for key in ("port", "first", "second")}
        host = socket.gethostname().partition(".")[0]
        text = CONFIGURATION.format(folder=folder, host=host, user=getpass.getuser(), **ports)
        (folder / "slurm.conf").write_text(text)
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        daemons = []

        def daemon(*command):
            daemons.append(Job(command, folder))
            stack.callback(daemons[-1].kill)

        def logs():
            return "\n".join(job.output for job in daemons)

        files = [f"--{part}-file={folder}/munge.{part}" for part in ("key", "pid", "seed")]
        daemon("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists, logs)
        daemon("slurmctld", "-D")
        for node in ("n1", "n2"):
            daemon("slurmd", "-D", "-N", node)

        def ready():
            assert all(job.process.poll() is None for job in daemons), logs()
            return slurm("sinfo", "-h", "-N", "-p", "main", "-o", "%t").split() == ["idle", "idle"]

        until(ready, logs)
        try:
            yield
        finally:
            slurm("scancel", "--me")
            until(lambda: not slurm("squeue", "-h"), logs)
