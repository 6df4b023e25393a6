"""Applies one batch to its node's state, and makes the rows to insert."""

from datetime import datetime, timedelta

import msgspec
from django.db import models

from dashboard.clock import floor, moment
from dashboard.digest import digest
from dashboard.fleet import latest
from dashboard.fleet.models import NodeState
from dashboard.incidents.models import TriageRequest
from dashboard.incidents.unheard import heard_again
from dashboard.ingest import glance, skew
from dashboard.ingest.decode import Arrival
from dashboard.ingest.inventory import describe
from dashboard.ingest.jobs import record_jobs
from dashboard.ingest.logs import store_logs
from dashboard.ingest.models import Receipt
from dashboard.ingest.schema import Progress
from dashboard.power.traces import trace_of
from dashboard.progress.models import Report
from dashboard.telemetry.models import PendingRollup, RawBlock
from dashboard.telemetry.table import HOUR_MS, Table
from triage.progress.ranks import ENDS
from triage.readings.edges import MAX_GAP_S

_DOORBELL_GRACE = timedelta(seconds=1)  # the sweep leaves fresh work to the task that is on its way
_FUTURE = timedelta(minutes=5)


class Intake:
    def __init__(self, arrival: Arrival, state: NodeState, batch_key: int) -> None:
        self.batch, self.now, self.state, self.node, self.batch_key = (
            arrival.batch,
            arrival.received_at,
            state,
            state.node,
            batch_key,
        )
        self.shift_s = self._correct_clock()
        self.table = arrival.table.shifted(round(self.shift_s * 1000)) if arrival.table else None
        self.latest = glance.latest_readings(self.table) if self.table else {}
        self.request = TriageRequest(node=self.node, due_at=self.now + _DOORBELL_GRACE)
        self.needs_triage = False
        self.traces = (
            [trace_of(self.node.pk, self.table, self.latest, state.latest)] if self.table and self.latest else []
        )

    def rows(self) -> list[models.Model]:
        self._describe()
        rows = [*self._blocks(self.table)] if self.table else []
        rows += map(self._report, self.batch.progress)
        if self.state.silent:
            heard_again(self.node, self.now)
            self.needs_triage = True
        self.state.heard_at, self.state.silent = max(self.now, self.state.heard_at), False
        if store_logs(self.node, self.batch, self._time, self.now) or self.needs_triage:
            rows.append(self.request)
        return [*rows, Receipt(node=self.node, batch_key=self.batch_key, received_at=self.now)]

    def _report(self, progress: Progress) -> Report:
        time = self._created_at() if self.batch.created_at else self.now
        has_ends = any(rank.state in ENDS for rank in progress.ranks)
        return Report(
            node=self.node, run=progress.run, time=time, is_urgent=has_ends, data=msgspec.json.encode(progress)
        )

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
        times = [log.time + self.shift_s for log in self.batch.logs] + (
            [self.table.end_ms / 1000] if self.table else []
        )
        if self.batch.created_at:
            times = [self.batch.created_at + self.shift_s]
        return min(moment(max(times)), self.now) if times else self.now

    def _describe(self) -> None:
        batch, state, created_at = self.batch, self.state, self._created_at()
        is_newest = state.described_at is None or created_at >= state.described_at
        said = digest(msgspec.msgpack.encode((batch.labels, batch.sources, batch.agent, batch.boot_id, batch.gpus)))
        new_layout = self.table is not None and self.table.layout.digest != state.layout_digest
        named = {log.gpu for log in batch.logs if log.gpu} | {gpu.uuid for job in batch.jobs or () for gpu in job.gpus}
        jobs = digest(msgspec.msgpack.encode(batch.jobs, enc_hook=float))
        new_jobs = batch.jobs is not None and jobs != state.jobs_digest
        if said != state.description_digest or new_layout or new_jobs or any(log.gpu for log in batch.logs):
            mentioned = named | set(self.table.layout.devices if self.table else ())
            booted_at = self._time(batch.booted_at) if batch.booted_at else None
            describe(self.node, batch, mentioned, self.latest.keys(), created_at, booted_at, is_newest)
            self.needs_triage |= state.described_at is not None  # a reboot or a new GPU may end a fault
        if new_jobs:
            record_jobs(self.node, batch.jobs or [], self._time, created_at, is_newest)
        if is_newest:
            state.described_at, state.description_digest, state.stopped = created_at, said, batch.stopping
            state.jobs_digest = jobs if new_jobs else state.jobs_digest

    def _blocks(self, table: Table) -> list[models.Model]:
        state, start, end = self.state, moment(table.start_ms / 1000), moment(table.end_ms / 1000)
        previous = state.read_at if state.read_at and state.read_at <= self.now + _FUTURE else None
        watched = glance.watched_digest(table)
        follows_on = previous is not None and 0 <= (start - previous).total_seconds() <= MAX_GAP_S
        if watched == glance.CHANGING or watched != state.watched_digest or not follows_on:
            self.needs_triage = True
            self.request.readings_from, self.request.readings_until = start, end
        if previous is None or end >= previous:
            state.read_at, state.watched_digest = end, watched
        latest.merge(state.latest, self.latest, horizon=(self.now + _FUTURE).timestamp())

        rows: list[models.Model] = [] if table.layout.digest == state.layout_digest else [table.layout.as_row()]
        state.layout_digest = table.layout.digest
        this_hour = floor(self.now, HOUR_MS)
        for part in table.split(HOUR_MS):
            block = RawBlock(
                node=self.node,
                layout_id=table.layout.digest,
                batch_key=self.batch_key,
                start=moment(part.start_ms / 1000),
                end=moment(part.end_ms / 1000),
                data=part.pack(),
            )
            rows.append(block)
            # The running hour cannot be rolled up yet, so the note that its first block left still stands.
            hour = floor(block.start, HOUR_MS)
            if not (previous and hour == this_hour == floor(previous, HOUR_MS)):
                rows.append(PendingRollup(node=self.node, hour=hour))
        return rows
