"""Records the jobs that a node reports."""

from collections.abc import Callable, Sequence
from datetime import datetime

from django.db.models import F, Max

from dashboard.clock import moment
from dashboard.fleet.models import Gpu, Node
from dashboard.ingest import schema
from dashboard.jobs.models import Allocation, Attempt, Job
from dashboard.jobs.record import find_job, next_attempt
from dashboard.progress.models import Watch

Seat = tuple[int | None, int | None]  # a GPU's id and a rank


def record_jobs(
    node: Node,
    jobs: Sequence[schema.Job],
    corrected: Callable[[float], datetime],
    created_at: datetime,
    is_newest: bool,
) -> None:
    attempts: list[Attempt] = []
    with_runs: list[Attempt] = []
    for said in sorted(jobs, key=lambda job: (job.cluster, str(job.id), job.attempt, job.started_at or 0)):
        started_at = corrected(said.started_at) if said.started_at else created_at
        ended_at = corrected(said.ended_at) if said.ended_at else None
        job = _job(said, created_at)
        attempt = _joined(job, node, said.run, started_at) if said.run else _numbered(job, said, started_at, ended_at)
        _allocate(attempt, node, said, ended_at if said.run else None, is_newest)
        attempts.append(attempt)
        with_runs += [attempt] * bool(said.run)
    held = node.allocations.filter(released_at=None, from_scheduler=False).exclude(attempt__in=attempts)
    if is_newest and (left := dict(held.values_list("attempt", "run"))):
        held.update(released_at=created_at)
        with_runs += Attempt.objects.filter(pk__in=[pk for pk, run in left.items() if run])
    for attempt in with_runs:
        _end_with_its_runs(attempt)


def _job(said: schema.Job, created_at: datetime) -> Job:
    # The submit time is the scheduler's and part of the job's identity, so no node's clock correction applies.
    job = find_job(said.cluster, str(said.id), moment(said.submitted_at) if said.submitted_at else None, created_at)
    if not job.is_scheduled and (job.described_at is None or job.described_at <= created_at):
        job.name, job.user, job.described_at = said.name or job.name, said.user or job.user, created_at
        job.state = job.state if said.run and said.ended_at else said.state.lower()
        job.save()
    return job


def _numbered(job: Job, said: schema.Job, started_at: datetime, ended_at: datetime | None) -> Attempt:
    attempt, _ = job.attempts.get_or_create(number=said.attempt, defaults={"started_at": started_at})
    attempt.started_at = min(attempt.started_at, started_at)
    if ended_at or not attempt.ended_at:
        attempt.state, attempt.ended_at = said.state.lower(), ended_at
    attempt.save(update_fields=["state", "started_at", "ended_at"])
    return attempt


def _joined(job: Job, node: Node, run: str, started_at: datetime) -> Attempt:
    """No node knows an attempt's number. A run joins the latest, unless that had begun to end before the run began."""
    if known := job.attempts.filter(allocations__node=node, allocations__run=run).first():
        return known
    attempt = job.attempts.last()
    runs = Allocation.objects.filter(attempt=attempt).exclude(run="")
    is_over = attempt and attempt.ended_at and attempt.ended_at < started_at
    if not attempt or is_over or (runs.filter(node=node) | runs.filter(released_at__lt=started_at)).exists():
        attempt = next_attempt(job, started_at)
    elif attempt.state == "ended":  # its first nodes were done before this one was heard
        attempt.state, attempt.ended_at = "running", None
    attempt.started_at = min(attempt.started_at, started_at)
    attempt.save(update_fields=["state", "started_at", "ended_at"])
    longest = Watch.objects.filter(attempt__job=job).aggregate(s=Max("longest_pause_s"))["s"] or 0
    Watch.objects.get_or_create(attempt=attempt, defaults={"due_at": started_at, "longest_pause_s": longest})
    return attempt


def _allocate(attempt: Attempt, node: Node, said: schema.Job, ended_at: datetime | None, is_newest: bool) -> None:
    ranks = {gpu.uuid: gpu.rank for gpu in said.gpus}
    wanted: set[Seat] = {(None, rank) for rank in said.ranks}
    wanted |= {(pk, ranks[uuid]) for pk, uuid in Gpu.objects.filter(uuid__in=ranks).values_list("pk", "uuid")}
    rows = attempt.allocations.filter(node=node)
    known = {(gpu, rank): pk for pk, gpu, rank in rows.values_list("pk", "gpu", "rank")}
    if known and not is_newest and not rows.filter(from_scheduler=True).exists():
        return
    wanted = wanted or {(None, None)}
    on_gpus, gpus = {rank for gpu, rank in wanted if gpu} | {None}, {gpu for gpu, _ in wanted}
    outdated = {(gpu, rank) for gpu, rank in known.keys() - wanted if (gpu in gpus if gpu else rank in on_gpus)}
    if outdated:
        rows.filter(pk__in=[known[seat] for seat in outdated]).delete()
    _recount(attempt, before=set(known), after=known.keys() - outdated | wanted)
    Allocation.objects.bulk_create(
        Allocation(attempt=attempt, node=node, gpu_id=gpu, rank=rank) for gpu, rank in wanted - known.keys()
    )
    rows.update(run=said.run, from_scheduler=False, released_at=ended_at)


def _recount(attempt: Attempt, before: set[Seat], after: set[Seat]) -> None:
    if after != before:
        gpus, ranks = (
            len({one[at] for one in after} - {None}) - len({one[at] for one in before} - {None}) for at in (0, 1)
        )
        Attempt.objects.filter(pk=attempt.pk).update(
            node_count=F("node_count") + int(not before),
            gpus_seen=F("gpus_seen") + gpus,
            rank_count=F("rank_count") + ranks,
        )


def _end_with_its_runs(attempt: Attempt) -> None:
    runs = attempt.allocations.exclude(run="")
    if attempt.ended_at or runs.filter(released_at=None).exists():
        return
    if ended_at := runs.aggregate(last=Max("released_at"))["last"]:
        Attempt.objects.filter(pk=attempt.pk).update(state="ended", ended_at=ended_at)
        if not attempt.job.attempts.filter(ended_at=None).exists():
            Job.objects.filter(pk=attempt.job_id, is_scheduled=False).update(state="ended")
