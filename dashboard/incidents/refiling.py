"""Gives evidence to the right GPU when the record of a node's slots changes after the evidence was triaged.

A GPU can log an Xid during the boot, before the agent has said that it is a new one.
"""

from collections import defaultdict
from datetime import datetime

from django.db.models import Q

from dashboard.events.models import Event
from dashboard.fleet.models import Node, SlotChange
from dashboard.fleet.slots import Slots
from dashboard.incidents.evidence import observation_of
from dashboard.incidents.faults import rewrite_fault, update_faults
from dashboard.incidents.models import Change, NodeFault
from dashboard.incidents.relapses import escalated
from dashboard.incidents.revise import revise
from dashboard.incidents.turn import take_turn
from triage.observation import Meaning, Observation
from triage.site import SiteRules

_LOGGED_AT = "logged_at"  # the fact that keeps an observation's first address, once its GPU has gone to another slot
_IDS_A_QUERY = 500


def take_slot_changes(node: Node) -> datetime | None:
    """Return from when on the node's slots are no longer as triage knew them. Call this before reading them."""
    changes = list(node.slot_changes.all())
    SlotChange.objects.filter(pk__in=[change.pk for change in changes]).delete()
    return min((change.since for change in changes), default=None)


def refile(node: Node, slots: Slots, since: datetime, site: SiteRules, now: datetime) -> list[NodeFault]:
    """Correct the events and faults from that time on, and end the faults of GPUs that left. Return those changed."""
    take_turn()
    refiling = _Refiling(node, slots, site, now)
    refiling.correct_events(since)
    rows = node.faults.filter(Q(last_at__gte=since) | Q(ended_at=None)).select_related("incident")
    changed = [row for row in rows if refiling.correct_fault(row, since)]
    update_faults(node, slots, [], now)  # or new evidence would join the fault of a GPU that has left
    return changed


class _Refiling:
    def __init__(self, node: Node, slots: Slots, site: SiteRules, now: datetime) -> None:
        self._node, self._slots, self._site, self._now = node, slots, site, now
        self._corrected_events: dict[int | None, list[int]] = defaultdict(list)  # by incident
        self._first_meanings: dict[str, Meaning] = {}  # by the line's text, as it read before any escalation

    def correct_events(self, since: datetime) -> None:
        placed = self._node.events.filter(time__gte=since, triaged=True).exclude(role="").exclude(pci="", gpu=None)
        by_new_place = defaultdict(list)
        for event in placed.select_related("gpu").iterator():
            if not (seen := observation_of(event, self._node, self._site)):
                continue
            located = self._slots.locate_again(seen)
            gpu = self._slots.gpu(located.gpu)
            place = (gpu.pk if gpu else None, located.pci)
            if place != (event.gpu_id, event.pci) and (gpu or not located.gpu):
                by_new_place[place].append(event.pk)
                self._corrected_events[event.incident_id].append(event.pk)
                self._first_meanings[seen.text] = seen.meaning
        for (gpu_id, pci), ids in by_new_place.items():
            _update_events(ids, gpu=gpu_id, pci=pci)

    def correct_fault(self, row: NodeFault, since: datetime) -> bool:
        """Return whether the fault changed."""
        before = row.fault.observations
        kept, corrected, mistaken_for = [], [], set()
        for seen in before:
            is_settled = seen.time < since.timestamp() or _LOGGED_AT in seen.facts
            located = seen if is_settled else self._slots.locate_again(seen)
            if located == seen:
                kept.append(seen)
            else:
                corrected.append(located.but(meaning=self._first_meanings.get(seen.text, seen.meaning)))
                mistaken_for |= {seen.gpu} - {located.gpu, ""}

        if any(seen.is_cause and seen.gpu in mistaken_for for seen in kept):
            # The old GPU had a fault of its own. The new GPU's lines leave it, and are triaged afresh.
            _update_events(self._corrected_events[row.incident_id], triaged=False, incident=None)
            after = kept
        else:
            after = [*kept, *escalated(self._node, corrected, self._site)]
        if row.ended_at is None:
            after = [self._at_present_address(seen) for seen in after]
        if after == before:
            return False
        self._store(row, after)
        return True

    def _at_present_address(self, seen: Observation) -> Observation:
        """An open fault follows its GPU to another slot, so that nobody pulls the GPU that has taken its place."""
        address = next((pci for pci, uuid in self._slots.occupants().items() if uuid == seen.gpu), seen.pci)
        if not seen.pci or address in (seen.pci, seen.gpu):
            return seen
        return seen.but(pci=address, facts={_LOGGED_AT: seen.pci} | seen.facts)

    def _store(self, row: NodeFault, observations: list[Observation]) -> None:
        incident = row.incident
        incident.refresh_from_db()
        blamed_before = {gpu.uuid for gpu in incident.verdict.culprit.gpus} - {None}
        blamed_now = {seen.gpu for seen in observations}
        rewrite_fault(row, observations, self._slots, self._now)
        if cleared := sorted(uuid for uuid in blamed_before - blamed_now if uuid):
            note = f"It first named {', '.join(cleared)}, which proved not to have been in the slot at the time."
            incident.record(Change.What.REVISED, note, time=self._now)
            incident.alerts.update(gist=[])  # an alert tells GPUs apart by address, and would take this for no news
        revise(incident, self._now)


def _update_events(ids: list[int], **changes: object) -> None:
    for start in range(0, len(ids), _IDS_A_QUERY):
        Event.objects.filter(pk__in=ids[start : start + _IDS_A_QUERY]).update(**changes)
