"""Loads a history that is too large to send whole.

The scheduler's news, and the batches of each culprit and of a few victims, go through ingest and the rules. The hourly
readings of the healthy rest, which would be millions of batches, are written as rollups and to the meter.
"""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from django.db import transaction

from collectors.block import Series
from dashboard.clock import moment
from dashboard.demo.history import Track
from dashboard.demo.simulator import link
from dashboard.demo.simulator.cluster import Cluster
from dashboard.demo.simulator.healthy import gpu_signals, host_w
from dashboard.demo.simulator.load import IDLE_W, Floats, Load
from dashboard.demo.simulator.node import GPUS
from dashboard.demo.simulator.node import Node as SimulatedNode
from dashboard.demo.simulator.past import FINE_S, Turn, abridged_turns
from dashboard.demo.simulator.scenarios import DAY, HOUR
from dashboard.fleet.models import Node
from dashboard.incidents.catch_up import triage_everything
from dashboard.incidents.models import Incident, TriageRequest
from dashboard.incidents.workflow import resolve
from dashboard.ingest.decode import decode
from dashboard.ingest.store import store
from dashboard.jobs.models import Job
from dashboard.jobs.scheduler import SchedulerNews, record_news
from dashboard.power import meter
from dashboard.power.models import PendingTraces
from dashboard.telemetry.layout import Layout
from dashboard.telemetry.models import HourBlock, StoredLayout
from dashboard.telemetry.table import DAY_MS, Table
from triage.power import Stretches

_HOURLY = {"temperature_c": "max", "power_w": "mean", "utilization_pct": "mean"}
_AT_ONCE = 64

Step = tuple[float, list[Turn | dict[str, Any]]]


@transaction.atomic
def load(cluster: Cluster, track: Track = lambda steps, description: steps) -> None:
    for time, happenings in track(_steps(cluster), description="Replaying the interruptions"):
        _play(time, happenings)
    triage_everything(moment(cluster.history_end))
    PendingTraces.objects.all().delete()  # the whole fleet's power, below, includes them
    ids, tally = dict(Node.objects.values_list("name", "pk")), meter.Tally()
    hours = np.arange(np.ceil(cluster.history_start / HOUR), cluster.history_end // HOUR) * HOUR
    degrees, busy = np.zeros((2, len(hours)))
    for node in track(cluster.nodes, description="Writing the hourly readings"):
        signals = gpu_signals(node, hours + HOUR / 2, np.random.default_rng([node.seed, node.number]))
        is_busy = signals["utilization_pct"] > 0
        degrees, busy = degrees + signals["temperature_c"].sum(axis=0, where=is_busy), busy + is_busy.sum(axis=0)
        HourBlock.objects.bulk_create(_hour_blocks(node, ids[node.name], hours, signals))
    for hour, total, count in zip(hours.tolist(), degrees.tolist(), busy.tolist(), strict=True):
        tally.add_heat(hour, total, int(count))
    _add_power(cluster, tally)
    tally.save()


def _steps(cluster: Cluster) -> list[Step]:
    everything: list[tuple[float, Turn | dict[str, Any]]] = [(turn.time, turn) for turn in abridged_turns(cluster)]
    everything += [one for one in link.news(cluster) if one[0] <= cluster.history_end]
    steps = []
    for time, together in groupby(sorted(everything, key=itemgetter(0)), itemgetter(0)):
        happenings = [one for _, one in together]
        steps += [(time, happenings[at : at + _AT_ONCE]) for at in range(0, len(happenings), _AT_ONCE)]
    return steps


def _play(time: float, happenings: list[Turn | dict[str, Any]]) -> None:
    now, turns = moment(time), [one for one in happenings if isinstance(one, Turn)]
    for news in (one for one in happenings if isinstance(one, dict)):
        record_news(SchedulerNews.model_validate(news | {"cluster": "simulated"}), now)
    if arrivals := [decode(body, now) for turn in turns for body in turn.batches()]:
        store(arrivals)
        waiting = TriageRequest.objects.filter(node__name__in=[turn.agent.node.name for turn in turns])
        triage_everything(now, waiting.values_list("node", flat=True))
    for node in (turn.agent.node for turn in turns if turn.eventful):
        if not any(one.start <= time < one.back_at for one in node.episodes):
            for incident in Incident.objects.calling_for_repair().filter(nodes__name=node.name):
                resolve(incident, "a simulated operator", "Repaired.", now)


def _hour_blocks(node: SimulatedNode, node_id: int, hours: Floats, signals: dict[str, Floats]) -> Iterator[HourBlock]:
    uuids = [node.gpu_uuid(slot, hours[0]) for slot in range(GPUS)]
    layout = Layout.of(
        [Series(uuid, f"{name}:{statistic}", 0) for name, statistic in _HOURLY.items() for uuid in uuids]
    )
    StoredLayout.objects.bulk_create([layout.as_row()])
    values = np.rint(np.concatenate([signals[name] for name in _HOURLY])).astype(np.int64)
    for day in Table(layout, (1000 * hours).astype(np.int64), values, np.ones(values.shape, bool)).split(DAY_MS):
        start_ms = day.start_ms // DAY_MS * DAY_MS
        yield HourBlock(
            node_id=node_id,
            layout_id=layout.digest,
            start=moment(start_ms / 1000),
            end=moment(day.end_ms / 1000),
            data=day.pack(start_ms),
        )


def _add_power(cluster: Cluster, tally: meter.Tally) -> None:
    [job], [workload], everyone = Job.objects.all(), cluster.scenario.workloads, len(cluster.nodes)
    load, random = Load(cluster.scheduler.attempts), np.random.default_rng(cluster.scenario.seed)
    first, last = np.ceil(cluster.history_start / FINE_S) * FINE_S, cluster.history_end // FINE_S * FINE_S
    for since in np.arange(first, last, DAY):
        times = np.arange(since, min(since + DAY, last), FINE_S)
        held, *_, gpu_w = load.at(times + FINE_S / 2)
        of_job = GPUS * workload.nodes * gpu_w * random.normal(1, 0.006, len(times))
        of_fleet = of_job + GPUS * (everyone - workload.nodes) * IDLE_W
        for job_id, kept, watts, nodes in (
            (None, slice(None), of_fleet, everyone),
            (job.pk, held, of_job, workload.nodes),
        ):
            for basis, drawn in ((meter.GPUS, watts), (meter.NODES, host_w(watts, nodes))):
                columns = times, times + FINE_S, drawn, np.full(len(times), float(nodes))
                tally.add_power(job_id, basis, Stretches(*(column[kept] for column in columns)))
