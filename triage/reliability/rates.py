"""How often a fleet fails, how long it is out, and what follows from that."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

HOUR_S = 3600


class Span(NamedTuple):
    start: float
    end: float  # infinite while it lasts

    def overlap(self, other: "Span") -> float:
        return max(min(self.end, other.end) - max(self.start, other.start), 0)


@dataclass(frozen=True)
class Rates:
    faults: int
    mtbf_hours: float | None
    median_repair_hours: float | None
    availability: float | None


def merged(outages: Iterable[tuple[str, Span]]) -> dict[str, list[Span]]:
    """By node, with no overlaps."""
    spans: dict[str, list[Span]] = defaultdict(list)
    for node, span in sorted(outages):
        own = spans[node]
        if own and span.start <= own[-1].end:
            own[-1] = Span(own[-1].start, max(own[-1].end, span.end))
        else:
            own.append(span)
    return dict(spans)


def rates(faults: int, repairs: Sequence[Span], outages: Iterable[Span], nodes: int, window: Span) -> Rates:
    """Of the faults that began in the window. The outages do not overlap on any node."""
    length_s = window.end - window.start
    finished = [one.end - one.start for one in repairs if one.end < math.inf]
    return Rates(
        faults=faults,
        mtbf_hours=length_s / faults / HOUR_S if faults and length_s else None,
        median_repair_hours=median(finished) / HOUR_S if finished else None,
        availability=1 - sum(map(window.overlap, outages)) / (nodes * length_s) if nodes and length_s else None,
    )


def best_checkpoint_interval(write_s: float, mtbf_s: float) -> float:
    """Young and Daly's."""
    return math.sqrt(2 * write_s * mtbf_s)


def checkpoint_waste(interval_s: float, write_s: float, mtbf_s: float) -> float:
    """The share of a job's time that goes to writing checkpoints, and to doing again what a failure took."""
    # Daly's exact form. The usual write / interval + interval / (2 MTBF) passes 100% on a job that fails often.
    return 1 - interval_s / (mtbf_s * math.expm1(min((interval_s + write_s) / mtbf_s, 700)))
