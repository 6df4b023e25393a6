from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, JsonResponse
from django.urls import include, path

from dashboard.api import api


@login_not_required
def healthz(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok"})


urlpatterns = [
    path("healthz", healthz, name="healthz"),
    path("api/v1/", api.urls),
    *(
        path("", include(f"dashboard.{app}.urls"))
        for app in ("fleet", "incidents", "jobs", "events", "alerts", "silences", "drains", "rules", "audit", "access")
    ),
]
if settings.SIMULATED:
    urlpatterns.append(path("demo/", include("dashboard.demo.urls")))
