"""Real NCCL jobs. Where GPUs are too few, ranks share one, and NCCL joins them by sockets as if they were nodes."""

import os
import secrets
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from tests.e2e.jobs.cluster import Job
from tests.e2e.jobs.test_training import cited
from tests.e2e.stack import BIN
from tests.gpu.conftest import socket_of
from tests.rigs import eventually, free_port

pytestmark = pytest.mark.gpu
HERE = Path(__file__).parent


class GpuJob(Job):
    def wait_until_steady(self):
        """On NCCL the probe looks once a second, and must see the job move ten times."""
        eventually(lambda: self.log.exists() and "step 1 " in self.log.read_text(), 180)
        time.sleep(16)

    @property
    def incidents(self):
        """The machine's kernel log may hold others."""
        return [incident for incident in self.server.get("incidents") if self.id in incident["jobs"]]


@pytest.fixture
def start(server, agent, torch_python, tmp_path):
    with GpuJob(server, tmp_path, f"job-{secrets.token_hex(2)}") as job:

        def start(script, *arguments, world=4, **variables):
            usual = {"WORLD_SIZE": world, "LOCAL_WORLD_SIZE": world, "MASTER_ADDR": "127.0.0.1"}
            usual |= {"MASTER_PORT": free_port(), "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": 1}
            command = [BIN / "rankwatch", "run", "--job", job.id, "--socket", socket_of(server), "--"]
            command += [torch_python, HERE / script, *map(str, arguments)]
            for rank in range(world):
                own = usual | variables | {"RANK": rank, "NCCL_HOSTID": f"node-{rank}"}
                env = os.environ | {name: str(value) for name, value in own.items()}
                with job.log.open("a") as log:
                    options = {"cwd": tmp_path, "env": env, "stdout": log, "stderr": subprocess.STDOUT}
                    job.launchers.append(psutil.Popen(command, **options))
            return job

        yield start


def test_a_healthy_job_is_found_on_its_gpu_and_opens_no_incident(start, gpu_uuids):
    job = start("train.py", "data_parallel", -1, world=1)
    eventually(lambda: job.record and job.record["attempts"][0]["gpu_count"] == 1)
    eventually(lambda: job.server.get("events", job=job.id, kind="progress"))
    assert (job.record["state"], job.incidents) == ("running", [])


def test_taking_the_entries_does_not_break_a_graph_capture(start):
    [rank] = start("capture_graph.py", world=1).launchers
    assert rank.wait(120) == 0


@pytest.mark.parametrize(("style", "stuck"), [("pipeline", 2), ("barrier_after_transfers", 1)])
def test_the_rank_that_the_others_wait_for_is_named(start, style, stuck):
    job = start("train.py", style, stuck)
    job.go_wrong()
    incident = job.verdict()
    assert (incident["cause"], incident["culprit"]["ranks"]) == ("software.desync", [stuck])
    assert "in next_batch" in cited(incident, "cause")


def test_waiting_ranks_that_hold_the_interpreter_lock_are_not_blamed(start):
    job = start("train.py", "holding_the_lock", 3)
    job.go_wrong()
    incident = job.verdict(timeout=120)
    assert incident["culprit"]["ranks"] == [3]


@pytest.mark.parametrize(("style", "variables"), [("data_parallel", {"TORCH_NCCL_BLOCKING_WAIT": 1}), ("graphed", {})])
def test_a_probe_that_cannot_see_says_so_and_leaves_the_hang_to_the_step_lines(start, style, variables):
    job = start("train.py", style, 2, **variables)
    job.go_wrong()
    incident = job.verdict(lambda incident: "The stack of" in cited(incident, "consequence"), timeout=120)
    assert "The probe cannot see" in " ".join(line["text"] for line in incident["evidence"])
    # On a shared GPU, the rank that is taken for its user reads as busy, and so as waiting.
    assert incident["culprit"]["ranks"] in ([2], [])
