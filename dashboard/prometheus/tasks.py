from collections import defaultdict
from datetime import datetime, timedelta

import msgspec
from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from dashboard import bulk
from dashboard.celery import app
from dashboard.clock import moment
from dashboard.fleet.models import PROMETHEUS, NodeState
from dashboard.incidents.tasks import ring
from dashboard.ingest.decode import decode
from dashboard.ingest.jobs import NodeJobs, record_jobs
from dashboard.ingest.store import store
from dashboard.jobs.models import Allocation
from dashboard.prometheus.batches import Memory, batch_of
from dashboard.prometheus.models import Exporter, PendingSamples
from dashboard.prometheus.pieces import Piece
from dashboard.status.poison import Poisoned, narrowing, set_aside

SETTLES_IN_S = 7  # by default, Prometheus holds a sample for up to five seconds
_REQUESTS_A_PASS = 256
_UNSEEN_FOR = timedelta(minutes=10)


@app.task
def assemble() -> None:
    try:
        ring(narrowing(lambda most: _assemble(timezone.now(), most), _REQUESTS_A_PASS))
    except Poisoned as poisoned:
        set_aside("a request from Prometheus", PendingSamples.objects.order_by("pk")[:1], poisoned)


@transaction.atomic
def _assemble(now: datetime, most: int) -> set[int]:
    """Store the scrapes that have had time to become whole. Return the nodes with news."""
    rows = list(PendingSamples.objects.select_for_update().order_by("pk")[:most])
    pieces = {row: msgspec.msgpack.decode(row.data, type=list[Piece]) for row in rows}
    waited = (one for own in pieces.values() for one in own if one.received_at <= now.timestamp() - SETTLES_IN_S)
    if not (settled := {(one.node, one.time) for one in waited}):
        return set()
    by_node: dict[str, list[Piece]] = defaultdict(list)
    emptied = []
    for row, own in pieces.items():
        rest: list[Piece] = []
        for piece in own:
            (by_node[piece.node] if (piece.node, piece.time) in settled else rest).append(piece)
        if not rest:
            emptied.append(row.pk)
        elif len(rest) < len(own):
            PendingSamples.objects.filter(pk=row.pk).update(data=msgspec.msgpack.encode(rest))
    PendingSamples.objects.filter(pk__in=emptied).delete()

    stored = Exporter.objects.filter(pk__in=by_node).values_list("pk", "memory_data")
    memories = {node: Memory() for node in by_node} | {
        node: msgspec.msgpack.decode(data, type=Memory) for node, data in stored
    }
    batches = [msgspec.json.encode(batch_of(node, own, memories[node])) for node, own in by_node.items()]
    exporters = [{"node_name": node, "memory_data": msgspec.msgpack.encode(one)} for node, one in memories.items()]
    bulk.insert(Exporter, exporters, replace=True)
    return store([decode(batch, now) for batch in batches]).to_triage


@app.task
def end_unseen_jobs() -> None:
    """No later scrape may ever say that they have ended."""
    held = Allocation.objects.filter(released_at=None, from_scheduler=False, node=OuterRef("node"))
    silent = NodeState.objects.filter(heard_at__lt=timezone.now() - _UNSEEN_FOR, node__sources__has_key=PROMETHEUS)
    with transaction.atomic():
        states = list(silent.filter(Exists(held)).select_related("node").select_for_update(of=["self"]).order_by("pk"))
        record_jobs([NodeJobs(state.pk, [], moment, state.heard_at, True) for state in states])
        for exporter in Exporter.objects.filter(pk__in=[state.node.name for state in states]):
            memory = msgspec.msgpack.decode(exporter.memory_data, type=Memory)
            for gpu in memory.gpus.values():
                gpu.tenants = []
            exporter.memory_data = msgspec.msgpack.encode(memory)
            exporter.save()
