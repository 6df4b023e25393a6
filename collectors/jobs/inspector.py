"""NCCL Inspector writes one record for each collective, with its time on the GPU."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable

_SHORTEST_SPAN_US = 2e6


class Inspector:
    def __init__(self) -> None:
        self._since_us: float | None = None
        self._inside_us = 0.0

    def share_outside_collectives(self, lines: Iterable[bytes]) -> float | None:
        """Since the last answer, once that is long enough ago."""
        until_us = None
        for line in lines:
            with contextlib.suppress(ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
                record = json.loads(line)
                kind = "coll" if "coll_perf" in record else "p2p"
                self._inside_us += max(0, int(record[f"{kind}_perf"][f"{kind}_exec_time_us"]))
                until_us = float(int(record["metadata"]["dump_timestamp_us"]))
        if until_us is None:
            return None
        # A record bears the time of its dump, so nothing says when the first ones began.
        span_us = -1 if self._since_us is None else until_us - self._since_us
        if 0 <= span_us < _SHORTEST_SPAN_US:
            return None
        inside_us, self._since_us, self._inside_us = self._inside_us, until_us, 0.0
        return max(1 - inside_us / span_us, 0) if span_us > 0 else None
