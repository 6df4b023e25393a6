"""What Slurm says of its jobs and nodes."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

from collectors.commands import output_of
from collectors.slurm.node_state import Node

_JOB_FIELDS = ("JobID", "State", "UserName", "SubmitTime", "StartTime", "EndTime", "RestartCnt", "NodeList", "Name")
_NODE_FIELDS = ("NodeList", "StateComplete", "TimeStamp", "Reason")
_NOT_OVER = ("running", "configuring", "suspended", "stopped", "signaling", "resizing", "stage_out")

Item = dict[str, Any]


class Config(NamedTuple):
    cluster: str
    pings_nodes: bool


def config() -> Config:
    values = dict(re.findall(r"^(\w+) *= (\S+)", output_of("scontrol", "show", "config"), re.MULTILINE))
    return Config(values.get("ClusterName", ""), values.get("SlurmdTimeout", "0") != "0")


def jobs() -> Iterator[Item]:
    for row in _rows(["squeue", "--all", "--states=all"], _JOB_FIELDS):
        state, restarts = row["State"].lower(), int(row["RestartCnt"])
        has_run = bool(row["NodeList"]) and state != "pending"
        # While a job completes, its nodes dwindle, and if it was requeued its start is whatever the time is.
        if (has_run or restarts) and state != "completing":
            yield {
                "id": row["JobID"],
                "name": row["Name"][:256],
                "user": row["UserName"],
                "state": state,
                "restarts": restarts,
                "nodes": row["NodeList"] if has_run else [],
                "submitted_at": _time(row["SubmitTime"]),
                "started_at": _time(row["StartTime"]) if has_run else None,
                "ended_at": _time(row["EndTime"]) if has_run and state not in _NOT_OVER else None,
            }


def nodes() -> Iterator[Node]:
    for row in _rows(["sinfo", "--all", "--Node"], _NODE_FIELDS):
        flags = frozenset(row["StateComplete"].lower().split("+"))
        reason = "" if row["Reason"] == "none" else row["Reason"]
        yield Node(row["NodeList"], flags, reason, _time(row["TimeStamp"]))


def _rows(command: list[str], fields: tuple[str, ...]) -> Iterator[dict[str, str]]:
    """A job's name may hold anything, also a line break, so the separator is one that nobody can know."""
    mark = f"|{secrets.token_hex(4)}|"
    layout = "--Format=" + ",".join(f"{field}:{mark}" for field in fields)
    for line in output_of(*command, "--noheader", layout).split(f"{mark}\n"):
        if len(cells := line.split(mark)) == len(fields):
            yield dict(zip(fields, cells))


def _time(text: str) -> int | None:
    return int(text) if text.isdecimal() else None
