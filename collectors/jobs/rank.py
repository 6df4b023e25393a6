"""One rank, as its probe reports it. Any local user can write to the socket, so nothing is taken on trust."""

from __future__ import annotations

import json
import math
from typing import Any

from collectors.jobs.process import Process
from collectors.jobs.stacks import describe_threads, storable

SILENT_S = 5
STILL_S = 5  # a rank that has not moved for this long stands still
SUSPECT_AFTER_S, BEYOND_THE_LONGEST_PAUSE = 8, 1.25  # both a little before the server would call it a hang
MOST_RANKS = 2**20
LONGEST_DUMP = 200_000
_ENDS = ("exited", "raised", "terminated")
_REASONS_FOR_BLINDNESS = ("blocking_wait", "old_pytorch")


class Rank:
    def __init__(self, process: Process, message: dict[str, Any], now: float) -> None:
        """A ValueError means that no probe of ours sent this."""
        self.process = process
        self.number, self.world = int(_number(message, "rank", MOST_RANKS)), int(_number(message, "world", MOST_RANKS))
        if self.number >= self.world:
            raise ValueError("rank")
        self.end = ""
        self.dump_asked_at = -math.inf
        self._ended_at = self.heard_at = self._moved_at = now
        self._said: dict[str, Any] = {}
        self._once: dict[str, Any] = {}
        self._work: list[float] = []
        self._dump = ""  # of this standstill. It goes with each stack, since a snapshot replaces the one before
        self._stacks_at = -math.inf

    def hear(self, message: dict[str, Any], now: float) -> None:
        self.heard_at, self._moved_at = now, now - _number(message, "idle_s")
        if self._moved_at > self._stacks_at and not self.end:
            self._once, self._dump = {}, ""
        self._said |= {
            "stage": int(_number(message, "stage", MOST_RANKS)),
            "steady": bool(message["steady"]),
            "longest_pause_s": round(_number(message, "longest_pause_s"), 1),
            "waiting": _is_in_a_collective(message) or bool(message.get("in_transfer")),
        }
        self._said.pop("blind", None)
        if message.get("blind") in _REASONS_FOR_BLINDNESS:
            self._said["blind"] = message["blind"]
        if message.get("signal") in ("host", "recorder") and message.get("work") is not None:
            self._work.append(_number(message, "work", 1))
            self._said["signal"] = message["signal"]
        if "dump" in message:
            dump = str(message["dump"])
            self._dump = dump if len(dump) <= LONGEST_DUMP and dump.isascii() and "\0" not in dump else ""
        if "stack" in message:
            self.take_stacks(describe_threads(message["stack"], message.get("threads", ())), now)
        if message.get("end") in _ENDS:
            self._once["error"] = storable(message.get("error", ""), 2000)
            self.ended(message["end"], now)

    def take_stacks(self, stacks: dict[str, Any], now: float) -> None:
        """Keep stacks for the next report, from the probe or from outside."""
        self._once |= stacks | {"dump": self._dump}
        self._stacks_at = now

    def ended(self, how: str, now: float) -> None:
        if not self.end:
            self.end, self._ended_at = how, now

    def idle_s(self, now: float) -> float:
        return now - self._moved_at

    def waits_unusually_long(self, now: float) -> bool:
        """Whether this rank gives reason to suspect a hang."""
        if self.world < 2 or self.state(now) != "running" or not (self._said["steady"] and self._said["waiting"]):
            return False
        longest_pause_s: float = self._said["longest_pause_s"]
        return self.idle_s(now) > max(SUSPECT_AFTER_S, BEYOND_THE_LONGEST_PAUSE * longest_pause_s)

    def lacks_a_dump(self, now: float, hang_began: float | None) -> bool:
        """Whether it stands still, and has not been asked for its recorder's entries in this standstill.

        A probe that cannot see the collectives never moves, so only the start of the hang tells one from the next.
        """
        is_still = self.heard_at - self._moved_at > STILL_S
        still_since = self._moved_at if hang_began is None else max(self._moved_at, hang_began)
        return is_still and self.state(now) == "running" and self.dump_asked_at < still_since

    @property
    def snapshot_bytes(self) -> int:
        return len(json.dumps(self._once)) if self._once else 0

    def take_report(self, now: float) -> dict[str, Any]:
        report = {"rank": self.number, "state": self.state(now), "idle_s": round(self.idle_s(now), 2), **self._said}
        report |= {"ended_s": round(now - self._ended_at, 3)} if self.end else {}
        report |= {"work": round(math.fsum(self._work) / len(self._work), 4)} if self._work else {}
        once, self._once, self._work = self._once, {}, []
        return report | once

    def state(self, now: float) -> str:
        if self.end or now - self.heard_at < SILENT_S:
            return self.end or "running"
        if self.process.is_frozen:
            return "stopped"
        return {"T": "stopped", "t": "stopped", "D": "blocked"}.get(self.process.state, "silent")


def _is_in_a_collective(message: dict[str, Any]) -> bool:
    """The recorder's entries are exact, where the probe has read them.

    The counters hold the number of a transfer or of a collective, whichever came last, so either may be the greater.
    """
    counters_differ = any(max(enqueued, 0) != max(ended, 0) for enqueued, ended in message["groups"].values())
    has_open_entries = message.get("has_open_entries")
    return counters_differ if has_open_entries is None else bool(has_open_entries)


def _number(message: dict[str, Any], name: str, most: float = 10**9) -> float:
    if not 0 <= (value := float(message[name])) <= most:
        raise ValueError(name)
    return value
