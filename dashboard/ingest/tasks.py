from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from dashboard.alerts import outbox
from dashboard.celery import app
from dashboard.events.models import EVENTS
from dashboard.incidents.keepsakes import keep_readings
from dashboard.ingest.models import REPEAT_WINDOW, Receipt
from dashboard.jobs.models import Claim, Pace
from dashboard.power.models import MeterHour
from dashboard.progress.models import Frame, Snapshot, Watch
from dashboard.status.models import SetAside
from dashboard.telemetry.models import HOURS, MINUTES, RAW, PendingRollup

# An old line that has only just arrived should be there to be looked at.
_SHORTEST_STAY = timedelta(days=1)
PARTITIONED = (RAW, MINUTES, HOURS, EVENTS)


def expire_as_of(now: datetime) -> None:
    keep_readings(now - settings.KEEP_RAW, now)
    waiting = PendingRollup.objects.filter(node=OuterRef("node"), hour__lte=OuterRef("start"))
    RAW.expire(now - settings.KEEP_RAW, spare=Q(Exists(waiting)))
    MINUTES.expire(now - settings.KEEP_MINUTES - timedelta(hours=1))
    HOURS.expire(now - settings.KEEP_HOURS - timedelta(days=1))
    EVENTS.expire(now - settings.KEEP_EVENTS, spare=Q(received_at__gt=now - _SHORTEST_STAY) | Q(triaged=False))
    for model in (Frame, Snapshot, Claim):
        model.objects.filter(time__lt=now - settings.KEEP_RAW).delete()
    Watch.objects.filter(due_at=None, attempt__ended_at__lt=now - settings.KEEP_MINUTES).delete()
    for hourly in (MeterHour, Pace):
        hourly.objects.filter(hour__lt=now - settings.KEEP_HOURS).delete()
    MeterHour.objects.filter(hour__lt=now - settings.KEEP_MINUTES).exclude(job=None).exclude(data=b"").update(data=b"")
    outbox.expire(now - settings.KEEP_EVENTS)
    SetAside.objects.filter(time__lt=now - settings.KEEP_EVENTS).delete()
    Receipt.objects.filter(received_at__lt=now - REPEAT_WINDOW).delete()


@app.task
def expire() -> None:
    """Make room for what is coming, and remove what has aged out."""
    now = timezone.now()
    for table in PARTITIONED:
        table.prepare(now)
    expire_as_of(now)
    SessionStore.clear_expired()
