"""Folds a storm of lines into a few records whose counts add up. Pure: the present time is passed in."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Optional

from collectors.source import LogLine

QUIET_S = 1  # a run ends when no copy has been read for this long,
APART_S = 60  # or when the next copy was written this much later
LONGEST_HOLD_S = 10
MOST_RUNS = 512
VARIANTS = 500  # lines that differ only in their numbers leave one by one until there have been this many
FLOOD = 5_000  # once this many have left without a pause, names such as nvme0 count as numbers too

# An Xid's code and a device's address tell one fault from another; other numbers do not.
_IDENTITY = r"(S?Xid (?:\([^)]*\): )?\d+|[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\b)"
_NUMBERS = re.compile(rf"\b(?:{_IDENTITY}|\d\w*|[0-9a-f]{{8,}}\b)")
_WORDS_WITH_DIGITS = re.compile(rf"\b(?:{_IDENTITY}|[^\W\d]*\d\w*)")

Key = tuple[str, bool, Optional[str]]


@dataclass
class _Run:
    read_at: float = 0
    written_at: float = 0
    passed: int = 0
    first: LogLine | None = None  # of the copies that are held back
    copies: int = 0
    held_since: float = 0

    def hold(self, line: LogLine, now: float) -> None:
        if not self.first:
            self.first, self.held_since = line, now
        self.copies += 1

    def summary(self) -> list[LogLine]:
        return [self.first._replace(copies=self.copies, until=self.written_at)] if self.first else []

    def release(self) -> list[LogLine]:
        summary = self.summary()
        self.first, self.copies = None, 0
        return summary


class Folder:
    def __init__(self) -> None:
        self._by_text: dict[Key, _Run] = {}
        self._by_shape: dict[Key, _Run] = {}
        self._passed = 0

    def fold(self, lines: Iterable[LogLine], now: float) -> list[LogLine]:
        """Return what should leave now: each line that is new, and the counts of runs that are due."""
        leaving: list[LogLine] = []
        for line in lines:
            key = (line.text, line.trusted, line.gpu)
            run = _continued(self._by_text, key, line, leaving)
            if run:
                run.hold(line, now)
            else:
                numbers = _NUMBERS if self._passed < FLOOD else _WORDS_WITH_DIGITS
                shape = (numbers.sub(_kept, line.text), line.trusted, line.gpu)
                run = _continued(self._by_shape, shape, line, leaving) or _begin(self._by_shape, shape, leaving)
                if run.passed < VARIANTS:
                    run.passed += 1
                    self._passed += 1
                    exact = _begin(self._by_text, key, leaving)
                    exact.read_at, exact.written_at = now, line.time
                    leaving.append(line)
                else:
                    run.hold(line, now)
            run.read_at, run.written_at = now, line.time
        return leaving + self._due(now)

    def _due(self, now: float) -> list[LogLine]:
        leaving = []
        for runs in (self._by_text, self._by_shape):
            for key, run in list(runs.items()):
                if now - run.read_at >= QUIET_S:
                    leaving += runs.pop(key).release()
                elif run.first and now - run.held_since >= LONGEST_HOLD_S:
                    leaving += run.release()
        if not self._by_shape:
            self._passed = 0
        return leaving

    def held(self) -> list[LogLine]:
        """The records that the copies held back would make."""
        return [line for runs in (self._by_text, self._by_shape) for run in runs.values() for line in run.summary()]


def _kept(number: re.Match[str]) -> str:
    return number[1] or "#"


def _continued(runs: dict[Key, _Run], key: Key, line: LogLine, leaving: list[LogLine]) -> _Run | None:
    run = runs.pop(key, None)
    if run and abs(line.time - run.written_at) <= APART_S:
        runs[key] = run  # now the last to be pushed out
        return run
    leaving += run.release() if run else []
    return None


def _begin(runs: dict[Key, _Run], key: Key, leaving: list[LogLine]) -> _Run:
    if len(runs) >= MOST_RUNS:
        leaving += runs.pop(next(iter(runs))).release()
    runs[key] = _Run()
    return runs[key]
