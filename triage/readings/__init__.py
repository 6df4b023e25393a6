"""Rules on readings: they turn a node's recent series into observations."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from triage.observation import Observation
from triage.readings.conditions import conditions
from triage.readings.counters import UNCORRECTABLE, counter_events
from triage.readings.edges import condition_edges
from triage.readings.restarts import RESET_BY_A_RELOAD, gpu_restarts
from triage.readings.series import Series, Window
from triage.site import BUILT_IN, SiteRules

# A rule needs this much history, and may date a finding this far back.
LOOKBACK_S = 600
HINDSIGHT_S = 180

# Nothing can be found while these stand still.
WATCHED_SIGNALS = frozenset(
    {condition.signal for condition in conditions(BUILT_IN.thresholds)} | {*UNCORRECTABLE, "port_link_downed"}
)
READ_SIGNALS = WATCHED_SIGNALS | {*RESET_BY_A_RELOAD, "temperature_c", "sm_clock_mhz", "utilization_pct"}


class Findings(NamedTuple):
    observations: list[Observation]
    undecided: bool  # something has begun, and only more readings can tell whether it lasts


def observe(
    devices: Mapping[str, Mapping[str, Series]],
    since: float,
    known: Sequence[Observation] = (),
    booted_at: float | None = None,
    site: SiteRules = BUILT_IN,
    logged_restarts: Sequence[float] = (),
) -> Findings:
    """Find what is new from `since` on, in series that reach LOOKBACK_S further back.

    `known` holds what earlier calls found, so the same readings can be judged twice, and in any order.
    `logged_restarts` holds the times at which the GPUs' driver or Fabric Manager said that it had started.
    """
    found: list[Observation] = []
    undecided = False
    boots = [] if booted_at is None else [booted_at]
    of_gpus = sorted([*boots, *logged_restarts, *gpu_restarts(devices)])
    for device, signals in devices.items():
        restarts = boots if device.startswith("port:") else of_gpus
        window = Window(device, signals, since - HINDSIGHT_S, restarts, known)
        found += counter_events(window)
        for condition in conditions(site.thresholds):
            if condition.signal in signals:
                edges, waiting = condition_edges(condition, window)
                found += edges
                undecided |= waiting
    return Findings(sorted(found, key=lambda seen: seen.time), undecided)


@lru_cache(maxsize=1024)
def is_alarming(signal: str, value: float) -> bool:
    """Whether a signal that has never had another value could show a fault."""
    series = Series(np.zeros(1), np.array([value]))
    return any(one.holds(series, None)[0] for one in conditions(BUILT_IN.thresholds) if one.signal == signal)
