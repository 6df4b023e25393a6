"""What in a node's readings can explain why its ranks are slow."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from triage.observation import Observation
from triage.progress.ranks import finding
from triage.readings.conditions import HARDWARE_THERMAL, POWER_BRAKE, SOFTWARE_THERMAL
from triage.readings.series import Series

Devices = Mapping[str, Mapping[str, Series]]

READ_SIGNALS = frozenset(
    {"clock_reasons", "sm_clock_mhz", "utilization_pct", "pcie_width", "nvlinks_up"}
    | {"port_rate_gbps", "port_up", "cpu_pct", "iowait_pct"}
)
_LOW_CLOCK, _STARVED_CPU_PCT, _STARVED_IOWAIT_PCT = 0.93, 97, 25
_WAITING_PCT, _SHORT_OF_WORK_PCT = 90, 20  # a GPU that waits in a collective reads as busy


class Place(NamedTuple):
    rank: int | None
    node: str
    gpu: str = ""
    pci: str = ""


class Peers(NamedTuple):
    """What the job's other GPUs of the same model read."""

    clock_mhz: float | None = None
    utilization_pct: float | None = None


class NodeReadings:
    """A few minutes of one node's readings."""

    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self._medians: dict[str, dict[str, float]] = {}

    def usual(self, signal: str) -> dict[str, float]:
        """Return the median of a signal on each device that has it."""
        if signal not in self._medians:
            having = {name: signals[signal] for name, signals in self._devices.items() if signal in signals}
            self._medians[signal] = {name: float(np.median(series.values)) for name, series in having.items()}
        return self._medians[signal]

    def reasons(self, place: Place, peers: Peers, since: float) -> Iterator[Observation]:
        """Yield what could slow this rank, from the most telling. Temperature alone is never a reason."""
        for code, text, where in (*self._of_the_gpu(place.gpu, peers), *self._of_the_node()):
            found = finding(f"slow.{code}", text, since, node=place.node, source="readings", file="", **where)
            yield found.but(trusted=True)
        percent = self.usual("utilization_pct").get(place.gpu)
        peer_percent = peers.utilization_pct or 0
        if percent is not None and peer_percent >= _WAITING_PCT and percent < peer_percent - _SHORT_OF_WORK_PCT:
            text = f"The GPU is busy {percent:.0f}% of the time, and its peers {peer_percent:.0f}%."
            yield finding("slow.starved_gpu", text, since, node=place.node, source="readings", file="")

    def _of_the_gpu(self, gpu: str, peers: Peers) -> Iterator[tuple[str, str, dict[str, str]]]:
        if reasons := self._devices.get(gpu, {}).get("clock_reasons"):
            for code, mask in (("power_brake", POWER_BRAKE), ("thermal", SOFTWARE_THERMAL | HARDWARE_THERMAL)):
                if (share := np.mean(reasons.values.astype(np.int64) & mask != 0)) > 0.25:
                    where = {"gpu": gpu} if code == "thermal" else {}
                    yield code, f"It held the GPU's clock down in {share:.0%} of recent readings.", where
        clock = self.usual("sm_clock_mhz").get(gpu)
        if clock and peers.clock_mhz and clock < _LOW_CLOCK * peers.clock_mhz:
            yield "clocks", f"The GPU runs at {clock:,.0f} MHz, and its peers at {peers.clock_mhz:,.0f}.", {"gpu": gpu}
        links = {name: int(mask).bit_count() for name, mask in self.usual("nvlinks_up").items()}
        for code, counts, what in (("pcie", self.usual("pcie_width"), "PCIe lanes"), ("nvlink", links, "NVLinks")):
            if gpu in counts and counts[gpu] < (most := np.median(list(counts.values()))):
                yield code, f"The GPU has {counts[gpu]:.0f} {what}, and its siblings {most:.0f}.", {"gpu": gpu}

    def _of_the_node(self) -> Iterator[tuple[str, str, dict[str, str]]]:
        for port, signals in self._devices.items():
            for signal, what in (("port_up", "went down"), ("port_rate_gbps", "lost speed")):
                if signal in signals and np.min(signals[signal].values) < signals[signal].values[0]:
                    yield "port", f"The port {what}.", {"part": port.removeprefix("port:")}
        rates = {port: rate for port, rate in self.usual("port_rate_gbps").items() if self.usual("port_up").get(port)}
        # Storage and management ports are slower by design, but they come in pairs.
        if len(rates) > 2 and len(low := [port for port, rate in rates.items() if rate < max(rates.values())]) == 1:
            text = f"The port runs at {rates[low[0]]:.0f} Gb/s, and the node's others at {max(rates.values()):.0f}."
            yield "port", text, {"part": low[0].removeprefix("port:")}
        for signal, limit, what in (
            ("cpu_pct", _STARVED_CPU_PCT, "busy"),
            ("iowait_pct", _STARVED_IOWAIT_PCT, "waiting for I/O"),
        ):
            if (percent := self.usual(signal).get("host", 0)) >= limit:
                yield "host", f"The node's CPUs are {percent:.0f}% {what}.", {}
