"""The systemd units, against the compose file, whose commands the other tests run."""

import configparser
import subprocess

import pytest

from tests.e2e.stack import BIN, compose_services
from tests.rigs import ROOT, program

pytestmark = pytest.mark.embedded
OURS = {name: service["command"] for name, service in compose_services().items() if "build" in service}


@pytest.mark.parametrize("name", OURS)
def test_a_unit_runs_the_command_of_its_container(name):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(ROOT / f"deploy/systemd/rankwatch-{name}.service")
    assert unit["Service"]["ExecStart"].startswith(f"/opt/rankwatch/bin/{' '.join(OURS[name])}")


@pytest.mark.rig
def test_systemd_finds_no_fault_in_them(tmp_path):
    for unit in (ROOT / "deploy/systemd").iterdir():
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/rankwatch/bin", str(BIN)))
    command = [program("systemd-analyze", "systemd"), "verify", *tmp_path.iterdir()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "rankwatch" in line]) == (0, [])


def test_postgresql_has_more_shared_memory_than_dockers_default():
    assert compose_services()["postgres"]["shm_size"] == "1gb"
