"""Stores batches. A routine batch adds no query of its own: a whole group shares six."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

import msgspec
from django.db import models, transaction

from dashboard.digest import digest
from dashboard.fleet.models import Node, NodeState
from dashboard.incidents.models import TriageRequest
from dashboard.ingest.decode import Arrival
from dashboard.ingest.intake import Intake
from dashboard.ingest.models import Receipt
from dashboard.power.models import PendingTraces
from dashboard.power.traces import Trace

_STATE_FIELDS = [field.name for field in NodeState._meta.concrete_fields if not field.primary_key]


@dataclass
class Stored:
    duplicates: list[bool] = field(default_factory=list)  # for each arrival
    to_triage: set[int] = field(default_factory=set)  # node ids


@transaction.atomic
def store(arrivals: Sequence[Arrival]) -> Stored:
    states = _lock_states(arrivals)
    keys = [(states[one.batch.node].node_id, digest(str(one.batch.batch_id).encode())) for one in arrivals]
    seen = set(
        Receipt.objects.filter(node__in={node for node, _ in keys}, batch_key__in={key for _, key in keys}).values_list(
            "node", "batch_key"
        )
    )
    stored = Stored()
    rows: dict[type[models.Model], list[models.Model]] = defaultdict(list)
    traces: list[Trace] = []
    for arrival, key in zip(arrivals, keys, strict=True):
        stored.duplicates.append(key in seen)
        if key not in seen:
            seen.add(key)
            intake = Intake(arrival, states[arrival.batch.node], key[1])
            traces += intake.traces
            for row in intake.rows():
                rows[type(row)].append(row)
                if isinstance(row, TriageRequest):
                    stored.to_triage.add(row.node_id)
    if traces:
        PendingTraces.objects.create(data=msgspec.msgpack.encode(traces))
    for model, new in rows.items():
        model._default_manager.bulk_create(new, ignore_conflicts=True)
    NodeState.objects.bulk_create(
        states.values(), update_conflicts=True, unique_fields=["node"], update_fields=_STATE_FIELDS
    )
    return stored


def _lock_states(arrivals: Sequence[Arrival]) -> dict[str, NodeState]:
    """Always in one order, so that two web processes cannot deadlock."""
    first = {arrival.batch.node: arrival for arrival in reversed(arrivals)}
    locked = (
        NodeState.objects.filter(node__name__in=first)
        .select_related("node")
        .select_for_update(of=["self"])
        .order_by("pk")
    )
    states = {state.node.name: state for state in locked}
    if len(states) == len(first):
        return states
    for name in sorted(first.keys() - states.keys()):
        arrival = first[name]
        # An agent that started while the server was down has been watching since then.
        spooled_s = (
            arrival.batch.sent_at - arrival.batch.created_at
            if arrival.batch.sent_at and arrival.batch.created_at
            else 0
        )
        enrolled_at = arrival.received_at - timedelta(seconds=min(max(spooled_s, 0), 86400))
        node, _ = Node.objects.get_or_create(name=name, defaults={"enrolled_at": enrolled_at})
        NodeState.objects.get_or_create(node=node, defaults={"heard_at": arrival.received_at})
    return {state.node.name: state for state in locked.all()}
