"""Keeps an incident in step with the node faults and job failures behind it."""

import logging
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import partial

import msgspec
from django.db import transaction
from django.db.models import Q, QuerySet

from dashboard.alerts.telling import tell
from dashboard.fleet.models import Gpu, Node
from dashboard.incidents.follow_up import follow_up
from dashboard.incidents.models import Change, Incident, JobFailure, Kind, NodeFault, Share, Status
from dashboard.incidents.planned import in_silence, outlasts, silence_around, with_orders
from dashboard.incidents.turn import take_turn
from dashboard.jobs.models import Allocation
from dashboard.status.poison import Poisoned, narrowing, set_aside
from triage.correction import Correction, corrected
from triage.explain import explain
from triage.impact import on_shared_part, shared_part, with_jobs, with_slowdown
from triage.judge.node_faults import deepest
from triage.lifecycle import Severity, severity
from triage.verdict import Verdict
from triage.vocabulary import Cause

logger = logging.getLogger(__name__)

_JOB_END_SLACK = timedelta(seconds=5)
_NODES_CITED = 8


def new_incident(now: datetime) -> Incident:
    """Empty until it is revised, in the same transaction."""
    return Incident.objects.create(opened_at=now, started_at=now, last_evidence_at=now)


def revise(incident: Incident, now: datetime, by_hand: bool = False) -> None:
    """A change `by_hand` has a record of its own."""
    faults = list(incident.faults.select_related("node").order_by("started_at", "pk"))
    failures = list(incident.failures.select_related("job").order_by("started_at", "pk"))
    slowdowns = list(incident.slowdowns.select_related("attempt__job").order_by("-last_at"))
    shares: list[Share] = [*faults, *failures, *slowdowns]
    if not shares:
        _revise_without_shares(incident, now)
        return
    incident.started_at = min(share.started_at for share in shares)
    incident.last_evidence_at = max(share.last_at for share in shares)
    incident.backfilled = all(share.historic for share in shares)

    verdict, shared = _verdict(faults, failures) if faults or failures else (slowdowns[0].verdict, False)
    silence = silence_around(incident, verdict)
    incident.planned = bool(
        silence and (now < silence.ends_at or not outlasts(incident, verdict, faults, failures, silence.ends_at))
    )
    verdict = in_silence(verdict, silence) if silence and incident.planned else verdict
    held = [one for fault in faults[:_NODES_CITED] for one in _allocations_hit(fault, verdict)]
    jobs = {one.attempt.job for one in held} | {failure.job for failure in failures}
    ranks = {one.rank for one in held if one.rank is not None and verdict.culprit.gpus}
    verdict = with_jobs(verdict, {job.scheduler_id for job in jobs}, ranks)
    slowed = {row.attempt.job for row in slowdowns}
    if slowed and not jobs:
        verdict = with_slowdown(verdict, slowdowns[0].verdict, {job.scheduler_id for job in slowed})

    told, culprit = (incident.summary, incident.action), incident.verdict_json.get("culprit")
    unhurt = Kind.INTERRUPTION if verdict.cause.is_the_jobs_own else Kind.FAULT
    incident.kind = Kind.INTERRUPTION if jobs else Kind.SLOWDOWN if slowed else unhurt
    verdict = set_verdict(incident, verdict)
    if told != (incident.summary, incident.action) and not by_hand:
        incident.record(Change.What.REVISED if culprit else Change.What.OPENED, incident.summary, time=now)
        logger.info("Incident %s: %s", incident.pk, incident.summary)
    # The rules cannot tell when a fault that they did not see is over.
    if not (incident.correction and verdict.action.touches_hardware and incident.is_unresolved):
        _follow_ending(incident, [*_deciding(faults, failures), *slowdowns], now)
    incident.save()
    incident.jobs.set(jobs | slowed)
    shared = shared and not incident.correction and not verdict.culprit.nodes and bool(verdict.culprit.parts)
    if culprit != incident.verdict_json["culprit"] or shared or by_hand:
        marked = [fault.node for fault in faults if fault.cause != Cause.DEPENDENCY_STORAGE] if shared else None
        incident.nodes.set(Node.objects.filter(name__in=verdict.culprit.nodes) if marked is None else marked)
        incident.gpus.set(Gpu.objects.filter(_named(verdict)))
    follow_up(incident, now)


def _revise_without_shares(incident: Incident, now: datetime) -> None:
    """An incident about the monitoring has no evidence to weigh again, but a correction or a silence still applies."""
    verdict = set_verdict(incident, incident.rules_verdict)
    incident.save()
    incident.nodes.set(Node.objects.filter(name__in=verdict.culprit.nodes))
    incident.gpus.set(Gpu.objects.filter(_named(verdict)))
    follow_up(incident, now)


def set_verdict(incident: Incident, by_the_rules: Verdict) -> Verdict:
    """Return the verdict that stands, which is the operator's where there is one."""
    verdict, incident.uncorrected_json = by_the_rules, None
    if incident.correction:
        verdict = corrected(by_the_rules, msgspec.convert(incident.correction, Correction))
        incident.uncorrected_json = msgspec.to_builtins(by_the_rules)
    incident.verdict_json = msgspec.json.decode(msgspec.json.encode(verdict))  # with lists, as it will be read back
    incident.cause, incident.confidence = verdict.cause, verdict.confidence
    incident.action, incident.summary = verdict.action, verdict.summary
    incident.severity = Severity.INFO if incident.planned else severity(verdict, incident.kind == Kind.INTERRUPTION)
    return verdict


def merge(incidents: Iterable[Incident], now: datetime) -> Incident:
    """Return the survivor: the oldest that is still open. The others stay, so that links to them still work."""
    survivor, *others = sorted(set(incidents), key=lambda one: (not one.is_unresolved, one.pk))
    for incident in others:
        for related in (incident.faults, incident.failures, incident.slowdowns, incident.events, incident.drains):
            related.update(incident=survivor)
        incident.absorbed.update(merged_into=survivor)
        survivor.correction = survivor.correction or incident.correction
        incident.status, incident.merged_into, incident.review_at = Status.MERGED, survivor, None
        incident.save(update_fields=["status", "merged_into", "review_at"])
        incident.record(Change.What.MERGED, f"It proved to be part of incident {survivor.pk}.", time=now)
        tell(incident, is_quiet=True, now=now)
    return survivor


def review_due(now: datetime) -> None:
    for pk in Incident.objects.filter(review_at__lte=now).values_list("pk", flat=True):
        due = Incident.objects.filter(pk=pk, review_at__lte=now)
        try:
            narrowing(f"review-{pk}", partial(_review, due, now))
        except Poisoned as poisoned:
            set_aside(f"the review of incident {pk}", due, poisoned, review_at=None)


@transaction.atomic
def _review(due: QuerySet[Incident], now: datetime, most: int) -> None:
    take_turn()
    for incident in due[:most]:
        revise(incident, now)


def _verdict(faults: Sequence[NodeFault], failures: Sequence[JobFailure]) -> tuple[Verdict, bool]:
    """A job's verdict has weighed the faults too. Also say whether they lie in a part that their nodes share."""
    root = deepest([row.fault for row in faults]) if faults else None
    verdict = failures[0].verdict if failures or root is None else explain(root)
    if (ordered := with_orders(verdict, faults, bool(failures))) is not verdict:
        return ordered, False
    if root is None or not (part := shared_part([(row.fault.lead, row.node.labels) for row in faults])):
        return verdict, False
    cited = [
        line
        for row in faults[:_NODES_CITED]
        for line in explain(row.fault).evidence[:1]
        if line not in verdict.evidence
    ]
    verdict = msgspec.structs.replace(verdict, evidence=(*verdict.evidence, *cited))
    return on_shared_part(verdict, root.lead, part, len({row.node_id for row in faults})), True


def _named(verdict: Verdict) -> Q:
    named = Q(pk=None)
    for gpu in verdict.culprit.gpus:
        named |= Q(uuid=gpu.uuid) if gpu.uuid else Q(node__name=gpu.node, pci=gpu.pci)
    return named


def _deciding(faults: Sequence[NodeFault], failures: Sequence[JobFailure]) -> Sequence[Share]:
    """An incident lasts as long as a part is at fault, or else as long as its job is down."""
    return [row for row in faults if not Cause(row.cause).is_the_jobs_own] or failures or faults


def _follow_ending(incident: Incident, shares: Sequence[Share], now: datetime) -> None:
    ends = [(share.ended_at, share.end_reason) for share in shares if share.ended_at]
    incident.resolved_at, why = max(ends) if len(ends) == len(shares) else (None, "")
    if incident.resolved_at and incident.is_unresolved:
        incident.status = Status.RESOLVED
        incident.record(Change.What.RESOLVED, why, time=now)
        incident.close_shares(why)
    elif not incident.resolved_at and incident.status == Status.RESOLVED:
        incident.status = Status.OPEN
        incident.record(Change.What.REOPENED, "New evidence shows that it is not over.", time=now)


def _allocations_hit(row: NodeFault, verdict: Verdict) -> list[Allocation]:
    """Those that ran on the part as it failed, where such a failure is sure to stop them."""
    fault = row.fault
    if not any(seen.meaning.stops_job for seen in fault.causes):
        return []
    just_before = row.started_at - _JOB_END_SLACK
    running = row.node.allocations.filter(attempt__started_at__lte=row.started_at)
    running = (
        running.filter(from_scheduler=False)
        .exclude(attempt__ended_at__lt=just_before)
        .exclude(released_at__lt=just_before)
    )
    if uuids := [gpu.uuid for gpu in verdict.culprit.gpus] or [fault.lead.gpu] * bool(fault.lead.gpu):
        running = running.filter(Q(gpu__uuid__in=uuids) | Q(gpu=None))
    elif verdict.cause.is_the_jobs_own:
        return []  # one of the node's jobs, but which is not known
    return list(running.select_related("attempt__job"))
