"""Stores batches. A routine batch adds no query of its own: a whole group shares six."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import msgspec
from django.db import transaction
from django.db.models import F

from dashboard import bulk
from dashboard.digest import digest
from dashboard.fleet.models import Node, NodeState
from dashboard.incidents.models import TriageRequest
from dashboard.ingest.decode import Arrival
from dashboard.ingest.intake import Haul, request_for, take_in
from dashboard.ingest.jobs import record_jobs
from dashboard.ingest.logs import store_lines
from dashboard.ingest.models import Receipt
from dashboard.power.models import PendingTraces

_STATE_COLUMNS = [field.attname for field in NodeState._meta.concrete_fields]


class Stored(NamedTuple):
    duplicates: list[bool]  # for each arrival
    to_triage: set[int]  # the nodes with news
    has_job_lines: bool
    of_namesakes: set[Arrival]  # from a machine that uses another's name


@transaction.atomic
def store(arrivals: Sequence[Arrival]) -> Stored:
    states = _lock_states(arrivals)
    keys = [digest(f"{one.batch.node}\0{one.batch.batch_id}".encode()) for one in arrivals]
    seen = set(Receipt.objects.filter(batch_key__in=keys).values_list("node", "batch_key"))
    haul, duplicates = Haul(), []
    for arrival, key in zip(arrivals, keys, strict=True):
        state = states[arrival.batch.node]
        duplicates.append(is_a_repeat := (state.node_id, key) in seen)
        if not is_a_repeat:
            seen.add((state.node_id, key))
            take_in(arrival, state, key, haul)
    record_jobs(haul.jobs)
    lines, requests = store_lines(haul.lines), haul.rows[TriageRequest]
    of_systems = {line["node_id"]: line["received_at"] for line in lines if line["source"] != "job"}
    requests += (request_for(node_id, time, is_urgent=True) for node_id, time in of_systems.items())
    haul.rows[PendingTraces] += [{"data": msgspec.msgpack.encode(haul.traces)}] if haul.traces else []
    for model, rows in haul.rows.items():
        bulk.insert(model, rows)
    bulk.insert(
        NodeState, [{name: vars(one)[name] for name in _STATE_COLUMNS} for one in states.values()], replace=True
    )
    with_news = {request["node_id"] for request in requests if request["is_urgent"]}
    return Stored(duplicates, with_news, any(line["source"] == "job" for line in lines), haul.of_namesakes)


def _lock_states(arrivals: Sequence[Arrival]) -> dict[str, NodeState]:
    """Always in one order, so that two web processes cannot deadlock."""
    first = {arrival.batch.node: arrival for arrival in reversed(arrivals)}
    locked = (
        NodeState.objects.filter(node__name__in=first)
        .annotate(name=F("node__name"))
        .select_for_update(of=["self"])
        .order_by("pk")
    )
    states: dict[str, NodeState] = {state.name: state for state in locked}
    if len(states) == len(first):
        return states
    new = {name: first[name] for name in sorted(first.keys() - states.keys())}
    # An agent that started while the server was down has been watching since then.
    enrolled_at = {name: one.received_at - timedelta(seconds=min(one.spooled_s, 86400)) for name, one in new.items()}
    Node.objects.bulk_create((Node(name=name, enrolled_at=enrolled_at[name]) for name in new), ignore_conflicts=True)
    ids = Node.objects.filter(name__in=new).values_list("pk", "name")
    bulk.insert(NodeState, [{"node_id": pk, "heard_at": new[name].received_at} for pk, name in ids])
    return {state.name: state for state in locked.select_related("node")}
