"""Slurm suspends a job by freezing its cgroup, which a process's own state does not show."""

import pytest

from collectors.jobs.process import Process
from collectors.jobs.rank import SILENT_S, Rank
from tests.collectors.jobs.conftest import PROC

TASK_V2 = "/system.slice/slurmstepd.scope/job_7/step_0/user/task_0"
STEP_V1 = "/slurm/uid_1000/job_7/step_0"
V1 = f"7:memory:{STEP_V1}/task_0\n6:freezer:{STEP_V1}\n0::/system.slice/slurmd.service\n"


@pytest.mark.parametrize(
    ("cgroups", "file", "text", "state"),
    [
        (f"0::{TASK_V2}\n", f"{TASK_V2}/cgroup.events", "populated 1\nfrozen 1\n", "stopped"),
        (f"0::{TASK_V2}\n", f"{TASK_V2}/cgroup.events", "populated 1\nfrozen 0\n", "silent"),
        (V1, f"/freezer{STEP_V1}/freezer.state", "FROZEN\n", "stopped"),
        (V1, f"/freezer{STEP_V1}/freezer.state", "THAWED\n", "silent"),
        ("0::/../other\n", "/../other/cgroup.events", "populated 1\nfrozen 1\n", "silent"),
    ],
)
def test_a_rank_in_a_frozen_cgroup_is_stopped(spawn, tmp_path, write, cgroups, file, text, state):
    pid = spawn().pid
    folder = write(f"proc/{pid}/cgroup", cgroups).parent
    for name in ("status", "stat", "environ"):
        (folder / name).symlink_to(PROC / str(pid) / name)
    (tmp_path / "proc/1/root/sys/fs/cgroup").mkdir(parents=True)
    write(f"proc/1/root/sys/fs/cgroup{file}", text)
    rank = Rank(Process.read(tmp_path / "proc", pid), {"rank": 0, "world": 2}, now=0)
    assert rank.state(SILENT_S) == state
