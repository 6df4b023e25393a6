"""An incident as a case folder: its evidence as `input/`, and its verdict as `expected.json`."""

import io
import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import Q
from django.http import HttpResponse

from dashboard.clock import moment
from dashboard.fleet.models import Node
from dashboard.incidents.job_evidence import MOST_LINES, episode_at, lines_of, observe_job
from dashboard.incidents.models import Incident, JobFailure
from dashboard.rules.models import site_rules
from triage.files import exported
from triage.observation import Observation

_AROUND = timedelta(minutes=10)
_MOST_NODES, _LINES_A_NODE = 64, 5_000

Line = tuple[str, str]  # the file's name, and the text


def case_download(incident: Incident) -> HttpResponse:
    folder, packed = f"incident-{incident.pk}", io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{folder}/expected.json", json.dumps(_expected(incident), indent=2) + "\n")
        for name, content in _input(incident).items():
            archive.writestr(f"{folder}/input/{name}", content)
    headers = {"Content-Disposition": f'attachment; filename="{folder}.zip"'}
    return HttpResponse(packed.getvalue(), content_type="application/zip", headers=headers)


def _expected(incident: Incident) -> dict[str, object]:
    verdict, overruled = incident.verdict, incident.rules_verdict.culprit.nodes
    culprit = verdict.culprit
    where_known = {
        "pci": [gpu.pci for gpu in culprit.gpus if gpu.pci],
        # The ranks on a broken part are known from the job's allocation, which the files do not hold.
        "ranks": [] if verdict.cause.is_hardware else culprit.ranks,
        "innocent_nodes": [node for node in overruled if node not in culprit.nodes],
    }
    return {
        "cause": [verdict.cause],
        "nodes": culprit.nodes,
        **{key: value for key, value in where_known.items() if value},
        "why": verdict.reason if incident.correction else f"The rules' own verdict, unconfirmed: {verdict.summary}",
    }


def _input(incident: Incident) -> dict[str, bytes]:
    lines = list(_kernel_lines(incident))
    findings = [
        seen
        for row in incident.faults.all()[:_MOST_NODES]
        for seen in row.fault.observations
        if seen.source != "kernel" or not seen.trusted
    ]
    for failure in incident.failures.select_related("job"):
        own_lines, own_findings = _of_job(failure)
        lines, findings = lines + own_lines, findings + own_findings
    if not lines and not findings:  # an upload, a slowdown, or lines that have aged out
        lines = [(_safe(one.file), one.text) for one in incident.verdict.evidence]
    texts = defaultdict(list)
    for name, text in lines:
        texts[name].append(f"{text}\n")
    files = {name: "".join(parts).encode() for name, parts in texts.items()}
    return files | ({"findings.json": exported.write(findings)} if findings else {})


def _kernel_lines(incident: Incident) -> Iterator[Line]:
    """Also those around it that no rule knew, since a corrected verdict may rest on one."""
    nodes = Node.objects.filter(Q(faults__incident=incident) | Q(incidents=incident)).distinct()[:_MOST_NODES]
    near = Q(incident=None, time__range=(incident.started_at - _AROUND, incident.last_evidence_at + _AROUND))
    for node in nodes:
        events = node.events.filter(Q(incident=incident) | near, source="kernel", trusted=True).order_by("time", "id")
        stored: list[tuple[datetime, str]] = list(events.values_list("time", "text")[:_LINES_A_NODE])
        for time, text in stored or [
            (moment(seen.time), seen.text)
            for row in incident.faults.filter(node=node)
            for seen in row.fault.observations
            if seen.source == "kernel" and seen.trusted
        ]:
            yield f"{node.name}/kern.log", f"{time.isoformat(timespec='microseconds')} {node.name} kernel: {text}"


def _of_job(failure: JobFailure) -> tuple[list[Line], list[Observation]]:
    """Its output, and the findings that did not come from that."""
    job, episode = failure.job, episode_at(failure.job, failure.started_at)
    newest = list(lines_of(job, episode).values_list("shared", "node__name", "text")[:MOST_LINES])
    name = f"job-{_safe(job.scheduler_id)}.out"
    lines = [(name if shared else f"{node}/{name}", text) for shared, node, text in reversed(newest)]
    findings = [
        seen.but(file=f"{seen.node}/{name}") if seen.file == f"{seen.node}/job" else seen
        for seen in observe_job(job, episode, site_rules())
        if not seen.line
    ]
    return lines, findings


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip("._")[:100] or "evidence"
