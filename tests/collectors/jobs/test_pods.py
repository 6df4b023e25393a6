"""Real processes, in a procfs that shows them in containers, beside the files that a kubelet makes."""

import pytest

from collectors.jobs.claims import Claims
from collectors.jobs.identity import identify
from collectors.jobs.process import Process
from collectors.jobs.runs import Runs
from collectors.sources.job_output import JobOutput
from tests.collectors.jobs.conftest import PROC, see, torchrun

ID, UID = "c0ffee" * 10 + "abcd", "0b1f6a3e-5b0c-4c57-9d1e-0f6b8a7c2e41"
SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"


@pytest.fixture
def in_a_pod(spawn, write, tmp_path):
    def start(name, cgroup=f"0::/kubepods.slice/{SLICE}/cri-containerd-{ID}.scope\n", **variables):
        log = write(f"1/root/var/log/pods/ml_{name}_{UID}/trainer/0.log", "")
        (links := tmp_path / "1/root/var/log/containers").mkdir()
        (links / f"{name}_ml_trainer-{ID}.log").symlink_to("/" / log.relative_to(tmp_path / "1/root"))
        process = spawn(torchrun(3, **variables) | {"KUBERNETES_SERVICE_HOST": "10.96.0.1", "HOSTNAME": "node-017"})
        write(f"{process.pid}/cgroup", cgroup)
        for file in ("status", "stat", "environ", "fd"):
            (tmp_path / str(process.pid) / file).symlink_to(PROC / str(process.pid) / file)
        return process, log

    return start


@pytest.mark.parametrize(
    ("cgroup", "namespace"),
    [
        (f"0::/kubepods.slice/{SLICE}/crio-{ID}.scope/container\n", "ml"),
        (f"4:memory:/kubepods/burstable/pod{UID}/{ID}\n", "ml"),
        (f"0::/system.slice/containerd.service/{SLICE}:cri-containerd:{ID}\n", "ml"),
        (f"0::/kubepods.slice/{SLICE}/cri-containerd-{ID}.scope/{'ab' * 32}\n", "ml"),
        (f"0::/../../user.slice/user-1000.slice/kubepods/{ID}\n", ""),
    ],
)
def test_a_pod_on_the_hosts_network_has_its_job_and_namespace(in_a_pod, tmp_path, cgroup, namespace):
    process, _ = in_a_pod("llama-3-worker-12", cgroup)
    found = identify(Process.read(tmp_path, process.pid), "node-017")
    assert (found.job == "llama-3", found.cluster) == (bool(namespace), namespace)


def test_its_containers_log_is_the_jobs_output(in_a_pod, tmp_path, sink):
    process, log = in_a_pod("finetune", world=2)
    source = JobOutput(sink, runs := Runs("node-017", tmp_path), Claims(), "boot-1")
    see(runs, process)
    source.poll()
    log.write_text("2026-03-03T04:05:06.123456789Z stderr F [rank3]: RuntimeError: CUDA error: launch failure\n")
    source.poll()
    assert [(line.job, line.text, line.trusted) for line in sink.lines] == [
        ("finetune", "[rank3]: RuntimeError: CUDA error: launch failure", False)
    ]
