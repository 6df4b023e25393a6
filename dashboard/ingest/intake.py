"""Applies one batch to its node's state, and makes the rows to insert."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import msgspec
from django.db import models

from collectors.signals import HOST
from dashboard.bulk import Row
from dashboard.clock import floor, moment
from dashboard.digest import digest
from dashboard.fleet import latest
from dashboard.fleet.models import NodeState, Placement
from dashboard.incidents.models import TriageRequest
from dashboard.incidents.unheard import heard_again
from dashboard.ingest import glance, skew
from dashboard.ingest.decode import Arrival
from dashboard.ingest.inventory import Description, describe, is_a_gpu, names_a_gpu
from dashboard.ingest.jobs import NodeJobs
from dashboard.ingest.logs import NodeLines
from dashboard.ingest.missing import lost_gpus
from dashboard.ingest.models import Receipt
from dashboard.ingest.namesakes import Sender
from dashboard.ingest.schema import Progress
from dashboard.power.traces import Trace, trace_of
from dashboard.progress.models import Report
from dashboard.telemetry.models import PendingRollup, RawBlock, StoredLayout
from dashboard.telemetry.table import HOUR_MS, Table
from triage.progress.ranks import ENDS
from triage.readings.edges import MAX_GAP_S

_DOORBELL_GRACE = timedelta(seconds=1)  # the sweep leaves fresh work to the task that is on its way
_FUTURE = timedelta(minutes=5)


@dataclass
class Haul:
    """What a group of batches leaves to be written."""

    rows: dict[type[models.Model], list[Row]] = field(default_factory=lambda: defaultdict(list))
    jobs: list[NodeJobs] = field(default_factory=list)
    lines: list[NodeLines] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    of_namesakes: set[Arrival] = field(default_factory=set)


def take_in(arrival: Arrival, state: NodeState, batch_key: int, haul: Haul) -> None:
    """Apply a batch to its node, unless it comes from another machine with the same name."""
    batch, now = arrival.batch, arrival.received_at
    haul.rows[Receipt].append({"node_id": state.node_id, "batch_key": batch_key, "received_at": now})
    said = digest(msgspec.msgpack.encode((batch.labels, batch.sources, batch.agent, batch.boot_id, batch.gpus)))
    sender = Sender(state, arrival) if state.described_at and said != state.description_digest else None
    if sender and sender.is_a_namesake():
        sender.note_the_namesake()
        haul.lines.append(NodeLines(state.node_id, batch, sender.corrected, now, is_held=True))
        haul.of_namesakes.add(arrival)
        return
    new_owner = sender if sender and sender.was_kept_apart() else None
    Intake(arrival, state, batch_key, said, haul).apply()
    if new_owner:
        new_owner.take_the_name()
        haul.rows[TriageRequest].append(request_for(state.node_id, now, is_urgent=True))


class Intake:
    def __init__(self, arrival: Arrival, state: NodeState, batch_key: int, description_digest: int, haul: Haul) -> None:
        self.batch, self.now = arrival.batch, arrival.received_at
        self.state, self.batch_key, self.haul = state, batch_key, haul
        self.description_digest, self.latest_before = description_digest, state.latest
        self.impossible_readings = arrival.impossible_readings
        self.shift_s = self._correct_clock()
        self.table = arrival.table.shifted(round(self.shift_s * 1000)) if arrival.table else None
        self.latest = glance.latest_readings(self.table) if self.table else {}
        self.has_changed = self.is_urgent = False
        self.unseen: tuple[datetime, datetime] | None = None  # readings that triage has to look at

    def apply(self) -> None:
        state = self.state
        self._describe()
        if self.table:
            self._note_readings(self.table)
        state.impossible_readings += self.impossible_readings
        for progress in self.batch.progress:
            self._report(progress)
        if state.silent:
            heard_again(state.node, self.now)
            self.is_urgent = True
        state.heard_at, state.silent, state.retired = max(self.now, state.heard_at), False, False
        if self.batch.logs:
            self.haul.lines.append(NodeLines(state.node_id, self.batch, self._time, self.now))
        if self.is_urgent or self.has_changed or self.unseen:
            self.haul.rows[TriageRequest].append(request_for(state.node_id, self.now, self.is_urgent, self.unseen))

    def _add(self, model: type[models.Model], **row: object) -> None:
        self.haul.rows[model].append(row | {"node_id": self.state.node_id})

    def _report(self, progress: Progress) -> None:
        time = self._created_at() if self.batch.created_at else self.now
        has_ends = any(rank.state in ENDS for rank in progress.ranks)
        self._add(Report, run=progress.run, time=time, is_urgent=has_ends, data=msgspec.json.encode(progress))

    def _correct_clock(self) -> float:
        if self.batch.sent_at is None:
            return 0
        state, lag_s = self.state, self.now.timestamp() - self.batch.sent_at
        state.clock_correction_s = skew.correction(lag_s, state.clock_lag_s, state.clock_correction_s)
        state.clock_lag_s = lag_s
        return state.clock_correction_s

    def _time(self, seconds: float) -> datetime:
        return moment(seconds + self.shift_s)

    def _created_at(self) -> datetime:
        if self.batch.created_at:
            return min(self._time(self.batch.created_at), self.now)
        times = [log.time + self.shift_s for log in self.batch.logs]
        times += [self.table.end_ms / 1000] if self.table else []
        return min(moment(max(times)), self.now) if times else self.now

    def _describe(self) -> None:
        batch, state, created_at = self.batch, self.state, self._created_at()
        is_misdated = self._is_misdated()
        is_newest = state.described_at is None or (created_at >= state.described_at and not is_misdated)
        said = self.description_digest
        has_changed = said != state.description_digest
        has_changed |= self.table is not None and self.table.layout.digest != state.layout_digest
        jobs = digest(msgspec.msgpack.encode(batch.jobs, enc_hook=float))
        new_jobs = batch.jobs is not None and jobs != state.jobs_digest
        named = {log.gpu for log in batch.logs if log.gpu}
        if new_jobs or has_changed:
            named |= {gpu.uuid for job in batch.jobs or () for gpu in job.gpus}
        names_an_unlisted_gpu = bool(named) and not named <= {gpu.uuid for gpu in batch.gpus}
        if not is_misdated and (has_changed or names_an_unlisted_gpu or self._may_place_a_gpu()):
            named |= set(self.table.layout.devices if self.table else ())
            self.is_urgent |= describe(state.node, self._description(named, created_at, is_newest))
            self.has_changed = state.described_at is not None  # a reboot or a new GPU may end a fault
        if new_jobs:
            self.haul.jobs.append(NodeJobs(state.node_id, batch.jobs or [], self._time, created_at, is_newest))
        if is_newest:
            state.described_at, state.description_digest, state.stopped = created_at, said, batch.stopping
            state.jobs_digest = jobs if new_jobs else state.jobs_digest

    def _is_misdated(self) -> bool:
        """Whether it is of an earlier boot whose clock was ahead, and would pass for the node's newest word."""
        batch = self.batch
        if not (batch.created_at and batch.sent_at and batch.created_at > batch.sent_at + skew.TOLERANCE_S):
            return False
        return self.state.node.boot_id not in ("", batch.boot_id)

    def _may_place_a_gpu(self) -> bool:
        """Whether it may show where a GPU is, though the node describes itself as before."""
        if any(map(names_a_gpu, self.batch.logs)):
            return True
        if self.state.is_inventory_pending and self.table and any(map(is_a_gpu, self.table.layout.devices)):
            return True
        # While a GPU was not heard, another node may have claimed its UUID.
        recently, before = latest.fresh_since(self.now), self.latest_before
        back = [
            uuid for uuid, new in self.latest.items() if uuid in before and before[uuid].time < recently <= new.time
        ]
        if not (back := [uuid for uuid in back if uuid != HOST]):
            return False
        return Placement.objects.filter(node=self.state.node_id, until=None, gpu__uuid__in=back).count() < len(back)

    def _description(self, named: set[str], created_at: datetime, is_newest: bool) -> Description:
        answering, lost = {}, set()
        if self.table:
            start = moment(self.table.start_ms / 1000)
            answering = {uuid: (start, moment(new.time)) for uuid, new in self.latest.items() if uuid != HOST}
            lost = lost_gpus(self.table) - answering.keys()
        return Description(self.batch, named, answering, lost, self._time, created_at, self.now, is_newest)

    def _note_readings(self, table: Table) -> None:
        state, start, end = self.state, moment(table.start_ms / 1000), moment(table.end_ms / 1000)
        previous = state.read_at if state.read_at and state.read_at <= self.now + _FUTURE else None
        watched = glance.watched_digest(table, state.watched_digest)
        if state.read_at is None:  # its first readings, of which a whole fleet may send its own at once
            is_news = watched == glance.CHANGING or glance.shows_an_alarm(table)
            follows_on = True
        else:
            is_news = watched == glance.CHANGING or watched != state.watched_digest
            follows_on = previous is not None and 0 <= (start - previous).total_seconds() <= MAX_GAP_S
        if is_news or not follows_on:
            self.unseen = start, end
            self.is_urgent |= is_news
        if previous is None or end >= previous:
            state.read_at, state.watched_digest = end, watched
        if self.latest:
            before = self.latest_before
            self.haul.traces.append(trace_of(state.node_id, table, self.latest, before))
            state.latest_data = latest.merged(before, self.latest, horizon=(self.now + _FUTURE).timestamp())
        self._add_blocks(table, previous)

    def _add_blocks(self, table: Table, read_before: datetime | None) -> None:
        layout = table.layout
        if layout.digest != self.state.layout_digest:
            self.haul.rows[StoredLayout].append({"digest": layout.digest, "data": layout.data})
            self.state.layout_digest = layout.digest
        for part in table.split(HOUR_MS):
            start, end = moment(part.start_ms / 1000), moment(part.end_ms / 1000)
            self._add(
                RawBlock, layout_id=layout.digest, batch_key=self.batch_key, start=start, end=end, data=part.pack()
            )
            # An hour that cannot be rolled up yet still has the note that its first block left.
            hour = floor(start, HOUR_MS)
            if not (read_before and floor(read_before, HOUR_MS) == hour > self.now - timedelta(hours=1)):
                self._add(PendingRollup, hour=hour)


def request_for(node_id: int, now: datetime, is_urgent: bool, readings: tuple[datetime, datetime] | None = None) -> Row:
    since, until = readings or (None, None)
    due_at = now + _DOORBELL_GRACE if is_urgent else now
    return {
        "node_id": node_id,
        "due_at": due_at,
        "is_urgent": is_urgent,
        "readings_from": since,
        "readings_until": until,
    }
