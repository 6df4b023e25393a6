"""A throwaway Slurm, with two nodes on this machine."""

import getpass
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.e2e.jobs.cluster import NODES
from tests.rigs import eventually, free_port, program
from tests.services import process

CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
# Clusters may run side by side, and an agent finds a job's script by its id.
FirstJobId={port}00
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.sock,cred_expire={requeue_delay_s}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
KillWait=5
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
{nodes}
PartitionName=p Nodes=ALL Default=YES State=UP
"""


class Slurm:
    def __init__(self, conf):
        self.env = os.environ | {"SLURM_CONF": str(conf)}

    def __call__(self, *command, check=True, **options):
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, **options)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def cancel_everything(self):
        """Otherwise slurmstepd outlives its daemon."""
        self("scancel", "--me")
        eventually(lambda: not self("squeue", "--noheader"), pause_s=0.5)


@contextmanager
def slurm_cluster(requeue_delay_s=120):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    mungekey, munged, slurmctld, slurmd, _ = (
        program(name, "slurmctld, slurmd, slurm-client and munge", path)
        for name in ("mungekey", "munged", "slurmctld", "slurmd", "sbatch")
    )
    host = socket.gethostname().partition(".")[0]
    with tempfile.TemporaryDirectory() as name, ExitStack() as running:  # short, for the sockets in it
        folder = Path(name)
        nodes = [f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} CPUs=1" for node in NODES]
        conf = CONF.format(
            host=host,
            port=free_port(),
            user=getpass.getuser(),
            folder=folder,
            requeue_delay_s=requeue_delay_s,
            nodes="\n".join(nodes),
        )
        (folder / "slurm.conf").write_text(conf)
        for part in ("state", *NODES):
            (folder / part).mkdir()
        slurm = Slurm(folder / "slurm.conf")
        slurm(mungekey, "--create", "--keyfile", folder / "munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        running.enter_context(process([munged, "--foreground", "--force", f"--socket={folder}/munge.sock", *files]))
        eventually((folder / "munge.sock").exists)
        for daemon in ([slurmctld], *([slurmd, "-N", node] for node in NODES)):
            running.enter_context(process([*daemon, "-D"], env=slurm.env, cwd=folder))
        eventually(lambda: slurm("sinfo", "--noheader", "--format=%D %t", check=False) == "2 idle", pause_s=0.5)
        running.callback(slurm.cancel_everything)
        yield slurm
