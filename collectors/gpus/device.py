"""Reads the GPU at one index, and notices when that takes too long. Runs in the child."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from typing import Any

from collectors.signals import GpuState

SLOW_INTERVAL_S = 10
HUNG_AFTER_S = 5  # under the 6 s after which NVIDIA's driver gives up on a stuck GSP

Report = dict[str, Any]
Signals = dict[str, float]


class Unanswered(Exception):
    """The state is None where that says nothing of the GPU's health."""

    def __init__(self, error: object, state: GpuState | None) -> None:
        super().__init__(error)
        self.state = state


def known(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


class Device(ABC):
    def __init__(self, index: int) -> None:
        self.index = index
        self.uuid: str | None = None
        self.slow_due = 0.0
        self.is_in_use = False  # it answers, and a process computes on it
        self._memory_used_mib = 0.0
        self._alarms: tuple[float | None, ...] = ()
        self._lock = threading.Lock()
        self._reading_since: float | None = None
        self._hung = False
        self._report: Report | None = None

    @abstractmethod
    def glance(self) -> tuple[str, Signals]:
        """Its UUID, and what is read every second. Raises Unanswered."""

    @abstractmethod
    def examine(self) -> Report:
        """The `slow` signals, what it is `about` and its user's `pid`. Raises Unanswered."""

    def read(self) -> None:
        """Take readings for the next report, unless another thread is still stuck doing so."""
        with self._lock:
            if self._reading_since is not None:
                return
            self._reading_since = started = time.monotonic()
        try:
            report = self._ask()
        except Unanswered as error:
            self.slow_due, self.is_in_use = 0, False
            report = {"state": error.state, "error": str(error)}
        with self._lock:
            self._reading_since = None
            self._hung = time.monotonic() - started > HUNG_AFTER_S
            if self._hung:
                self.slow_due = 0  # what it read is stale, so it is read again
            elif self._report and self._report.get("uuid") == report.get("uuid"):
                self._report |= report  # the earlier one came late, and may hold the slow counters
            else:
                self._report = report

    def take_report(self) -> Report:
        """The state is None while an answer is late but not yet overdue. Without a UUID, the GPU would not say it."""
        with self._lock:
            report, self._report = self._report, None
            overdue = self._reading_since is not None and time.monotonic() - self._reading_since > HUNG_AFTER_S
            late = {"state": GpuState.HUNG, "error": "A call hangs"} if self._hung or overdue else {"state": None}
        return {"index": self.index, **(report or late)}

    def _ask(self) -> Report:
        uuid, fast = self.glance()
        report = {"uuid": uuid, "state": GpuState.ANSWERS, "fast": fast}
        # The slow counters say where a new error lies, so they travel with it.
        alarms = (fast.get("ecc_uncorrected"), fast.get("recovery_action"))
        memory_before_mib, self._memory_used_mib = self._memory_used_mib, fast.get("memory_used_mib", 0)
        may_have_been_left = self._memory_used_mib < memory_before_mib / 2
        if (uuid, alarms) != (self.uuid, self._alarms) or may_have_been_left or time.monotonic() >= self.slow_due:
            self.uuid, self._alarms, self.slow_due = uuid, alarms, time.monotonic() + SLOW_INTERVAL_S - 0.5
            report |= self.examine()
            self.is_in_use = report["pid"] is not None
        return report
