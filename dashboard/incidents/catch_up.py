"""Triage with no worker, for callers that keep their own clock."""

from collections.abc import Iterable
from datetime import datetime

from dashboard.incidents.job_lines import read_job_lines
from dashboard.incidents.job_triage import triage_job
from dashboard.incidents.models import JobTriageRequest, TriageRequest
from dashboard.incidents.node_triage import triage_node
from dashboard.incidents.revise import review_due
from dashboard.progress.watching import due_attempts, watch_attempt


def triage_everything(now: datetime, node_ids: Iterable[int] | None = None) -> None:
    for node_id in set(TriageRequest.objects.values_list("node", flat=True) if node_ids is None else node_ids):
        while triage_node(node_id, now).same_node:
            pass
    while read_job_lines(now).is_cut_short:
        pass
    for attempt_id, report_ids in due_attempts(now).items():
        watch_attempt(attempt_id, report_ids, now)
    for job_id in set(JobTriageRequest.objects.values_list("job", flat=True)):
        triage_job(job_id, now)
    review_due(now)
