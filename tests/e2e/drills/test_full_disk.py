"""The database's disk fills up under load, and is then given room again."""

import json
import os
import secrets
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import pytest

from collectors.batch import CONTENT_TYPE, pack
from tests.e2e.drills.load import under_load
from tests.e2e.stack import Server
from tests.rigs import eventually, missing
from tests.services import Postgres

pytestmark = [pytest.mark.rig, pytest.mark.embedded]


@pytest.fixture
def disk():
    with tempfile.TemporaryDirectory() as folder:
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "drill", folder]).returncode:
            missing("needs the right to mount a small filesystem: run it as root")
        yield Path(folder)
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk):
    with (ballast := disk / "ballast").open("wb", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(2**16))
    assert os.statvfs(disk).f_bavail == 0
    yield
    ballast.unlink()


def refusal(server, kind):
    """Small batches may fit into pages that exist, so this one has many new lines."""
    logs = [{"time": time.time(), "text": secrets.token_hex(100)} for _ in range(200)]
    batch = {"node": "load-00", "batch_id": secrets.token_hex(), "logs": logs}
    body = pack(batch) if kind == CONTENT_TYPE else json.dumps(batch)
    headers = {"Authorization": f"Bearer {server.token('agent')}", "Content-Type": kind}
    answer = httpx.post(f"{server.url}/api/v1/ingest", content=body, headers=headers, timeout=60)
    return answer.json()["detail"] if answer.status_code == 503 else ""


def readiness(server):
    answer = httpx.get(f"{server.url}/readyz", timeout=60)
    return {answer.status_code: answer.json()["status"]}


def drill(server, disk):
    with filled(disk):  # before any batch has failed
        eventually(lambda: 503 in readiness(server))
    eventually(lambda: 200 in readiness(server))
    with under_load(server) as load:
        with filled(disk):
            load.fault()
            load.wait_for_refusals()
            load.fault()
            for kind in ("application/json", CONTENT_TYPE):
                assert "disk is full" in eventually(partial(refusal, server, kind))
            eventually(
                lambda: (
                    readiness(server)
                    == {503: "The database's disk is full. Nothing can be stored until it has room again."}
                )
            )
        load.check()
        eventually(lambda: readiness(server) == {200: "ok"})
        assert set(load.refusals) == {503}


def test_sqlite(disk, tmp_path):
    with Server(tmp_path, None, RANKWATCH_DATA=str(disk / "data")) as server:
        drill(server.with_tokens().start(), disk)


def test_postgresql(disk, tmp_path):
    with Postgres(disk) as postgres, Server(tmp_path, postgres.url) as server:
        drill(server.with_tokens().start(), disk)
