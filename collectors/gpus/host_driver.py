"""Finds the node's NVIDIA driver from inside a container that the NVIDIA runtime has not prepared.

$RANKWATCH_HOST_ROOT leads to the node's root, and $RANKWATCH_NVML_DIRS lists the folders under it that may hold NVML.
"""

from __future__ import annotations

import os
from pathlib import Path

from collectors import sysfs


def nvml_library() -> Path | None:
    """Return the library that matches the kernel module that is loaded now, so never cache it.

    It is found by its full name, because the usual links to it may be absolute, and so lead back into the container.
    """
    if not (host_root := os.environ.get("RANKWATCH_HOST_ROOT")):
        return None
    if not (version := sysfs.text(Path(host_root, "sys/module/nvidia/version"))):
        return None
    for folder in os.environ.get("RANKWATCH_NVML_DIRS", "").split(os.pathsep):
        library = Path(host_root, folder.lstrip("/"), f"libnvidia-ml.so.{version}")
        if os.access(library, os.R_OK):
            return library
    return None


def program_beside(library: Path, name: str) -> Path | None:
    """Return one of the driver's programs, from the `bin` folder nearest to its library."""
    candidates = (folder / "bin" / name for folder in library.parents)
    return next((path for path in candidates if os.access(path, os.X_OK)), None)
