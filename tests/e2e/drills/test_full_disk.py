"""The database's disk fills up under load, and is then given room again."""

import os
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.e2e.drills.load import under_load
from tests.e2e.stack import Server
from tests.rigs import missing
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


def drill(server, disk):
    with under_load(server) as load:
        with filled(disk):
            load.fault()
            load.wait_for_refusals()
            load.fault()
        load.check()
        assert set(load.refusals) == {503}


def test_sqlite(disk, tmp_path):
    with Server(tmp_path, None, RANKWATCH_DATA=str(disk / "data")) as server:
        drill(server.with_tokens().start(), disk)


def test_postgresql(disk, tmp_path):
    with Postgres(disk) as postgres, Server(tmp_path, postgres.url) as server:
        drill(server.with_tokens().start(), disk)
