"""States that are wrong for as long as they last. The software power cap is not among them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from triage.catalogue import meanings
from triage.observation import Meaning
from triage.readings.series import Series
from triage.site.schema import Thresholds

SOFTWARE_THERMAL, HARDWARE_THERMAL, POWER_BRAKE = 0x20, 0x40, 0x80
ALARMING_CLOCK_REASONS = SOFTWARE_THERMAL | HARDWARE_THERMAL | POWER_BRAKE
CORRECTED_BURST_S = 300

Flags = NDArray[np.bool_]
# Given a series, and the value recorded when the condition began if it still stands: at which readings it holds.
Test = Callable[[Series, int | None], Flags]


@dataclass(frozen=True)
class Condition:
    signal: str
    holds: Test
    meaning: Meaning
    lasts_s: float = 0
    clears_s: float = 0  # a shorter break is flicker
    trusts_a_snapshot: bool = False  # a lone reading is enough, since no other can show that it passed
    settles_after_restart: bool = False  # a link, which needs minutes to train
    holds_during_reset: bool = False  # a healthy GPU may show it while it, or one linked to it, is reset
    shown_with: tuple[str, ...] = ()


def _bit(mask: int) -> Test:
    return lambda series, _: series.values.astype(np.int64) & mask != 0


def _equals(value: int) -> Test:
    return lambda series, _: series.values == value


def _nonzero(series: Series, _: int | None) -> Flags:
    return series.values.astype(bool)


def _lost_a_bit(series: Series, before: int | None) -> Flags:
    """Unused links are down for good, so only one that has been up counts."""
    up = series.values.astype(np.int64)
    lost: Flags = (np.bitwise_or.accumulate(up) | (before or 0)) & ~up != 0
    return lost


def _rises_fast(by: int, series: Series, _: int | None) -> Flags:
    rises = np.diff(series.values, prepend=series.values[0]).clip(min=0)
    rises[1:][np.diff(series.times) > CORRECTED_BURST_S] = 0  # spread over a gap, it may not have been fast
    total = np.concatenate(([0], np.cumsum(rises)))
    fast: Flags = total[1:] - total[np.searchsorted(series.times, series.times - CORRECTED_BURST_S)] >= by
    return fast


_HEAT = ("temperature_c", "sm_clock_mhz")
_MEANS = meanings("readings")


@lru_cache(4)
def conditions(thresholds: Thresholds) -> tuple[Condition, ...]:
    return (
        Condition(
            "clock_reasons",
            _bit(HARDWARE_THERMAL),
            _MEANS["thermal.hardware_slowdown"],
            lasts_s=thresholds.hardware_slowdown_seconds,
            clears_s=30,
            trusts_a_snapshot=True,
            shown_with=_HEAT,
        ),
        Condition(
            "clock_reasons",
            _bit(SOFTWARE_THERMAL),
            _MEANS["thermal.slowdown"],
            lasts_s=thresholds.thermal_slowdown_seconds,
            clears_s=30,
            shown_with=_HEAT,
        ),
        Condition(
            "clock_reasons",
            _bit(POWER_BRAKE),
            _MEANS["power.brake"],
            lasts_s=thresholds.power_brake_seconds,
            clears_s=30,
            trusts_a_snapshot=True,
            shown_with=("sm_clock_mhz",),
        ),
        Condition("gpu_state", _equals(1), _MEANS["gpu.lost"], holds_during_reset=True),
        Condition("gpu_state", _equals(2), _MEANS["gpu.hung"], lasts_s=5, clears_s=30, holds_during_reset=True),
        Condition("gpu_state", _equals(3), _MEANS["gpu.needs_reset"]),
        Condition("gpu_state", _equals(4), _MEANS["gpu.fails"], lasts_s=30, clears_s=30, holds_during_reset=True),
        Condition("recovery_action", _nonzero, _MEANS["gpu.recovery_wanted"]),
        Condition("remap_failed", _nonzero, _MEANS["ecc.remap_failed"]),
        Condition("remap_pending", _nonzero, _MEANS["ecc.remap_pending"]),
        Condition("sram_threshold_exceeded", _nonzero, _MEANS["ecc.sram_threshold"]),
        Condition("ecc_corrected", partial(_rises_fast, thresholds.corrected_errors), _MEANS["ecc.corrected_burst"]),
        Condition(
            "nvlinks_up", _lost_a_bit, _MEANS["nvlink.down"], settles_after_restart=True, holds_during_reset=True
        ),
        Condition("port_up", _lost_a_bit, _MEANS["link.port_down"], settles_after_restart=True),
    )
