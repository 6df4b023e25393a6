from django.utils import timezone

from dashboard.celery import app
from dashboard.power.limits import check_limits
from dashboard.power.meter import fold

_FOLDS_A_ROUND = 10


@app.task
def read_meter() -> None:
    for _ in range(_FOLDS_A_ROUND):
        if not fold():
            check_limits(timezone.now())
            return
