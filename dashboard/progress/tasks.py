from django.utils import timezone

from dashboard.celery import app
from dashboard.incidents.tasks import ring
from dashboard.progress.models import Report, Watch
from dashboard.progress.watching import due_attempts, watch_attempt
from dashboard.status.poison import Poisoned, narrowing, set_aside


@app.task
def sweep() -> None:
    for attempt_id, report_ids in due_attempts(timezone.now()).items():
        watch.apply_async((attempt_id, report_ids), expires=10)


@app.task
def watch(attempt_id: int, report_ids: list[int]) -> None:
    try:
        job_id = narrowing(
            f"watch-{attempt_id}",
            lambda most: watch_attempt(attempt_id, report_ids[:most], timezone.now()),
            len(report_ids) or 1,
        )
    except Poisoned as poisoned:
        if (first := Report.objects.filter(pk__in=report_ids[:1])).exists():
            set_aside("a report of a job's progress", first, poisoned)
        else:
            set_aside("the watch on a job", Watch.objects.filter(pk=attempt_id), poisoned, memory_data=b"", due_at=None)
    else:
        ring(job_ids=[job_id] if job_id else [])
