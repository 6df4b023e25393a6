from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, JsonResponse
from django.urls import include, path

from dashboard.api import api

_WITH_PAGES = "fleet incidents jobs events reports past power search alerts silences drains rules audit access"


@login_not_required
def healthz(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok"})


urlpatterns = [
    path("healthz", healthz, name="healthz"),
    path("api/v1/", api.urls),
    *(path("", include(f"dashboard.{app}.urls")) for app in _WITH_PAGES.split()),
]
if settings.SIMULATED:
    urlpatterns.append(path("demo/", include("dashboard.demo.urls")))
