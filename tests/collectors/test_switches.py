"""Sources are turned on and off by name."""

import socket

import psutil
import pytest

from collectors.cli import main
from collectors.sources import SOURCE_NAMES
from tests.rigs import eventually

OFF = {"state": "absent", "detail": "Turned off"}


def test_only_ras_is_off_by_default(node, server):
    node.start()
    eventually(lambda: server.source("ras"))
    assert [name for name, status in server.batches[-1]["sources"].items() if status == OFF] == ["ras"]


def test_the_last_flag_for_a_source_holds(node, server):
    node.start("--no-source.ras", "--source.ras", "--source.host", "--no-source.host")
    eventually(lambda: server.source("ras").get("state") == "ok")
    assert server.source("host") == OFF


def test_sources_that_are_off_do_no_work(node, server):
    node.with_gpus(1)
    node.log("NVRM: Xid (PCI:0000:1b:00): 79, GPU has fallen off the bus.")
    flags = [f"--no-source.{name}" for name in SOURCE_NAMES]
    agent = psutil.Process(node.start("--check", "true", *flags).pid)
    eventually(lambda: len(server.batches) >= 2)

    assert agent.children() == []
    assert agent.num_threads() == 2  # the main thread and the sender
    assert [connection for connection in agent.net_connections("all") if connection.family == socket.AF_UNIX] == []
    assert server.logs() == []
    assert not any(batch["series"] for batch in server.batches)
    assert "check" not in server.batches[-1]["sources"]  # or the server would wait for its result


@pytest.mark.parametrize("name", ["nvml", "kernel"])
def test_a_node_is_blind_without_its_gpus_or_its_kernel_log(node, server, name):
    node.with_gpus(1)
    node.start(f"--no-source.{name}")
    assert eventually(lambda: server.source(name)) == {"state": "blind", "detail": "Turned off"}


def test_turning_off_another_vendor_s_source_changes_nothing(node, server):
    (gpu,) = node.with_gpus(1).gpus
    node.start("--no-source.amdsmi", "--no-source.dcgm")
    assert eventually(lambda: server.latest(gpu.uuid, "temperature_c")) == 59


def test_an_unknown_source_is_refused_with_the_known_ones(capsys):
    with pytest.raises(SystemExit):
        main(["agent", "--server", "http://127.0.0.1:1", "--no-source.ipmi"])
    error = capsys.readouterr().err
    assert "there is no source 'ipmi'" in error
    assert "bmc" in error
