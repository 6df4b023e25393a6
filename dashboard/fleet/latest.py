"""The few newest readings that the overview needs of every device, kept beside the node so that no block is opened."""

from datetime import datetime
from typing import Any, NamedTuple

from django.conf import settings

BUSY_FROM_PCT = 5


class Latest(NamedTuple):
    """Stored as a JSON list, so a new field goes last, with a default."""

    time: float
    temperature_c: float | None = None
    power_w: float | None = None
    utilization_pct: float | None = None
    sm_clock_mhz: float | None = None
    power_limit_w: float | None = None
    nvlinks_up: float | None = None

    def is_fresh(self, now: datetime) -> bool:
        return now.timestamp() - self.time <= settings.SILENT_AFTER.total_seconds()

    @property
    def is_idle(self) -> bool:
        return self.utilization_pct is not None and self.utilization_pct < BUSY_FROM_PCT


SIGNALS = Latest._fields[1:]


def merge(stored: dict[str, Any], arrived: dict[str, Latest], horizon: float) -> None:
    """Keep the newer of each. One dated past `horizon` came from a wrong clock, and must not stand for ever."""
    for device, new in arrived.items():
        old = Latest(*stored.get(device, new))
        if new.time < old.time <= horizon:
            continue
        if new.time - old.time <= settings.SILENT_AFTER.total_seconds():
            new = Latest(new.time, *(was if now is None else now for was, now in zip(old[1:], new[1:], strict=True)))
        stored[device] = list(new)
