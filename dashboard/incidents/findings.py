"""Runs the rules on a node's stored readings, and keeps what they find as events."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from dashboard.clock import moment, seconds
from dashboard.events.models import Event
from dashboard.fleet.models import Node
from dashboard.incidents.models import TriageRequest
from dashboard.telemetry.models import RawBlock
from dashboard.telemetry.read import Devices, readings_with_baseline
from triage.observation import Observation
from triage.readings import HINDSIGHT_S, LOOKBACK_S, READ_SIGNALS, observe
from triage.site import SiteRules

_BLOCKS_A_PASS = 400
_EARLIER_FINDINGS = 500


class Stretch(NamedTuple):
    since: datetime
    until: datetime
    devices: Devices
    is_cut_short: bool


def load_stretch(node: Node, requests: Sequence[TriageRequest]) -> Stretch | None:
    wanted = [(one.readings_from, one.readings_until) for one in requests if one.readings_from]
    if not wanted:
        return None
    since = min(start for start, _ in wanted)
    # Readings after a late block help to judge it.
    until = max(
        end + timedelta(seconds=HINDSIGHT_S) if end else max(since, node.state.read_at or since) for _, end in wanted
    )
    starts = RawBlock.objects.filter(node=node, start__gt=since, start__lte=until).order_by("start")
    cut = starts.values_list("start", flat=True)[_BLOCKS_A_PASS : _BLOCKS_A_PASS + 1].first()
    until = cut or until
    devices = readings_with_baseline(node.pk, since - timedelta(seconds=LOOKBACK_S), until, READ_SIGNALS)
    return Stretch(since, until, devices, cut is not None)


def record_findings(node: Node, stretch: Stretch, site: SiteRules, now: datetime) -> bool:
    """Return whether something is still undecided."""
    findings = node.events.filter(source="readings", finding__isnull=False).values_list("finding", flat=True)
    start = stretch.since - timedelta(seconds=LOOKBACK_S)
    stored = [*findings.filter(time__gte=start), *findings.filter(time__lt=start)[:_EARLIER_FINDINGS]]
    # A condition can outlast the event that began it.
    stored += [
        seen
        for fault in node.faults.filter(ended_at=None)
        for seen in fault.observations
        if seen.get("source") == "readings"
    ]
    boots = sorted(((boot.started_at, boot.boot_id) for boot in node.boots.all() if boot.started_at), reverse=True)
    booted_at = next((started for started, _ in boots if started <= stretch.until), None)

    found = observe(
        stretch.devices, stretch.since.timestamp(), msgspec.convert(stored, list[Observation]), seconds(booted_at), site
    )
    Event.objects.bulk_create(
        Event(
            node=node,
            time=moment(seen.time),
            source=seen.source,
            text=seen.text,
            boot_id=next((boot for started, boot in boots if started.timestamp() <= seen.time), node.boot_id),
            received_at=now,
            finding=msgspec.to_builtins(seen),
        )
        for seen in found.observations
    )
    return found.undecided
