"""Runs a check that may hang, in a driver or on the network, without hanging the doctor."""

from __future__ import annotations

import threading
from collections.abc import Callable

from collectors.clock import uptime
from collectors.doctor.findings import Finding, Result

GRACE_S = 1  # lets a check that watches the deadline itself kill its child and report


class BackgroundCheck:
    def __init__(self, name: str, check: Callable[[], list[Finding]], fix_if_hung: str) -> None:
        self._name, self._check = name, check
        self._findings = [Finding(name, Result.FAILED, "No answer in time", fix_if_hung)]
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def findings(self, deadline: float) -> list[Finding]:
        self._thread.join(max(0, deadline + GRACE_S - uptime()))
        return self._findings

    def _run(self) -> None:
        try:
            self._findings = self._check()
        except Exception as error:
            self._findings = [Finding(self._name, Result.FAILED, f"The check itself failed: {error!r}")]
