"""GPUs, through their vendor's library: readings, states, Xid events and the inventory."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any, NamedTuple

from collectors import sysfs
from collectors.clock import uptime
from collectors.gpus.device import Report
from collectors.gpus.inventory import Inventory
from collectors.gpus.process import Child
from collectors.jobs.runs import Runs
from collectors.logs.folding import Folder
from collectors.signals import GpuState
from collectors.source import LogLine, Sink, Source, Status

START_DEADLINE_S = 60  # without persistence mode, the driver takes seconds for each GPU
ROUND_DEADLINE_S = 20
FIRST_RETRY_S, LONGEST_RETRY_S, RETRY_WITHOUT_GPUS_S = 2, 60, 600
SLOW_FRESH_S = 15


class Vendor(NamedTuple):
    library: str
    module: str  # in collectors.gpus. It is also the source's name
    pci_id: str
    pci_classes: tuple[str, ...]


NVIDIA = Vendor("NVML", "nvml", "0x10de", ("0x03",))
AMD = Vendor("AMD SMI", "amdsmi", "0x1002", ("0x03", "0x12"))
_AMD_FOR_COMPUTE = AMD._replace(pci_classes=("0x0380", "0x12"))  # a node without these may have only a console


class Gpus(Source):
    interval_s = 0

    def __init__(self, sink: Sink, state_dir: Path, proc_root: Path, sys_root: Path, runs: Runs) -> None:
        super().__init__(sink)
        self._runs, self._proc_root, self._sys_root = runs, proc_root, sys_root
        self._pci_devices = sys_root / "bus/pci/devices"
        vendor = AMD if self._has_a_gpu_of(AMD) and not self._has_a_gpu_of(NVIDIA) else NVIDIA
        self.name, self._library = vendor.module, vendor.library
        self._lock_file = state_dir / f"{self.name}.lock"
        self._inventory = Inventory(state_dir / "gpus.json", self._pci_devices, vendor.pci_id)
        self._xids = Folder()
        self._child: Child | None = None
        self._deadline = self._retry_at = 0.0
        self._retry_s = FIRST_RETRY_S
        self._failure: Status | None = None
        sink.inventory(self._inventory.gpus)

    def poll(self) -> Status | None:
        if not self._child:
            if uptime() < self._retry_at:
                return self._failure
            try:
                self._child = Child(self.name, self._lock_file, self._proc_root, self._sys_root)
            except BlockingIOError:
                return Status("blind", f"An earlier {self._library} call is stuck in the driver and cannot be killed")
            self._deadline = uptime() + START_DEADLINE_S
        try:
            messages = self._child.messages(timeout_s=1.1)
        except ChildProcessError as error:
            return self._give_up(Status("blind", f"The {self._library} reader ended: {error}"))
        now = time.time()
        xids = (
            LogLine(now, f"Xid {one['xid']} reported by NVML", self.name, gpu=one["uuid"])
            for one in messages
            if "xid" in one
        )
        if lines := self._xids.fold(xids, uptime()):
            self.sink.logs(lines)
        status = None
        for message in messages:
            if "gpus" in message:
                status = self._take(message["gpus"])
            elif "resting_s" in message:
                self._deadline = uptime() + message["resting_s"] + START_DEADLINE_S
            elif "waiting_for" in message:
                self._deadline = uptime() + START_DEADLINE_S
                status = Status("blind", f"The GPUs are left alone while `{message['waiting_for']}` runs")
            elif "error" in message:
                return self._give_up(self._explain(message))
        if self._child and uptime() > self._deadline:
            return self._give_up(Status("blind", f"{self._library} does not answer"))
        return status

    def close(self) -> None:
        self.sink.logs(self._xids.held())
        if self._child:
            self._child.kill()

    def _take(self, reports: list[Report]) -> Status:
        self._deadline = uptime() + ROUND_DEADLINE_S
        if not reports and not self._inventory.gpus:
            return self._give_up(self._explain({"error": "It finds no GPU", "no_driver": True}))
        if reports and all("error" in one and one["state"] in (GpuState.FAILS, None) for one in reports):
            # As when a container loses its devices: the GPUs themselves may be well.
            return self._give_up(Status("blind", f"{self._library} fails on every GPU: {reports[0]['error']}"))
        self._retry_s = FIRST_RETRY_S
        self._inventory.update(reports)
        states = self._inventory.states(reports)
        self.sink.inventory(self._inventory.gpus)
        fast = {one["uuid"]: one["fast"] for one in reports if "fast" in one}
        self.sink.readings({uuid: fast.get(uuid, {}) | {"gpu_state": state} for uuid, state in states.items()})
        if slow := {one["uuid"]: one["slow"] for one in reports if "slow" in one}:
            self.sink.readings(slow, SLOW_FRESH_S)
        self._runs.see_gpus({one["uuid"]: one["pid"] for one in reports if one.get("pid")})
        problems = "; ".join(f"GPU {one['index']}: {one['error']}" for one in reports if "error" in one)
        return Status("blind" if problems and not states else "ok", problems)

    def _explain(self, failure: dict[str, Any]) -> Status:
        is_due = self._inventory.gpus or self._has_a_gpu_of(NVIDIA) or self._has_a_gpu_of(_AMD_FOR_COMPUTE)
        if failure["no_driver"] and not is_due:
            return Status("absent", "No GPU")
        return Status("blind", f"{self._library} fails: {failure['error']}")

    def _has_a_gpu_of(self, vendor: Vendor) -> bool:
        return any(
            sysfs.text(device / "vendor") == vendor.pci_id
            and sysfs.text(device / "class").startswith(vendor.pci_classes)
            for device in self._pci_devices.glob("*")
        )

    def _give_up(self, status: Status) -> Status:
        if self._child:
            self._child.kill()
        self._child, self._failure = None, status
        self._retry_at = uptime() + (RETRY_WITHOUT_GPUS_S if status.state == "absent" else self._retry_s)
        self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)
        return status
