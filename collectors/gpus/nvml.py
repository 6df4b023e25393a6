"""The child for NVIDIA GPUs."""

from __future__ import annotations

import ctypes
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import pynvml as nvml

from collectors.gpus import child, host_driver
from collectors.gpus import nvml_readings as readings
from collectors.gpus.device import Device, Report, Signals, Unanswered
from collectors.signals import GpuState

EVENT_WAIT_MS = 60_000
NO_DRIVER = (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED)
ERROR_STATES = {
    nvml.NVML_ERROR_GPU_IS_LOST: GpuState.LOST,
    nvml.NVML_ERROR_RESET_REQUIRED: GpuState.NEEDS_RESET,
    nvml.NVML_ERROR_NO_PERMISSION: None,  # hidden from this process
}


class NvidiaGpu(Device):
    def __init__(self, index: int, watch: Callable[[Any, str | None], None]) -> None:
        super().__init__(index)
        self._watch = watch
        self._handle: Any = None

    def glance(self) -> tuple[str, Signals]:
        with _as_a_state():
            self._handle = nvml.nvmlDeviceGetHandleByIndex(self.index)
            uuid = nvml.nvmlDeviceGetUUID(self._handle)
            if not (fast := readings.fast(self._handle)):
                raise nvml.NVMLError(nvml.NVML_ERROR_UNKNOWN)
            return uuid, fast

    def examine(self) -> Report:
        with _as_a_state():
            self._watch(handle := self._handle, self.uuid)
            return {"slow": readings.slow(handle), "about": readings.describe(handle), "pid": readings.user(handle)}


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
        self._events = readings.ask(nvml.nvmlEventSetCreate)
        self._watched: dict[int | None, str | None] = {}
        if self._events:
            threading.Thread(target=self._report_xids, daemon=True).start()

    def devices(self) -> list[Device]:
        with _or_give_up():
            count = nvml.nvmlDeviceGetCount()
        self._devices += [NvidiaGpu(index, self._watch) for index in range(len(self._devices), count)]
        return self._devices[:count]

    def _watch(self, handle: Any, uuid: str | None) -> None:
        if self._events and self._watched.get(_address_of(handle)) != uuid:
            self._watched[_address_of(handle)] = uuid
            readings.ask(nvml.nvmlDeviceRegisterEvents, handle, nvml.nvmlEventTypeXidCriticalError, self._events)

    def _report_xids(self) -> NoReturn:
        while True:
            try:
                event = nvml.nvmlEventSetWait_v2(self._events, EVENT_WAIT_MS)
            except nvml.NVMLError:
                time.sleep(0.5)  # with a lost GPU the wait can fail at once, again and again
                continue
            uuid = self._watched.get(_address_of(event.device))
            child.say(xid=event.eventData, uuid=uuid)
            for device in self._devices:
                if device.uuid == uuid:
                    device.slow_due = 0


def _address_of(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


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
