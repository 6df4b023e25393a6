"""In a pod that the NVIDIA runtime has not touched, the agent takes NVML from the node's own driver."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from tests.rigs import ROOT, eventually

OPERATOR, PACKAGES = "run/nvidia/driver/usr/lib/x86_64-linux-gnu", "usr/lib64"


@pytest.fixture
def gpus(node):
    """The library is nowhere that the loader looks."""
    nvml = node.with_gpus(2)
    del node.env["LD_LIBRARY_PATH"]
    node.env |= {"RANKWATCH_HOST_ROOT": str(node.folder / "host"), "RANKWATCH_NVML_DIRS": f"/{OPERATOR}:/{PACKAGES}"}
    return nvml.gpus


@pytest.fixture
def install_driver(node, write):
    def install(folder, version):
        library = write(f"host/{folder}/libnvidia-ml.so.{version}", "")
        library.write_bytes((node.folder / "nvml/libnvidia-ml.so.1").read_bytes())
        write("host/sys/module/nvidia/version", f"{version}\n")
        return library

    return install


def test_it_starts_beside_a_dead_gpu_and_reads_the_others(node, server, gpus, install_driver, write):
    write(f"host/{OPERATOR}/libnvidia-ml.so.550.54.15", "left by another driver")
    install_driver(PACKAGES, "570.86.15")
    gpus[0].lose()
    node.start()
    assert eventually(lambda: server.latest(gpus[1].uuid, "temperature_c")) == 59
    assert "GPU 0" in server.source("nvml")["detail"]


def test_it_waits_for_a_driver_container_and_follows_its_upgrade(node, server, gpus, install_driver, write):
    write("sys/bus/pci/devices/0000:1b:00.0/vendor", "0x10de")
    write("sys/bus/pci/devices/0000:1b:00.0/class", "0x030200")
    agent = psutil.Process(node.start().pid)
    eventually(lambda: server.source("nvml").get("state") == "blind")

    old = install_driver(OPERATOR, "550.54.15")
    eventually(lambda: server.latest(gpus[0].uuid, "temperature_c"))

    old.unlink()
    install_driver(OPERATOR, "570.86.15")
    for child in agent.children():  # or it would rest first
        child.kill()
    gpus[0].set(temperature_c=70)
    assert eventually(lambda: server.latest(gpus[0].uuid, "temperature_c") == 70)


def test_the_doctor_finds_the_driver_s_nvidia_smi(node, gpus, install_driver, write):
    install_driver(OPERATOR, "570.86.15")
    write("host/run/nvidia/driver/usr/bin/nvidia-smi", '#!/bin/sh\necho "with $LD_PRELOAD"; exit 9\n').chmod(0o755)
    command = [sys.executable, "-m", "collectors", "doctor", "--json", "--timeout=60", *node.flags]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | node.env, capture_output=True)
    [finding] = (finding for finding in json.loads(done.stdout) if finding["check"] == "nvidia-smi")
    assert finding["detail"].endswith(f"{OPERATOR}/libnvidia-ml.so.570.86.15")
