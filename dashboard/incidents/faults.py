"""Adds a node's new observations to its faults, and carries the changes on to their incidents."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec
from django.db.models import Q

from dashboard.clock import moment
from dashboard.fleet.models import Node
from dashboard.fleet.slots import Slots
from dashboard.incidents.models import Incident, NodeFault
from dashboard.incidents.overruled import end_those_that_flare_up
from dashboard.incidents.revise import merge, new_incident, revise
from dashboard.incidents.turn import take_turn
from triage.correlate import REPEAT_S, correlate
from triage.explain import explain
from triage.fault import Fault
from triage.impact import TOGETHER_S, shared_part
from triage.lifecycle import HISTORIC, HISTORY_S, NodeHistory, Resolution, resolution
from triage.observation import Observation


def update_faults(node: Node, slots: Slots, new: Sequence[Observation], now: datetime) -> list[NodeFault | None]:
    """Return the fault that each observation has become part of."""
    concerned = node.faults.filter(_may_concern(new))
    if not any(seen.is_cause for seen in new) and not concerned.exists():
        return [None] * len(new)
    take_turn()
    end_those_that_flare_up(node, new, now)
    rows = {row.fault: row for row in concerned}
    result = correlate(list(rows), new)
    history = _history(node, slots)
    for fault in result.faults:
        same = [row for known, row in rows.items() if result.merged.get(known, known) is fault]
        row, *others = sorted(same, key=lambda row: (row.ended_at is not None, row.pk)) or [NodeFault(node=node)]
        rows[fault], was_ended_at = row, row.ended_at
        has_news = bool(others) or fault in result.homes
        if not has_news and was_ended_at:
            continue
        _write(fault, row, history, now)
        if has_news or row.ended_at != was_ended_at:
            incidents = Incident.objects.filter(faults__in=[*same, *_alike_on_other_nodes(row, fault)])
            row.incident = merge(incidents, now) if incidents else new_incident(now)
            row.save()
            NodeFault.objects.filter(pk__in=[other.pk for other in others]).delete()
            revise(row.incident, now)
    return [rows[home] if home else None for home in result.homes]


def rewrite_fault(row: NodeFault, observations: Sequence[Observation], slots: Slots, now: datetime) -> None:
    """Replace a fault's observations. The caller revises its incident."""
    _write(Fault.of(observations), row, _history(row.node, slots), now)
    row.save()


def end_faults_that_are_over(node: Node, slots: Slots, now: datetime) -> None:
    """Judge each open fault on its own, without joining any."""
    history = _history(node, slots)
    for row in node.faults.filter(ended_at=None):
        _write(row.fault, row, history, now)
        if row.ended_at:
            row.save()
            revise(row.incident, now)


def _may_concern(new: Sequence[Observation]) -> Q:
    concerned = Q(ended_at=None)
    if new:
        since, until = min(seen.time for seen in new) - REPEAT_S, max(seen.last for seen in new) + REPEAT_S
        concerned |= Q(ended_at__gte=moment(since), started_at__lte=moment(until))
    if any(seen.source == "readings" and seen.is_cause for seen in new):
        concerned |= Q(historic=True)
    return concerned


def _history(node: Node, slots: Slots) -> NodeHistory:
    times = {device: reading.time for device, reading in node.state.latest.items()}
    starts = node.boots.values_list("started_at", flat=True)
    return NodeHistory(
        heard_at=node.state.heard_at.timestamp(),
        read_at={place: times[uuid] for place, uuid in slots.occupants().items() if uuid in times},
        boots=[start.timestamp() for start in starts if start],
        replaced_at=slots.replaced_at(),
        occupants=slots.occupants(),
        empty_slots=() if node.state.is_inventory_pending else slots.empty(),
        filled_at=slots.filled_at(),
    )


def _write(fault: Fault, row: NodeFault, history: NodeHistory, now: datetime) -> None:
    row.observations, row.cause = msgspec.to_builtins(fault.observations), fault.lead.meaning.cause
    row.started_at, row.last_at = moment(fault.start), moment(fault.last)
    row.historic = fault.last < row.node.enrolled_at.timestamp() - HISTORY_S
    if row.historic:
        row.end(Resolution(fault.last, HISTORIC))
    else:
        row.end(resolution(fault, explain(fault), history, now.timestamp()))


def _alike_on_other_nodes(row: NodeFault, fault: Fault) -> list[NodeFault]:
    """Faults that began together with this one, on nodes that share a switch, a rack or the like with it."""
    together = timedelta(seconds=TOGETHER_S)
    others = NodeFault.objects.filter(
        cause=row.cause, started_at__range=(row.started_at - together, row.started_at + together)
    )
    own = (fault.lead, row.node.labels)
    others = others.exclude(node=row.node).filter(is_closed=False).select_related("node")
    return [other for other in others if shared_part([own, (other.fault.lead, other.node.labels)])]
