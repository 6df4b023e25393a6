"""Reads events as observations, and writes back what triage made of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

import msgspec
from django.db.models import Q, QuerySet

from dashboard.clock import seconds
from dashboard.events.models import Event
from dashboard.fleet.models import Node
from dashboard.fleet.slots import Slots
from dashboard.incidents.models import JobFailure
from dashboard.jobs.milestones import note_milestones
from triage.correlate import BURST_S, excuse_unused_links
from triage.fault import REPORTING_LAG_S
from triage.lines import recognise
from triage.observation import Observation
from triage.site import SiteRules
from triage.vocabulary import Role

EVENTS_A_PASS = 2_000


def observation_of(event: Event, node: Node, site: SiteRules) -> Observation | None:
    stored = msgspec.convert(event.finding, Observation) if event.finding else None
    seen = stored or recognise(event.text, event.source, site=site)
    return seen and seen.but(
        node=node.name,
        boot=event.boot_id,
        time=event.time.timestamp(),
        until=seconds(event.until) or 0,
        count=event.count,
        trusted=seen.trusted and event.trusted,
        gpu=seen.gpu or (event.gpu.uuid if event.gpu else ""),
    )


class Evidence:
    """A node's untriaged events, with the earlier ones that they may give a meaning to."""

    def __init__(self, node: Node, slots: Slots, site: SiteRules) -> None:
        self._node, self._slots, self._site = node, slots, site
        self._all = node.events.select_related("gpu")
        self._new = list(self._all.filter(triaged=False).order_by("id")[:EVENTS_A_PASS])
        self._of_jobs = self._read(event for event in self._new if event.source == "job")
        read = self._read(event for event in self._new if event.source != "job")
        read += self._read(self._loose_around([event for event, seen in read if seen.is_cause]))
        self._events = [event for event, _ in read]
        self.observations = self._excuse_links([seen for _, seen in read])

    @property
    def is_cut_short(self) -> bool:
        return len(self._new) == EVENTS_A_PASS

    @property
    def job_news(self) -> set[tuple[int, datetime]]:
        """Each job that is in trouble, or may be out of it, with when its lines begin and end."""
        troubled = {event.job_id for event, seen in self._of_jobs if seen.meaning.role is not Role.NOISE}
        times = defaultdict(list)
        for event in self._new:
            if event.job_id and event.source == "job":
                times[event.job_id].append(event.time)
        if calm := times.keys() - troubled:
            troubled |= set(JobFailure.objects.filter(job__in=calm, ended_at=None).values_list("job", flat=True))
        return {(job, end(times[job])) for job in times.keys() & troubled if job for end in (min, max)}

    def file(self, incident_ids: Sequence[int | None]) -> None:
        """Mark all as triaged, given the incident of each observation. A storm's lines share one UPDATE."""
        alike = defaultdict(list)
        of_jobs = [(event, seen, event.incident_id) for event, seen in self._of_jobs]
        for event, seen, incident_id in (*zip(self._events, self.observations, incident_ids, strict=True), *of_jobs):
            gpu = self._slots.gpu(seen.gpu)
            alike[seen.meaning, seen.pci, gpu.pk if gpu else event.gpu_id, incident_id].append(event.pk)
        for (meaning, pci, gpu_id, incident_id), ids in alike.items():
            self._node.events.filter(pk__in=ids).update(
                triaged=True,
                kind=meaning.kind,
                code=meaning.code,
                title=meaning.title,
                role=meaning.role,
                pci=pci,
                gpu=gpu_id,
                incident=incident_id,
            )
        note_milestones(self._of_jobs)
        self._node.events.filter(triaged=False, pk__in=[event.pk for event in self._new]).update(triaged=True)

    def _read(self, events: Iterable[Event]) -> list[tuple[Event, Observation]]:
        read = ((event, observation_of(event, self._node, self._site)) for event in events)
        return [(event, self._slots.locate(seen)) for event, seen in read if seen]

    def _loose_around(self, causes: list[Event]) -> QuerySet[Event]:
        """Consequences and recoveries that arrived before their cause did."""
        if not causes:
            return self._all.none()
        since = min(event.time for event in causes) - timedelta(seconds=REPORTING_LAG_S)
        until = max(event.time for event in causes) + timedelta(seconds=BURST_S)
        loose = self._all.filter(triaged=True, incident=None, time__gte=since).exclude(role="").exclude(source="job")
        return loose.filter(Q(time__lte=until) | Q(role=Role.RECOVERY)).order_by("time")[:EVENTS_A_PASS]

    def _excuse_links(self, observations: list[Observation]) -> list[Observation]:
        if not (boots := {seen.boot for seen in observations if seen.meaning.only_once_up}):
            return observations
        ups = self._all.filter(kind="link", code="up", boot_id__in=boots).order_by("time")[:EVENTS_A_PASS]
        return excuse_unused_links(observations, [seen for _, seen in self._read(ups)], seconds(self._node.booted_at))
