"""An attempt has at most one open slowdown, however many of its ranks are slow: it runs at the pace of the slowest."""

from datetime import datetime

import msgspec

from dashboard.clock import moment
from dashboard.incidents.models import Incident, Slowdown
from dashboard.incidents.revise import merge, new_incident, revise
from dashboard.incidents.turn import take_turn
from dashboard.jobs.models import Attempt
from triage.lifecycle import STABLE_S, Resolution
from triage.verdict import Verdict

_WORTH_RETELLING = 0.3  # a change in the loss, as a share of it


def open_slowdown(attempt: Attempt) -> Slowdown | None:
    """Also one that an operator has resolved, for as long as it goes on, so that it does not come back as news."""
    return attempt.slowdowns.filter(goes_on=True).select_related("incident").first()


def record_slowdown(
    attempt: Attempt, row: Slowdown | None, verdict: Verdict, since: float, loss: float, now: datetime
) -> None:
    if row and _is_the_same(row, verdict, loss):
        Slowdown.objects.filter(pk=row.pk).update(last_at=now)
        return
    take_turn()
    lately = attempt.slowdowns.filter(last_at__gt=moment(now.timestamp() - STABLE_S)).select_related("incident")
    row = row or lately.first() or Slowdown(attempt=attempt, started_at=moment(since))
    row.verdict_json = msgspec.json.decode(msgspec.json.encode(verdict))
    row.loss, row.last_at, row.goes_on = loss, now, True
    row.end(None)
    faults = Incident.objects.unresolved().filter(
        faults__node__name__in=verdict.culprit.nodes, faults__cause=verdict.cause, faults__ended_at=None
    )
    homes = [*faults, *([row.incident] if row.pk else [])]
    row.incident = merge(homes, now) if homes else new_incident(now)
    row.save()
    revise(row.incident, now)


def end_slowdown(attempt: Attempt, why: str, now: datetime) -> None:
    if row := open_slowdown(attempt):
        take_turn()
        row.goes_on = False
        row.end(Resolution(now.timestamp(), why))
        row.save()
        revise(row.incident, now)


def _is_the_same(row: Slowdown, verdict: Verdict, loss: float) -> bool:
    told = row.verdict
    return (told.cause, told.culprit) == (verdict.cause, verdict.culprit) and abs(
        loss / row.loss - 1
    ) < _WORTH_RETELLING
