"""Turns what the sources find into batches, and puts those in the spool."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from collectors import __version__, batch, clock
from collectors.delivery.spool import Spool
from collectors.delivery.store import Kind, Parcel
from collectors.jobs.claims import Claims
from collectors.jobs.runs import Runs
from collectors.source import Cursors, Gpu, LogLine, Status, Values
from collectors.telemetry import Telemetry

LIFE_CURSOR = "life"  # the agent's last sign of life, for the next boot to judge
EARLIEST_TIME = 946_684_800  # the year 2000
FURTHEST_AHEAD_S = 86_400
LINES_A_BATCH = 1_000
CHARACTERS_A_BATCH = batch.MAX_BYTES // 16  # JSON spends up to 12 bytes on a character
MAX_DETAIL = 250
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Outbox:
    """The agent's `Sink`."""

    def __init__(
        self, spool: Spool, node: str, boot_id: str, labels: Mapping[str, str], runs: Runs, claims: Claims
    ) -> None:
        self.gpus: Sequence[Gpu] = []
        self.statuses: Callable[[], Mapping[str, Status]] = dict
        self.on_health_change: Callable[[], None] = lambda: None
        self.check_result: Callable[[], object] = lambda: None
        self.more_cursors: Callable[[], Cursors] = dict
        self._spool = spool
        self._node = node
        self._boot_id = boot_id
        self._labels = labels
        self._runs, self._claims = runs, claims
        self._telemetry = Telemetry()
        self._telemetry_lock = threading.Lock()

    def readings(self, values: Values, fresh_s: float = 0) -> None:
        with self._telemetry_lock:
            self._telemetry.add(clock.uptime(), values, fresh_s)
            changed = self._telemetry.health_changed
        if changed:
            self.on_health_change()

    def logs(self, lines: Sequence[LogLine], cursors: Cursors | None = None) -> None:
        booted_at, now = clock.booted_at(), time.time()
        parcels = []
        packed = 0
        for group in _batches_of([_as_json(line, now) for line in lines]):
            manifest = self._manifest(booted_at) | {"logs": group}
            # A bookmark travels with its line, so that a node that takes the file over neither skips nor repeats one.
            if bookmarks := dict(line.bookmark for line in lines[packed : packed + len(group)] if line.bookmark):
                manifest["bookmarks"] = bookmarks
            packed += len(group)
            body = batch.pack(manifest)
            parcels.append(Parcel(Kind.LOGS, body, self._boot_id, booted_at, min(one["time"] for one in group), now))
        self._spool.put(parcels, cursors or {})

    def cursor(self, name: str) -> Any:
        return self._spool.cursor(name)

    def inventory(self, gpus: Sequence[Gpu]) -> None:
        self.gpus = gpus

    def flush_telemetry(self, stopping: bool = False) -> None:
        booted_at, now = clock.booted_at(), time.time()
        with self._telemetry_lock:
            kind = Kind.HEALTH if self._telemetry.health_changed else Kind.TELEMETRY
            readings = self._telemetry.seal(clock.uptime(), booted_at)
        news = {
            "stopping": stopping,
            "progress": self._runs.take_progress(),
            "claims": self._claims.unanswered(),
            "check": self.check_result(),
        }
        body = batch.pack(self._manifest(booted_at) | {key: value for key, value in news.items() if value}, readings)
        since = readings.start if readings else now
        parcel = Parcel(Kind.FAREWELL if stopping else kind, body, self._boot_id, booted_at, since, now)
        life = {"boot_id": self._boot_id, "time": now, "stopped": stopping}
        self._spool.put([parcel], {LIFE_CURSOR: life, **self.more_cursors()})

    def _manifest(self, booted_at: float) -> dict[str, object]:
        statuses = {**self.statuses(), "spool": self._spool.status}
        return {
            "version": batch.VERSION,
            "node": self._node,
            "batch_id": os.urandom(16).hex(),
            "created_at": time.time(),
            "boot_id": self._boot_id,
            "booted_at": round(booted_at, 3),
            "agent": __version__,
            "labels": self._labels,
            "sources": {
                name: {"state": state, "detail": _storable(detail, MAX_DETAIL)}
                for name, (state, detail) in statuses.items()
            },
            "gpus": self.gpus,
            "jobs": self._runs.describe(),
        }


def _storable(text: str, limit: int) -> str:
    return _UNSTORABLE.sub("\ufffd", text[:limit])


def _as_json(line: LogLine, now: float) -> dict[str, Any]:
    """Word a line so that the server has no reason to refuse it."""

    def plausible(moment: float) -> float:
        return moment if EARLIEST_TIME <= moment <= now + FURTHEST_AHEAD_S else now

    start = plausible(line.time)
    fields = {
        "time": start,
        "text": _storable(line.text, batch.MAX_TEXT),
        "source": line.source,
        "seq": line.seq,
        "trusted": line.trusted,
        "count": line.copies,
        "until": None if line.until is None else max(start, plausible(line.until)),
        "boot_id": line.boot_id,
        "gpu": line.gpu,
        "job": line.job,
        "shared": line.shared,
    }
    return {key: value for key, value in fields.items() if value is not None}


def _batches_of(lines: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    groups: list[list[dict[str, Any]]] = []
    room = 0
    for line in lines:
        if len(line["text"]) >= room or len(groups[-1]) == LINES_A_BATCH:
            groups.append([])
            room = CHARACTERS_A_BATCH
        groups[-1].append(line)
        room -= len(line["text"])
    return groups
