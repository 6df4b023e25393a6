"""The history as batches: long and coarse while nothing happens, short and fine around each fault."""

from bisect import bisect
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dashboard.demo.simulator.agent import Agent
from dashboard.demo.simulator.cluster import Cluster
from dashboard.demo.simulator.load import Floats
from dashboard.demo.simulator.node import Node
from dashboard.demo.simulator.scenarios import DAY, HOUR, MINUTE

FINE_S = 10
_STEP_WITHIN_S = {HOUR: FINE_S, 6 * HOUR: MINUTE, 2 * DAY: 10 * MINUTE}  # by age
_COARSEST_S = 30 * MINUTE
_AROUND_S = (-2 * MINUTE, 11 * MINUTE)
# When the rules get to look: at the first lines, once a condition has lasted, and once it has stayed away.
_AFTER_FAULT_S, _AFTER_REPAIR_S = (3, 90, 620, HOUR + MINUTE), (20, 340)


class Turn(NamedTuple):
    """A moment at which one node reports."""

    time: float
    agent: Agent
    eventful: bool

    def batches(self) -> Iterator[bytes]:
        return self.agent.report(self.time)


def turns(cluster: Cluster) -> list[Turn]:
    """In the order of time, which is the order in which they must be taken."""
    start, end = cluster.history_start, cluster.history_end
    found = []
    for node in cluster.nodes:
        agent = Agent(node, start - FINE_S, partial(_between, *_instants(node, start, end)))
        eventful = _eventful_times(node)
        times = {start, end, *eventful, *_job_changes(node)}
        found += [Turn(time, agent, time in eventful) for time in times if time <= end]
    return sorted(found, key=lambda turn: turn.time)


def abridged_turns(cluster: Cluster) -> list[Turn]:
    """A node reports only as it fails, and as a job ends of which it has something to say."""
    found = []
    for node in cluster.nodes:
        faults = [one.start + min(_AFTER_FAULT_S) for one in node.episodes]
        around = [_grid(time + _AROUND_S[0], time + _AROUND_S[1], FINE_S) for time in faults]
        around += [_grid(time - 15 * MINUTE, time, MINUTE) for time in faults]
        instants = np.unique(np.concatenate([[], *around]))
        agent = Agent(node, cluster.history_start, partial(_between, instants, np.ones(len(instants), bool)))
        said = [*faults, *(line.readable_at for line in node.lines if "job" in line.log)]
        ends = {node.attempts[bisect(node.attempts, time, key=lambda one: one.start) - 1].end for time in said}
        found += [Turn(min(time, cluster.history_end), agent, time in ends) for time in {*faults, *ends}]
    return found


def _eventful_times(node: Node) -> set[float]:
    after_faults = {episode.start + delay for episode in node.episodes for delay in _AFTER_FAULT_S}
    return after_faults | {episode.back_at + delay for episode in node.episodes for delay in _AFTER_REPAIR_S}


def _job_changes(node: Node) -> set[float]:
    starts = {attempt.start for attempt in node.attempts}
    # A node that its job leaves behind, or that tells how the job ended, reports then too.
    return starts | {
        attempt.end
        for attempt in node.attempts
        if attempt.nodes[0] is node or any(attempt.start < one.start < attempt.end for one in node.episodes)
    }


def _instants(node: Node, start: float, end: float) -> tuple[Floats, NDArray[np.bool_]]:
    before, after = _AROUND_S
    moments = [time for episode in node.episodes for time in (episode.start, episode.repair_at, episode.back_at)]
    close_ups = [_grid(time + before, time + after, FINE_S) for time in moments]
    full = np.concatenate([_grid(end - HOUR, end, FINE_S), *close_ups])
    routine = [_grid(end - age, end, step) for age, step in _STEP_WITHIN_S.items()]
    # Both sides of each edge, so that a chart shows a job's power fall and return where it did.
    edges = [time for one in node.attempts for time in (one.stalled_at, one.start + MINUTE) if time <= end]
    steps = [_grid(time - 3 * FINE_S, time + MINUTE, 3 * FINE_S) for time in edges]
    times = np.unique(np.concatenate([_grid(start, end, _COARSEST_S), full, *routine, *steps]))
    return times, np.isin(times, full)


def _grid(start: float, end: float, step: int) -> Floats:
    return np.arange(np.ceil(start / step), np.floor(end / step) + 1) * step


def _between(times: Floats, in_full: NDArray[np.bool_], since: float, until: float) -> tuple[Floats, NDArray[np.bool_]]:
    within = (since < times) & (times <= until)
    return times[within], in_full[within]
