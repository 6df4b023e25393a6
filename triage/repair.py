"""When a node may be taken out of service, and when a reset has proved not to be enough."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from triage.explain import explain
from triage.fault import Fault
from triage.observation import Observation
from triage.verdict import Verdict
from triage.vocabulary import Action, Confidence

_CAME_BACK = "It came back after a reset or a reboot, so another will not cure it. Run the vendor's diagnostics."


class Reset(NamedTuple):
    time: float
    place: str  # empty for a reboot


def grounds(faults: Iterable[Fault]) -> Verdict | None:
    """The surest case against a node's hardware that is left without anything that a user could have written."""
    trusted = (Fault.of(seen for seen in fault.observations if seen.trusted) for fault in faults)
    verdicts = [explain(fault) for fault in trusted if fault.causes]
    against = [one for one in verdicts if one.cause.is_hardware and one.action.touches_hardware]
    return min(against, key=lambda one: (list(Confidence).index(one.confidence), -one.action.weight), default=None)


def calls_for_a_reset(seen: Observation) -> bool:
    is_light = seen.meaning.action in (Action.RESET_GPU, Action.REBOOT_NODE)
    return is_light and seen.is_cause and seen.trusted and seen.meaning.cause.is_hardware and bool(seen.place)


def escalate(seen: Observation, earlier: Sequence[Observation], resets: Sequence[Reset], days: float) -> Observation:
    """The same error of the same part, within `days` of the reset that was to cure it, calls for a new part."""
    lately = [one.time for one in resets if one.place in ("", seen.place) and 0 < seen.time - one.time <= days * 86400]
    came_back = calls_for_a_reset(seen) and any(
        calls_for_a_reset(old)
        and (old.name, old.place) == (seen.name, seen.place)
        and (old.gpu == seen.gpu or not old.gpu or not seen.gpu)
        and any(old.last < reset for reset in lately)
        for old in earlier
    )
    return seen.meaning_instead(action=Action.REPLACE_PART, advice=_CAME_BACK) if came_back else seen
