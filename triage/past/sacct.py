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
# A job that has ended in any other way can be requeued only while Slurm remembers it, by default for five minutes.
_REMEMBERED_AT_MOST = timedelta(days=1)
_COMPONENTS_START_WITHIN = timedelta(minutes=2)
_ENDS_THE_OTHER_COMPONENTS = ("node_fail", "out_of_memory", "preempted", "timeout", "failed")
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
    components: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)  # of each heterogeneous job, by offset
    for row in of_jobs:
        record = _record(row, zone, day_first, cluster)
        # Where two listings overlap, the later knows more.
        namesakes[record.cluster, record.id][record.started_at] = record
        if component := re.fullmatch(r"(\d+)\+(\d+)", row.cells.get("jobid", "")):
            components[record.cluster, component[1]][int(component[2])] = record.id
    for (its_cluster, _), ids in components.items():
        leader, *others = (namesakes[its_cluster, ids[offset]] for offset in sorted(ids))
        for other in others:
            _join_component(leader, other)
    return [job for own in namesakes.values() if own for job in _jobs(list(own.values()))]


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


def _join_component(leader: dict[datetime | None, Record], component: dict[datetime | None, Record]) -> None:
    """Move each run of a heterogeneous job's component into the run of its leader that began with it."""
    for start, whole in leader.items():
        for its_start in [time for time in component if _is_same_start(time, start)]:
            whole = leader[start] = _with_component(whole, component.pop(its_start))


def _is_same_start(first: datetime | None, second: datetime | None) -> bool:
    if first and second:
        return abs(first - second) <= _COMPONENTS_START_WITHIN
    return first == second


def _with_component(whole: Record, part: Record) -> Record:
    states = (whole.state, part.state)
    state = next((state for state in _ENDS_THE_OTHER_COMPONENTS if state in states), whole.state)
    ended_by = whole if whole.state == state else part
    return whole._replace(
        state=state,
        exit_code=ended_by.exit_code,
        failed_node=ended_by.failed_node or _only_node(ended_by),
        ended_at=whole.ended_at and part.ended_at and max(whole.ended_at, part.ended_at),
        nodes=",".join(filter(None, (whole.nodes, part.nodes))),
        gpus=whole.gpus + part.gpus,
    )


def _only_node(record: Record) -> str:
    is_alone = record.state == "node_fail" and not re.search(r"[,\[]", record.nodes)
    return record.nodes[:253] if is_alone else ""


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
    if not last.ended_at:
        return True
    return is_a_requeue(record, last.user, last.state, last.ended_at)


def is_a_requeue(record: Record, user: str, state: str, ended_at: datetime) -> bool:
    """Whether a record continues the job with its id that this user ran, and that ended at that time in that state."""
    if user and record.user and user != record.user:
        return False
    if not (submitted_at := record.submitted_at or record.started_at):
        return True
    was_to_run_again = state in _MAY_RUN_AGAIN or not record.started_at
    return submitted_at - ended_at < (_WAITS_AT_MOST if was_to_run_again else _REMEMBERED_AT_MOST)
