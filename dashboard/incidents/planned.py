"""What is expected: an incident inside a silence, and a node that goes down because somebody is working on it."""

from collections.abc import Sequence
from datetime import datetime

from django.conf import settings
from django.db.models import QuerySet

from dashboard.drains.models import Drain
from dashboard.fleet.models import Downtime, Node
from dashboard.incidents.models import Incident, JobFailure, NodeFault
from dashboard.jobs.models import PowerDown
from dashboard.silences.models import Silence
from triage.impact import as_planned
from triage.verdict import Verdict
from triage.vocabulary import Cause

_NODES_LOOKED_AT = 8
_GOING_DOWN = (Cause.HOST_LOST, Cause.HOST_MAINTENANCE)


def with_orders(verdict: Verdict, faults: Sequence[NodeFault], stopped_a_job: bool) -> Verdict:
    """A mere drain does not explain the loss of a busy node."""
    if verdict.cause is not Cause.HOST_LOST or not faults:
        return verdict
    orders = Downtime.objects.filter(planned=True).exclude(state="drain" if stopped_a_job else "")
    found = [
        orders.filter(node_name=row.node.name, since__lte=row.started_at + settings.SILENT_AFTER)
        .exclude(until__lt=row.started_at)
        .first()
        for row in faults[:_NODES_LOOKED_AT]
    ]
    if (order := found[0]) and all(found):
        reason = f"The scheduler's reason is “{order.reason}”." if order.reason else "Nothing needs doing."
        return as_planned(verdict, f"{order.node_name} went down on an admin's order.", reason)
    if all(map(_was_powered_down, faults[:_NODES_LOOKED_AT])):
        return as_planned(verdict, f"The scheduler powered {faults[0].node.name} down.", "Nothing needs doing.")
    if not stopped_a_job and all(map(_was_drained, faults[:_NODES_LOOKED_AT])):
        return as_planned(verdict, f"{faults[0].node.name} went down while drained.", "It is out for repair.")
    return verdict


def silence_at(time: datetime, incident: Incident, verdict: Verdict) -> Silence | None:
    """Of those that together cover its nodes at that time, the first to end."""
    return _covering(Silence.objects.at(time), incident, verdict)


def silence_around(incident: Incident, verdict: Verdict) -> Silence | None:
    """The one in which it began. A lost node is dated by its last batch, which may be from just before."""
    lag = settings.BATCH_INTERVAL if verdict.cause in _GOING_DOWN else settings.BATCH_INTERVAL * 0
    began_in = Silence.objects.filter(starts_at__lte=incident.started_at + lag, ends_at__gt=incident.started_at)
    return _covering(began_in, incident, verdict)


def outlasts(
    incident: Incident, verdict: Verdict, faults: Sequence[NodeFault], failures: Sequence[JobFailure], end: datetime
) -> bool:
    """Whether something was still wrong when its silence ended."""
    if incident.resolved_at and incident.resolved_at <= end:
        return False
    conditions = (row.fault.cleared_at(seen) for row in faults for seen in row.fault.causes if seen.meaning.condition)
    stands = any(cleared is None or cleared > end.timestamp() for cleared in conditions)
    is_job_down = any(row.ended_at is None or row.ended_at > end for row in failures)
    return stands or is_job_down or incident.last_evidence_at > end or verdict.action.touches_hardware


def in_silence(verdict: Verdict, silence: Silence) -> Verdict:
    if verdict.cause not in _GOING_DOWN:
        return verdict
    subject = ", ".join(verdict.culprit.nodes[:3] or verdict.culprit.parts[:1]) or "A node"
    return as_planned(verdict, f"{subject} went down for maintenance.", f"The reason given is “{silence.reason}”.")


def nodes_of(incident: Incident, verdict: Verdict) -> QuerySet[Node]:
    """Those that it blames, or else those on which it was seen, or else those of its jobs."""
    if (blamed := Node.objects.filter(name__in=verdict.culprit.nodes)).exists():
        return blamed
    if verdict.cause is Cause.MONITORING_AGENT:
        return Node.objects.filter(agent_outage__incident=incident)
    if incident.faults.exists():
        return Node.objects.filter(faults__incident=incident).distinct()
    jobs = [
        *incident.failures.values_list("job", flat=True),
        *incident.slowdowns.values_list("attempt__job", flat=True),
    ]
    return Node.objects.filter(allocations__attempt__job__in=jobs).distinct()


def _covering(candidates: QuerySet[Silence], incident: Incident, verdict: Verdict) -> Silence | None:
    if not (silences := list(candidates.order_by("-ends_at"))):
        return None
    found = {next((one for one in silences if one.covers(node)), None) for node in nodes_of(incident, verdict)}
    if not found:
        return next((one for one in silences if one.is_fleet_wide), None)
    return None if None in found else min(filter(None, found), key=lambda one: one.ends_at)


def _was_powered_down(row: NodeFault) -> bool:
    began = PowerDown.objects.filter(node_name=row.node.name, since__lte=row.started_at + settings.SILENT_AFTER)
    return began.exclude(until__lt=row.started_at).exists()


def _was_drained(row: NodeFault) -> bool:
    drains = Drain.objects.filter(node=row.node_id, drained_at__lte=row.started_at + settings.BATCH_INTERVAL)
    return drains.exclude(ended_at__lt=row.started_at).exists()
