"""Whether a failed job is worth another try."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from triage.verdict import Verdict
from triage.vocabulary import Cause, Role

MOST_IN_A_ROW = 3
_NOT_THE_JOBS_DOING = (
    Cause.HOST_LOST,
    Cause.HOST_KERNEL,
    Cause.HOST_MAINTENANCE,
    Cause.PLANNED_PREEMPTED,
    Cause.PLANNED_MAINTENANCE,
)


class Advice(NamedTuple):
    requeue: bool
    reason: str


def advise(failures: Sequence[Verdict]) -> Advice:
    """Given the verdicts on a job's failures, the latest first."""
    latest, *earlier = failures
    if was_done_to_it(latest):
        return Advice(True, f"{latest.summary} That is not the job's doing.")
    if latest.cause.family in ("planned", "none"):
        return Advice(False, f"{latest.summary} Another try would not change that.")
    if latest.cause.family == "software" and _manner(latest) in map(_manner, earlier):
        return Advice(False, f"{latest.summary} It has failed in the same way before.")
    if len(failures) >= MOST_IN_A_ROW and not any(map(was_done_to_it, failures[:MOST_IN_A_ROW])):
        return Advice(False, f"{latest.summary} It has failed {MOST_IN_A_ROW} times in a row with no node at fault.")
    return Advice(True, f"{latest.summary} It may not happen again.")


def was_done_to_it(verdict: Verdict) -> bool:
    return verdict.cause.is_hardware or verdict.cause in _NOT_THE_JOBS_DOING


def _manner(verdict: Verdict) -> tuple[Cause, list[str]]:
    """Ranks, hosts, times and values differ between two tries. The kind of exception does not."""
    first = next((one.text for one in verdict.evidence if one.role is Role.CAUSE), "")
    return verdict.cause, re.findall(r"\b\w{1,80}(?:Error|Exception)\b", first)[:1]
