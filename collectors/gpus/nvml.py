"""The child for NVIDIA GPUs."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import pynvml as nvml

from collectors.gpus import child, host_driver
from collectors.gpus import nvml_readings as readings
from collectors.gpus.device import Device, Report, Signals, Unanswered
from collectors.signals import GpuState

XIDS_A_READING = 1000
NO_DRIVER = (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED)
ERROR_STATES = {
    nvml.NVML_ERROR_GPU_IS_LOST: GpuState.LOST,
    nvml.NVML_ERROR_RESET_REQUIRED: GpuState.NEEDS_RESET,
    nvml.NVML_ERROR_NO_PERMISSION: None,  # hidden from this process
}


class NvidiaGpu(Device):
    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._handle: Any = None
        self._events: Any = None
        self._events_are_of: str | None = None  # a UUID, since another GPU can take this index

    def glance(self) -> tuple[str, Signals]:
        self._report_xids()
        with _as_a_state():
            self._handle = nvml.nvmlDeviceGetHandleByIndex(self.index)
            uuid = nvml.nvmlDeviceGetUUID(self._handle)
            if not (fast := readings.fast(self._handle)):
                raise nvml.NVMLError(nvml.NVML_ERROR_UNKNOWN)
            return uuid, fast

    def examine(self) -> Report:
        with _as_a_state():
            handle = self._handle
            report = {"slow": readings.slow(handle), "about": readings.describe(handle), "pid": readings.user(handle)}
            if report["pid"] and self._events_are_of != self.uuid:  # an idle GPU is about to be let go
                self._register_for_xids()
            return report

    def _register_for_xids(self) -> None:
        self._events, self._events_are_of = readings.ask(nvml.nvmlEventSetCreate), self.uuid
        if self._events:
            readings.ask(nvml.nvmlDeviceRegisterEvents, self._handle, nvml.nvmlEventTypeXidCriticalError, self._events)

    def _report_xids(self) -> None:
        """Take the events that have come, without waiting: registering for events blocks while any thread waits."""
        for _ in range(XIDS_A_READING if self._events else 0):
            try:
                event = nvml.nvmlEventSetWait_v2(self._events, 0)
            except nvml.NVMLError:
                return
            child.say(xid=event.eventData, uuid=self._events_are_of)
            self.slow_due = 0


@contextmanager
def _as_a_state() -> Iterator[None]:
    try:
        yield
    except nvml.NVMLError as error:
        raise Unanswered(error, ERROR_STATES.get(error.value, GpuState.FAILS)) from None


class Node:
    def __init__(self) -> None:
        nvml.nvmlInit()
        self._devices: list[Device] = []

    def devices(self) -> list[Device]:
        with _or_give_up():
            count = nvml.nvmlDeviceGetCount()
        self._devices += [NvidiaGpu(index) for index in range(len(self._devices), count)]
        return self._devices[:count]


@contextmanager
def _or_give_up() -> Iterator[None]:
    try:
        yield
    except nvml.NVMLError as error:
        child.give_up(str(error), error.value in NO_DRIVER)


def _open_library() -> child.ListDevices:
    """Load the library anew for each spell, so that it matches a driver that has been upgraded."""
    if library := host_driver.nvml_library():
        try:
            nvml.nvmlLib = ctypes.CDLL(str(library))
        except OSError as error:
            child.give_up(str(error))
    with _or_give_up():
        return Node().devices


def main(proc_root: str, sys_root: str) -> NoReturn:
    child.report_for_ever(_open_library, "nvidia", Path(proc_root), Path(sys_root))
