"""What a check found, and how the findings are printed."""

from __future__ import annotations

import json
import textwrap
from collections import Counter
from enum import Enum
from typing import NamedTuple

LINE_WIDTH = 120


class Result(str, Enum):
    OK = "ok"
    SKIPPED = "skipped"  # there is nothing to check
    WARNING = "warning"
    FAILED = "failed"


class Finding(NamedTuple):
    check: str
    result: Result
    detail: str
    fix: str = ""


def as_json(findings: list[Finding]) -> str:
    return json.dumps([finding._asdict() for finding in findings], indent=2)


def as_text(findings: list[Finding]) -> str:
    name_width = max(len(finding.check) for finding in findings)
    lines = []
    for finding in findings:
        label = finding.result.value.upper() if finding.result is Result.FAILED else finding.result.value
        heading = f"{label:<8} {finding.check:<{name_width}}  "
        lines.append(_wrap(heading, finding.detail))
        if finding.fix:
            lines.append(_wrap(" " * len(heading), f"Fix: {finding.fix}"))
    counts = Counter(finding.result for finding in findings)
    summary = ", ".join(f"{result.value}: {counts[result]}" for result in Result)
    return "\n".join([*lines, "", summary])


def _wrap(heading: str, text: str) -> str:
    lines = textwrap.wrap(text, LINE_WIDTH - len(heading), break_long_words=False, break_on_hyphens=False)
    return heading + f"\n{' ' * len(heading)}".join(lines)
