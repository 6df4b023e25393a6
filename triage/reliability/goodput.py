"""Divides a run's time into what was productive and the four ways of losing it."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import pairwise
from statistics import median
from typing import NamedTuple

_LONGEST_START_UP_S = 3600  # a first step that is seen later than this was not the first
_ONE_CHECKPOINT_S = 120  # several ranks tell of its start and of its end


class Phase(StrEnum):
    PRODUCTIVE = "productive"
    SLOWED = "slowed"
    HUNG = "hung"
    LOST = "lost"  # done, and to be done again
    RESTARTING = "restarting"


class Stop(NamedTuple):
    time: float  # of the last work
    incident: int
    is_planned: bool = False
    went_on_at: float | None = None  # in the same attempt


class Slow(NamedTuple):
    start: float
    end: float
    loss: float
    incident: int


class Try(NamedTuple):
    start: float
    end: float  # now, while it runs
    gpus: int
    first_step: float | None = None
    stops: Sequence[Stop] = ()
    slows: Sequence[Slow] = ()


class Segment(NamedTuple):
    phase: Phase
    start: float
    end: float
    gpus: int
    incident: int | None = None  # to blame
    loss: float = 1  # the share of it that was lost
    is_estimate: bool = False


def segments(tries: Sequence[Try], checkpoints: Sequence[float], assumed_interval_s: float) -> list[Segment]:
    """Both in the order of time. The segments follow one another with no gap, from the first start to the last end."""
    found: list[Segment] = []
    stop = None
    for attempt, after in zip(tries, [*tries[1:], None], strict=True):
        end = min(attempt.end, after.start) if after else attempt.end
        has_first_step = attempt.first_step and attempt.first_step - attempt.start <= _LONGEST_START_UP_S
        began = min(max(attempt.first_step or 0, attempt.start), end) if has_first_step else attempt.start
        blamed, since = stop.incident if stop else None, found[-1].end if found else attempt.start
        stop = min((one for one in attempt.stops if one.went_on_at is None), key=lambda one: one.time, default=None)
        stalled = min(max(stop.time, began), end) if stop else end
        kept, is_estimate = stalled, False
        if stop and (after or not stop.is_planned):
            kept, is_estimate = _last_saved(stop, began, stalled, checkpoints, assumed_interval_s)
        found += [Segment(Phase.RESTARTING, since, began, attempt.gpus, blamed), *_working(attempt, began, kept)]
        if stop:
            found.append(Segment(Phase.LOST, kept, stalled, attempt.gpus, stop.incident, is_estimate=is_estimate))
            found.append(Segment(Phase.HUNG, stalled, end, attempt.gpus, stop.incident))
    return [one for one in found if one.end > one.start]


def usual_interval(checkpoints: Sequence[float]) -> float | None:
    gaps = [later - earlier for earlier, later in pairwise(checkpoints) if later - earlier > _ONE_CHECKPOINT_S]
    return median(gaps) if gaps else None


def _last_saved(
    stop: Stop, began: float, stalled: float, checkpoints: Sequence[float], assumed_interval_s: float
) -> tuple[float, bool]:
    """And whether that is an estimate. A run that tells of no checkpoint is taken to save before a planned stop."""
    if not checkpoints:
        return (stalled, False) if stop.is_planned else (max(stalled - assumed_interval_s / 2, began), True)
    before = bisect_right(checkpoints, stalled + _ONE_CHECKPOINT_S * stop.is_planned)
    return min(max(checkpoints[before - 1] if before else began, began), stalled), False


def _working(attempt: Try, start: float, end: float) -> Iterator[Segment]:
    pauses = [Slow(one.time, one.went_on_at, 1, one.incident) for one in attempt.stops if one.went_on_at is not None]
    troubles = sorted([*pauses, *attempt.slows], key=lambda one: -one.loss)
    edges = sorted({start, end, *(edge for one in troubles for edge in one[:2] if start < edge < end)})
    for since, until in pairwise(edges) if start < end else [(start, start)]:
        if worst := next((one for one in troubles if one.start <= since < one.end), None):
            phase = Phase.HUNG if worst in pauses else Phase.SLOWED
            yield Segment(phase, since, until, attempt.gpus, worst.incident, worst.loss)
        else:
            yield Segment(Phase.PRODUCTIVE, since, until, attempt.gpus, loss=0)
