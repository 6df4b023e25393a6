import logging
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from kombu.exceptions import OperationalError

from dashboard.celery import app
from dashboard.incidents.job_triage import triage_job
from dashboard.incidents.models import JobTriageRequest, TriageRequest
from dashboard.incidents.node_triage import triage_node
from dashboard.incidents.revise import review_due
from dashboard.incidents.unheard import notice_silent_nodes

logger = logging.getLogger(__name__)

_LEASE = timedelta(seconds=20)  # after which work that a dead worker took is handed out again


def ring(node_ids: Iterable[int] = (), job_ids: Iterable[int] = ()) -> None:
    """Ask for triage at once. The work is already committed, so if the broker is down it waits for the sweep."""
    try:
        for node_id in node_ids:
            node.delay(node_id)
        for job_id in job_ids:
            job.delay(job_id)
    except OperationalError as error:
        logger.warning("Triage will wait for the broker: %s", error)


@app.task
def node(node_id: int) -> None:
    sequel = triage_node(node_id, timezone.now())
    ring([node_id] * sequel.same_node, sequel.jobs)


@app.task
def job(job_id: int) -> None:
    triage_job(job_id, timezone.now())


@app.task
def sweep() -> None:
    ring(_lease(TriageRequest.objects.all(), "node"), _lease(JobTriageRequest.objects.all(), "job"))
    review_due(timezone.now())


def _lease(requests: QuerySet[Any], subject: str) -> set[int]:
    now = timezone.now()
    due = requests.filter(due_at__lte=now)
    if ids := set(due.values_list(subject, flat=True)):
        due.filter(**{f"{subject}__in": ids}).update(due_at=now + _LEASE)
    return ids


@app.task
def notice_silence() -> None:
    ring(notice_silent_nodes(timezone.now()))
