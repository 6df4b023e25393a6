"""Takes our agents' batches before Django sees them, since its request cycle costs more than all the rest of ingest.

It knows only how to say yes, or "try again". Anything else goes on to the view, which says what is wrong.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from http import HTTPStatus
from typing import NamedTuple

from django.db import connection
from django.utils import timezone
from granian.rsgi import Scope

from collectors.batch import CONTENT_TYPE
from dashboard.access.enrolment import may_send
from dashboard.access.models import Role, Token
from dashboard.ingest.accept import Reply, accept
from dashboard.ingest.commit import AsyncSharedCommit, Busy
from dashboard.ingest.decode import Arrival, decode, has_a_block
from dashboard.outages import OUTAGES, describe

logger = logging.getLogger(__name__)

_ROUTE = ("POST", "/api/v1/ingest", CONTENT_TYPE)


class Parcel(NamedTuple):
    token_hash: str
    body: bytes
    received_at: datetime


class ExpressLane:
    def __init__(self) -> None:
        self._commits = AsyncSharedCommit(_take)

    async def answer(self, scope: Scope, body: bytes) -> tuple[HTTPStatus, Reply] | None:
        """Return the status and the JSON to answer with, or None to leave the request to Django."""
        headers = scope.headers
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        route = scope.method, scope.path, headers.get("content-type")
        if route != _ROUTE or scheme != "Bearer" or not body or "content-encoding" in headers:
            return None
        try:
            parcel = Parcel(Token.hash(secret), body, timezone.now())
            reply = await self._commits.submit(parcel, can_wait=has_a_block(body))
        except (Busy, *OUTAGES) as error:
            return HTTPStatus.SERVICE_UNAVAILABLE, {"detail": describe(error)}
        except Exception:
            return None
        return None if reply is None else (HTTPStatus.OK, reply)


def _take(parcels: Sequence[Parcel]) -> list[Reply | None]:
    try:
        arrivals = _admitted(parcels)
        replies = dict(zip(arrivals, accept(list(arrivals.values())), strict=True)) if arrivals else {}
    except OUTAGES as error:
        logger.warning("%s %r", describe(error), error)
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
