"""Sets a node's new errors against those that a reset or a reboot was to cure."""

from collections.abc import Sequence

from dashboard.clock import moment
from dashboard.fleet.models import Node
from triage.observation import Observation
from triage.repair import Reset, calls_for_a_reset, escalate
from triage.site import SiteRules
from triage.vocabulary import Role


def escalated(node: Node, new: Sequence[Observation], site: SiteRules) -> Sequence[Observation]:
    if not any(map(calls_for_a_reset, new)):
        return new
    days = site.automation.probation_days
    since = moment(max(0, min(seen.time for seen in new) - days * 86400))
    faults = node.faults.exclude(ended_at__lt=since).filter(historic=False, incident__correction__isnull=True)
    earlier = [seen for row in faults for seen in row.fault.causes]
    events = node.events.filter(time__gte=since, role=Role.RECOVERY, code__in=["reset", "154"], trusted=True)
    resets = [Reset(boot.started_at.timestamp(), "") for boot in node.boots.all() if boot.started_at]
    resets += [Reset(time.timestamp(), pci) for time, pci in events.exclude(pci="").values_list("time", "pci")]
    return [escalate(seen, earlier, resets, days) for seen in new]
