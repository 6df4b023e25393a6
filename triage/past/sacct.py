"""Slurm's accounting as jobs, each with the times that it ran."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

from triage.catalogue import meanings
from triage.observation import Meaning
from triage.past.dates import is_day_first, read_date
from triage.past.sacct_table import JOB_ID, NO_VALUE, state_of
from triage.sheets import BadSheet, Row

MAX_JOBS = 100_000
# How a scheduler's word for a job's end reads in the catalogue.
ENDINGS = {
    "timeout": "ending.time_limit",
    "deadline": "ending.time_limit",
    "cancelled": "ending.cancelled",
    "preempted": "ending.preempted",
    "requeued": "ending.requeued",
    "node_fail": "scheduler.some_node_failed",
    "out_of_memory": "oom.reported",
    "failed": "exit.launcher",
}
_MAY_RUN_AGAIN = ("requeued", "node_fail", "preempted", "boot_fail", "resizing")
_WAITS_AT_MOST = timedelta(days=30)
_TIMES = ("submit", "start", "end")


class Record(NamedTuple):
    row: int
    id: str
    cluster: str
    name: str
    user: str
    state: str
    submitted_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    nodes: str  # a host list
    gpus: int
    failed_node: str
    exit_code: str

    @property
    def has_run(self) -> bool:
        return bool(self.started_at and self.ended_at)

    @property
    def ending(self) -> Meaning | None:
        return meanings("job")[ENDINGS[self.state]] if self.state in ENDINGS else None


def read_jobs(rows: Sequence[Row], zone: tzinfo, cluster: str = "") -> list[list[Record]]:
    """A job has a record for each requeue. Its steps are passed over."""
    of_jobs = [row for row in rows if not is_a_step(row)]
    if len(of_jobs) > MAX_JOBS:
        raise BadSheet(f"It has more than {MAX_JOBS:,} jobs. Import a shorter time at once.")
    day_first = is_day_first([(row.number, row.cells[key]) for row in of_jobs for key in _TIMES if key in row.cells])
    namesakes: dict[tuple[str, str], dict[datetime | None, Record]] = defaultdict(dict)
    for row in of_jobs:
        record = _record(row, zone, day_first, cluster)
        # Where two listings overlap, the later knows more.
        namesakes[record.cluster, record.id][record.started_at] = record
    return [job for own in namesakes.values() for job in _jobs(list(own.values()))]


def is_a_step(row: Row) -> bool:
    return "." in _id(row)


def _id(row: Row) -> str:
    """The raw id of an array's task is the one that its own environment and squeue give."""
    if not JOB_ID.fullmatch(id := row.cells.get("jobidraw") or row.cells.get("jobid", "")):
        raise BadSheet(f"Row {row.number}: {id[:40]!r} is no job's id.")
    return id[:128]


def _record(row: Row, zone: tzinfo, day_first: bool, cluster: str) -> Record:
    def cell(key: str) -> str:
        return "" if (text := row.cells.get(key, "")).lower() in NO_VALUE else text

    def time(key: str) -> datetime | None:
        try:
            found = read_date(cell(key), day_first, zone) if cell(key) else None
        except ValueError as error:
            raise BadSheet(f"Row {row.number}: its {key}, {cell(key)[:40]!r}, {error}.") from None
        if found and not 1970 <= found.year < 2200:
            raise BadSheet(f"Row {row.number}: its {key} is in the year {found.year}.")
        return found

    if not (state := state_of(cell("state"))):
        raise BadSheet(f"Row {row.number}: {cell('state')[:40]!r} is none of Slurm's states.")
    if cell("nodelist").endswith("+"):
        raise BadSheet(f"Row {row.number}: its list of nodes is cut short. Run sacct with --parsable2.")
    submit, start, end = map(time, _TIMES)
    # A job that was cancelled as it waited has, in some releases, its end for a start.
    never_ran = state == "pending" or row.cells.get("nodelist", "").lower() == "none assigned"
    start = None if never_ran else start
    end = end and start and max(end, start)  # in the hour that the clocks repeat, it may seem to end first
    names = cell("cluster")[:128] or cluster, row.cells.get("jobname", "")[:256], cell("user")[:128]
    gpus = _gpus(cell("alloctres"), cell("allocgres"))
    return Record(
        row.number,
        _id(row),
        *names,
        state,
        submit,
        start,
        end,
        cell("nodelist"),
        gpus,
        cell("failednode")[:253],
        cell("exitcode"),
    )


def _gpus(tres: str, gres: str) -> int:
    """The total, where each model is listed beside it."""
    counts = re.findall(r"gres/gpu=(\d{1,7})", tres) or re.findall(r"gres/gpu:[^=,]+=(\d{1,7})", tres)
    return sum(map(int, counts or re.findall(r"\bgpu:(?:[^:,]+:)?(\d{1,7})", gres)))


def _jobs(records: list[Record]) -> Iterator[list[Record]]:
    """Slurm gives a requeued job a new submit time, and in the end gives its id to another."""
    job: list[Record] = []
    for record in sorted(records, key=lambda one: (one.started_at is None, one.started_at or one.row)):
        if job and not _goes_on(job[-1], record):
            yield job
            job = []
        job.append(record)
    yield job


def _goes_on(last: Record, record: Record) -> bool:
    if record.submitted_at and record.submitted_at == last.submitted_at:
        return True
    again = record.submitted_at or record.started_at
    is_soon = not (again and last.ended_at) or again - last.ended_at < _WAITS_AT_MOST
    return is_soon and (last.state in _MAY_RUN_AGAIN or not record.started_at or not last.ended_at)
