from django.contrib.auth.decorators import login_not_required
from django.db import DatabaseError, connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.utils import timezone
from prometheus_client import CollectorRegistry, Gauge, generate_latest
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from dashboard.access.models import Role, Token
from dashboard.status.gauges import gauges


@login_not_required
def healthz(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok"})


@login_not_required
def readyz(request: HttpRequest) -> JsonResponse:
    """Redis does not count: without it, batches are still taken and nothing is lost."""
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except DatabaseError:
        return JsonResponse({"status": "The database cannot be reached."}, status=503)
    return JsonResponse({"status": "ok"})


@login_not_required
def metrics(request: HttpRequest) -> HttpResponse:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    token = Token.find(secret.strip()) if scheme.lower() == "bearer" else None
    if not request.user.is_authenticated and not (token and Role(token.role).grants(Role.VIEWER)):
        advice = "Send a viewer's token as `Authorization: Bearer TOKEN`.\n"
        return HttpResponse(advice, "text/plain", 403 if token else 401, headers={"WWW-Authenticate": "Bearer"})
    registry = CollectorRegistry()
    for gauge in gauges(timezone.now()):
        if gauge.value is not None:
            Gauge(gauge.name, f"{gauge.meaning}.", namespace="rankwatch", registry=registry).set(gauge.value)
    return HttpResponse(generate_latest(registry), CONTENT_TYPE_PLAIN_0_0_4)


def status(request: HttpRequest) -> HttpResponse:
    found = gauges(timezone.now())
    worries = sum(gauge.is_worrying for gauge in found)
    return render(request, "status/status.html", {"gauges": found, "worries": worries, "every_s": 5})
