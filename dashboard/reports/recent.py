"""The figures that other pages borrow from the reports."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from django.core.cache import cache
from django.utils import timezone

from dashboard.incidents.models import Incident
from dashboard.jobs.models import Job
from dashboard.pages.charts import Window
from dashboard.reports.runs import Account, Run, load_runs

_KEPT_S = 60
_LASTS_AT_MOST = timedelta(days=7)


class Lately(NamedTuple):
    account: Account
    as_of: datetime


def last_day() -> Lately:
    if (found := cache.get("training")) is None:
        now = timezone.now()
        found = Lately(_account(load_runs(Window(now - timedelta(days=1), now))), now)
        cache.set("training", found, _KEPT_S if found.account.elapsed else 0)
    assert isinstance(found, Lately)
    return found


def account_of_job(job: Job) -> Account:
    runs = load_runs(Window(job.first_seen_at - _LASTS_AT_MOST, timezone.now()), Job.objects.filter(pk=job.pk))
    return _account(run for run in runs if any(one.pk == job.pk for one in run.jobs))


def runs_around(incidents: list[Incident]) -> list[Run]:
    if not incidents:
        return []
    starts = [incident.started_at for incident in incidents]
    window = Window(min(starts) - _LASTS_AT_MOST, min(max(starts) + _LASTS_AT_MOST, timezone.now()))
    return load_runs(window, Job.objects.filter(incidents__in=incidents))


def costs_by_incident(runs: Iterable[Run]) -> dict[int, Account]:
    parts = defaultdict(list)
    for part in (part for run in runs for part in run.segments):
        if part.incident:
            parts[part.incident].append(part)
    return {incident: Account.of(own) for incident, own in parts.items()}


def _account(runs: Iterable[Run]) -> Account:
    return Account.of(part for run in runs for part in run.segments)
