from django.utils import timezone

from dashboard.celery import app
from dashboard.power.limits import check_limits
from dashboard.power.meter import COMMITS_A_FOLD, fold
from dashboard.power.models import PendingTraces
from dashboard.status.poison import Poisoned, narrowing, set_aside

_FOLDS_A_ROUND = 10


@app.task
def read_meter() -> None:
    for _ in range(_FOLDS_A_ROUND):
        try:
            if not narrowing("power", fold, COMMITS_A_FOLD):
                check_limits(timezone.now())
                return
        except Poisoned as poisoned:
            set_aside("a moment of the power meter", PendingTraces.objects.order_by("pk")[:1], poisoned)
