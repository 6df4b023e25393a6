"""Takes our agents' batches before Django sees them, since its request cycle costs more than all the rest of ingest.

It knows only how to say yes, or "try again". Anything else goes on to the view, which says what is wrong.
"""

import io
import logging
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import msgspec
from django.db import connection
from django.utils import timezone

from collectors.batch import CONTENT_TYPE
from dashboard.access.enrolment import may_send
from dashboard.access.models import Role, Token
from dashboard.ingest.accept import BUSY, RETRY_AFTER_S, Reply, accept
from dashboard.ingest.commit import Busy, SharedCommit
from dashboard.ingest.decode import Arrival, decode, has_a_block
from dashboard.outages import OUTAGES

logger = logging.getLogger(__name__)

_ROUTE = ("POST", "/api/v1/ingest", CONTENT_TYPE)
_LARGEST_BYTES = 2**16  # it is read before its token is checked
_JSON = ("Content-Type", "application/json")


class Parcel(NamedTuple):
    token_hash: str
    body: bytes
    received_at: datetime


class ExpressLane:
    def __init__(self, django: WSGIApplication) -> None:
        self._django = django
        # One thread does a whole group's work in a row, with warm caches and one connection.
        clerk = ThreadPoolExecutor(1, "ingest")
        self._commits = SharedCommit[Parcel, Reply | None](lambda parcels: clerk.submit(_take, parcels).result())

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        scheme, _, secret = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
        route = environ["REQUEST_METHOD"], environ["PATH_INFO"], environ.get("CONTENT_TYPE")
        size = int(environ.get("CONTENT_LENGTH") or 0)
        if (
            route != _ROUTE
            or scheme != "Bearer"
            or not 0 < size <= _LARGEST_BYTES
            or "HTTP_CONTENT_ENCODING" in environ
        ):
            return self._django(environ, start_response)
        try:
            body = environ["wsgi.input"].read(size)
        except OSError:
            return _try_again(start_response, "The body did not arrive.")
        try:
            reply = self._commits.submit(Parcel(Token.hash(secret), body, timezone.now()), can_wait=has_a_block(body))
        except (Busy, *OUTAGES):
            return _try_again(start_response, BUSY)
        except Exception:
            reply = None
        if reply is None:
            return self._django(environ | {"wsgi.input": io.BytesIO(body)}, start_response)
        start_response("200 OK", [_JSON])
        return [msgspec.json.encode(reply)]


def _try_again(start_response: StartResponse, why: str) -> list[bytes]:
    start_response("503 Service Unavailable", [_JSON, ("Retry-After", str(RETRY_AFTER_S))])
    return [msgspec.json.encode({"detail": why})]


def _take(parcels: Sequence[Parcel]) -> list[Reply | None]:
    try:
        arrivals = _admitted(parcels)
        replies = dict(zip(arrivals, accept(list(arrivals.values())), strict=True)) if arrivals else {}
    except OUTAGES as error:
        logger.warning("The database is busy or out of reach: %r", error)
        connection.close()
        raise
    return [replies.get(place) for place in range(len(parcels))]


def _admitted(parcels: Sequence[Parcel]) -> dict[int, Arrival]:
    """By their places among the parcels."""
    tokens = Token.objects.active().filter(sha256__in={one.token_hash for one in parcels}, role=Role.AGENT)
    bound_to = dict(tokens.values_list("sha256", "node_name"))
    arrivals = {}
    for place, parcel in enumerate(parcels):
        if parcel.token_hash in bound_to:
            with suppress(ValueError, OverflowError):
                arrivals[place] = decode(parcel.body, parcel.received_at)
    allowed = may_send([(bound_to[parcels[place].token_hash], one.batch.node) for place, one in arrivals.items()])
    return {place: one for (place, one), is_allowed in zip(arrivals.items(), allowed, strict=True) if is_allowed}
