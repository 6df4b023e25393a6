"""Which worker may change incidents, and which judges a job."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection

_INCIDENTS, _JOBS = int.from_bytes(b"incident"), int.from_bytes(b"jobs")
_judges: dict[int, int] = {}  # the thread that has each job


def take_turn() -> None:
    """Incidents merge across nodes and jobs, so one transaction at a time changes them. On SQLite, all do."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_INCIDENTS])


@contextmanager
def sole_judge(job_id: int) -> Iterator[bool]:
    """Whether nobody else is judging the job. Two would do no harm, but a large job would take up every worker."""
    if connection.vendor != "postgresql":
        is_ours = _judges.setdefault(job_id, threading.get_ident()) == threading.get_ident()
    else:
        is_ours = _ask("pg_try_advisory_lock", job_id)
    try:
        yield is_ours
    finally:
        if is_ours and not _judges.pop(job_id, None):
            _ask("pg_advisory_unlock", job_id)


def _ask(function: str, job_id: int) -> bool:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {function}(%s, %s)", [_JOBS, job_id % 2**31])
        return bool(cursor.fetchone()[0])
