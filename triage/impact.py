"""Widens a verdict to the jobs that it stopped, and to the nodes that failed with it."""

import re
from collections.abc import Collection, Mapping, Sequence

from msgspec import structs

from triage.observation import Observation
from triage.verdict import Culprit, Verdict
from triage.vocabulary import Action, Cause, Confidence

TOGETHER_S = 60
# The labels whose sharing explains a cause on several nodes, from the narrowest.
SHARED_THROUGH = {
    Cause.NETWORK_LINK: ("switch", "rack"),
    Cause.GPU_NVLINK: ("nvlink_domain",),
    Cause.GPU_THERMAL: ("rack",),
    Cause.HOST_POWER: ("rack",),
    Cause.HOST_LOST: ("rack", "switch"),
}
Sighting = tuple[Observation, Mapping[str, str]]  # a fault's lead, and its node's labels


def shared_part(sightings: Sequence[Sighting]) -> str:
    """What faults on several nodes have in common, such as "switch leaf-3", if that can explain them."""
    causes = {lead.meaning.cause for lead, _ in sightings}
    if len(causes) > 1 or len({lead.node for lead, _ in sightings}) < 2:
        return ""
    if (cause := causes.pop()) is Cause.DEPENDENCY_STORAGE:
        filesystems = {re.sub(r"-(OST|MDT)\w+$", "", lead.part) for lead, _ in sightings}
        return f"storage {filesystems.pop()}" if len(filesystems) == 1 and "" not in filesystems else ""
    for label in SHARED_THROUGH.get(cause, ()):
        if len(values := {labels.get(label, "") for _, labels in sightings}) == 1 and "" not in values:
            return f"{label.replace('nvlink_', 'NVLink ')} {values.pop()}"
    return ""


def on_shared_part(verdict: Verdict, lead: Observation, part: str, nodes: int) -> Verdict:
    return structs.replace(
        verdict,
        summary=f"{lead.meaning.title} on {nodes:,} nodes at once, which share {part}.",
        action=Action.INVESTIGATE,
        reason=f"Parts do not break in step, so these nodes are victims. Look at {part} first.",
        confidence=verdict.confidence.at_most(Confidence.MEDIUM if nodes < 3 else Confidence.HIGH),
        culprit=Culprit(parts=(part,)),
    )


def with_jobs(verdict: Verdict, jobs: Collection[str], ranks_on_culprit: Collection[int]) -> Verdict:
    if not jobs:
        return verdict
    named = f"job {next(iter(jobs))}" if len(jobs) == 1 else f"{len(jobs)} jobs"
    told = verdict.summary.removesuffix(".")
    if ", which stopped " in told:
        summary = f"{told} of {named}."
    elif verdict.cause.family in ("gpu", "host", "network", "dependency") and ", which " not in told:
        summary = f"{told}, which stopped {named}."
    else:
        summary = f"{told} ({named})."
    ranks = verdict.culprit.ranks or tuple(sorted(ranks_on_culprit))
    return structs.replace(verdict, summary=summary, culprit=structs.replace(verdict.culprit, ranks=ranks))


def with_slowdown(verdict: Verdict, slowdown: Verdict, jobs: Collection[str]) -> Verdict:
    """`verdict` is that of the fault behind the slowdown, or else the slowdown's own."""
    named = f"job {next(iter(jobs))}" if len(jobs) == 1 else f"{len(jobs)} jobs"
    if verdict == slowdown:
        return structs.replace(verdict, summary=f"{verdict.summary.removesuffix('.')} ({named}).")
    return structs.replace(
        verdict,
        summary=f"{verdict.summary.removesuffix('.')}, which slows {named}.",
        reason=slowdown.reason,
        culprit=structs.replace(verdict.culprit, ranks=slowdown.culprit.ranks),
        evidence=(*verdict.evidence, *slowdown.evidence),
    )


def as_planned(verdict: Verdict, summary: str, reason: str) -> Verdict:
    return structs.replace(
        verdict,
        cause=Cause.PLANNED_MAINTENANCE,
        confidence=Confidence.HIGH,
        action=Action.NONE,
        summary=summary,
        reason=reason,
        culprit=Culprit(),
    )
