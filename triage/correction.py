"""An operator's word on a verdict, which goes before the rules'."""

from msgspec import Struct, structs

from triage.judge.report import listed
from triage.verdict import Culprit, Verdict
from triage.vocabulary import Action, Cause, Confidence


class Correction(Struct, frozen=True, kw_only=True):
    """Incidents store these as JSON, so a new field needs a default."""

    cause: Cause
    culprit: Culprit
    action: Action
    who: str
    note: str


def corrected(verdict: Verdict, correction: Correction) -> Verdict:
    cause, culprit = correction.cause, correction.culprit
    places = [*culprit.nodes[:3], *(["others"] if culprit.nodes[3:] else [])]
    where = [f"on {', '.join(places)}"] if places else [f"in {listed('rank', culprit.ranks)}"] if culprit.ranks else []
    where += [f"GPU {gpu.pci or gpu.uuid}" for gpu in culprit.gpus[:1]] + [f"({part})" for part in culprit.parts[:1]]
    return structs.replace(
        verdict,
        cause=cause,
        culprit=culprit,
        action=correction.action,
        confidence=Confidence.HIGH,
        summary=f"{' '.join([cause.label, *where])}.",
        reason=f"Corrected by {correction.who}: {correction.note}",
        ruled_out=tuple(one for one in verdict.ruled_out if one.cause is not cause),
    )


def usual_action(verdict: Verdict, cause: Cause, culprit: Culprit) -> Action:
    """For a correction that names none."""
    can_be_repaired = cause.is_hardware and bool(culprit.nodes)
    if cause is verdict.cause and (can_be_repaired or not verdict.action.touches_hardware):
        return verdict.action
    if cause.family in ("planned", "none"):
        return Action.NONE
    return Action.FIX_JOB if cause.is_the_jobs_own else Action.DRAIN_NODE if can_be_repaired else Action.INVESTIGATE
