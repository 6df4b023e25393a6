from django.utils import timezone

from dashboard.alerts import courier, storms
from dashboard.celery import app


@app.task
def sweep() -> None:
    """A message is sent as soon as it is committed. This finds retries, and what a dead process left."""
    storms.send_due(timezone.now())
    for channel_id in courier.channels_with_work(timezone.now()):
        courier.dispatch(channel_id)
