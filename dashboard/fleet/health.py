"""The health of nodes and GPUs. It is never stored, but derived in five queries for any size of fleet."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet

from collectors.signals import HOST
from dashboard.drains.models import OUT_OF_SERVICE, Drain, State
from dashboard.fleet.latest import Latest, fresh_since
from dashboard.fleet.models import Downtime, Gpu, Node
from dashboard.incidents.models import Incident, NodeFault
from triage.lifecycle import Severity
from triage.vocabulary import Action, Cause, Confidence

# Without these, a node's silence about faults means nothing.
ESSENTIAL_SOURCES = dict.fromkeys(("nvml", "amdsmi", "dcgm"), "its GPUs") | {"kernel": "the kernel log"}


class Health(StrEnum):
    """From the best to the worst."""

    HEALTHY = "healthy"
    UNKNOWN = "unknown"
    DEGRADED = "degraded"
    DRAINED = "drained"
    FAULTY = "faulty"


_ORDER = list(Health)
_UNREAD = Latest(0)


class GpuHealth(NamedTuple):
    uuid: str
    pci: str
    number: int | None  # NVML's index
    model: str
    health: Health
    latest: Latest | None  # however old
    current: Latest  # with no values, if that is stale


class NodeHealth(NamedTuple):
    node: Node  # with its state
    health: Health
    why: str  # empty when healthy
    gpus: list[GpuHealth]
    host: Latest | None


class _Blame(NamedTuple):
    health: Health
    summary: str
    gpu: str | None  # None: the whole node


def survey(nodes: QuerySet[Node], now: datetime) -> list[NodeHealth]:
    found = list(nodes.select_related("state"))
    gpus = defaultdict(list)
    for node_id, *gpu in Gpu.objects.filter(node__in=nodes.values("pk")).values_list(
        "node", "uuid", "pci", "index", "model"
    ):
        gpus[node_id].append(gpu)
    blame = _blame()
    planned = Downtime.objects.filter(until=None, planned=True).values_list("node_name", "reason")
    ours = Drain.objects.filter(state__in=OUT_OF_SERVICE).values_list("node__name", "why", "state")
    drained = {name: [_drain(why, state != State.DRAINING)] for name, why, state in ours}
    drained |= {name: [_drain(why, True)] for name, why in planned}
    return [_assess(node, gpus[node.pk], blame.get(node.pk, []) + drained.get(node.name, []), now) for node in found]


def worst(states: Iterable[Health]) -> Health:
    return max(states, key=_ORDER.index, default=Health.HEALTHY)


def _drain(why: str, has_taken_effect: bool) -> _Blame:
    if has_taken_effect:
        return _Blame(Health.DRAINED, f"Out of service: {why or 'no reason given'}", None)
    return _Blame(Health.DEGRADED, f"Its drain waits for the scheduler, which may still give it jobs: {why}", None)


def _blame() -> dict[int, list[_Blame]]:
    """A node that cannot be heard is unknown, not broken, so a lost node marks nothing."""
    broke_in_a_silence = Q(planned=True, cause__in=[cause for cause in Cause if cause.is_hardware])
    incidents = Incident.objects.unresolved().filter(~Q(severity=Severity.INFO) | broke_in_a_silence)
    incidents = incidents.exclude(cause=Cause.HOST_LOST)
    incidents = incidents.exclude(
        cause__startswith="unknown.", faults=None, slowdowns=None
    )  # where a job failed, not why
    blame = defaultdict(list)
    rows = incidents.annotate(
        witnessed=Exists(NodeFault.objects.filter(incident=OuterRef("pk"))) | Q(correction__isnull=False)
    )
    for node_id, action, confidence, witnessed, summary, gpu, gpus_node_id in rows.values_list(
        "nodes", "action", "confidence", "witnessed", "summary", "gpus__uuid", "gpus__node"
    ):
        # What a user can write, in a job's output or elsewhere, may cast doubt on a node but not condemn it.
        is_unfit = Action(action).touches_hardware and witnessed and confidence != Confidence.LOW
        for marked in {node_id, gpus_node_id}:  # a GPU takes its fault along to another node
            blame[marked].append(_Blame(Health.FAULTY if is_unfit else Health.DEGRADED, summary, gpu))
    return blame


def _assess(node: Node, rows: list[list[Any]], blame: list[_Blame], now: datetime) -> NodeHealth:
    latest = node.state.latest
    heard, stale_before = node.state.is_heard(now), fresh_since(now)
    gpus = []
    for uuid, pci, number, model in rows:
        reading = latest.get(uuid)
        current = reading if reading and reading.time >= stale_before else _UNREAD
        health = Health.HEALTHY if heard and current is not _UNREAD else Health.UNKNOWN
        if blame:
            health = worst([health, *(one.health for one in blame if one.gpu in (uuid, None))])
        gpus.append(GpuHealth(uuid, pci, number, model, health, reading, current))

    if blame:
        health, why, _ = max(blame, key=lambda one: _ORDER.index(one.health))
    else:
        why = _why_unknown(node, gpus, now)
        health = Health.UNKNOWN if why else Health.HEALTHY
    return NodeHealth(node, health, why, gpus, latest.get(HOST))


def _why_unknown(node: Node, gpus: list[GpuHealth], now: datetime) -> str:
    if node.state.retired:
        return "It has been retired."
    if node.state.stopped:
        return "Its agent was stopped."
    if not node.state.is_heard(now):
        return "Prometheus has stopped sending its metrics." if node.is_scraped else "Its agent has fallen silent."
    for name, sees in ESSENTIAL_SOURCES.items():
        if (source := node.sources.get(name, {})).get("state") == "blind":
            return f"Its agent cannot see {sees}. {source['detail']}".strip()
    if unread := sum(gpu.health is Health.UNKNOWN for gpu in gpus):
        return f"No recent reading from {unread} of its {len(gpus)} GPUs."
    return "" if node.state.read_at else "It has sent no readings."
