"""Notices nodes that have stopped reporting."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction

from dashboard.fleet.models import PROMETHEUS, Node, NodeState
from dashboard.incidents.models import TriageRequest, Vigil

_LONGEST_BLINK = timedelta(seconds=30)
_TOO_MANY_TO_LOSE = 16  # when at least this many fall silent and none is heard, it is we who are deaf


def notice_silent_nodes(now: datetime) -> list[int]:
    expected = NodeState.objects.filter(stopped=False, silent=False, read_at__isnull=False)
    deaf = (
        not expected.filter(heard_at__gt=now - settings.SILENT_AFTER / 2).exists()
        and expected.count() >= _TOO_MANY_TO_LOSE
    )
    vigil, _ = Vigil.objects.get_or_create(pk=1, defaults={"since": now, "checked_at": now})
    if deaf or now - vigil.checked_at > min(_LONGEST_BLINK, settings.SILENT_AFTER / 2):
        vigil.since = now
    vigil.checked_at = now
    vigil.save()
    if now - vigil.since < settings.SILENT_AFTER:
        return []

    silent = []
    # An exporter that falls silent says nothing of its node.
    overdue = expected.filter(heard_at__lt=now - settings.SILENT_AFTER).exclude(node__sources__has_key=PROMETHEUS)
    for state in overdue.select_related("node"):
        with transaction.atomic():
            if expected.filter(pk=state.pk, heard_at=state.heard_at).update(silent=True):
                _say(state.node, "Nothing heard from the node since this time", state.heard_at, now)
                TriageRequest.objects.create(node=state.node, due_at=now)
                silent.append(state.node_id)
    return silent


def heard_again(node: Node, now: datetime) -> None:
    _say(node, "Heard from the node again", now, now)


def _say(node: Node, text: str, time: datetime, now: datetime) -> None:
    node.events.create(source="server", text=text, time=time, received_at=now, boot_id=node.boot_id)
