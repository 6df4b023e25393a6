"""Which Kubernetes pod a process is in, by the names that the kubelet gives to containers' logs."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# Users name their own groups under user.slice, and inside a container, so only the outermost id elsewhere counts.
_CONTAINER = re.compile(
    r"^\d+:[^:\n]*:(?!.*/user\.slice/).*?kubepods.*?[-/:]([0-9a-f]{64})(?:\.scope)?(?:/|$)", re.MULTILINE
)
# What Kubeflow, JobSet, Volcano and indexed Jobs add to a job's name to name its pods.
_REPLICA = re.compile(r"(?:-(?:master|worker|launcher|node|trainer)(?:-\d+)?)?-\d+(?:-[a-z0-9]{5})?$")
LOG_PREFIX = re.compile(r"\A\S+ std(?:out|err) [PF] ")


class Pod(NamedTuple):
    name: str
    namespace: str
    host_root: Path
    log: str  # of the process's own container, as the host names it


def pod_of(cgroups: str, proc_root: Path) -> Pod | None:
    host_root = proc_root / "1/root"
    if container := _CONTAINER.search(cgroups):
        with suppress(OSError, ValueError):
            for link in (host_root / "var/log/containers").glob(f"*-{container[1]}.log"):
                name, namespace, _ = link.name.split("_")
                return Pod(name, namespace, host_root, str(link.readlink()))
    return None


def job_of(pod_name: str) -> str:
    """The same name, if the pod is no replica."""
    return _REPLICA.sub("", pod_name)
