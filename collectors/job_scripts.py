"""`exclude`, `should-requeue` and `check-node`. Each returns its exit status."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from collectors.clock import uptime
from collectors.delivery.client import Client, Undelivered
from collectors.errors import SetupError

ASKS_AGAIN_AFTER_S = 1


class Adviser:
    def __init__(self, client: Client, token: str) -> None:
        self._client, self._token = client, token

    def ask(self, about: str, answer: str, **query: object) -> dict[str, Any]:
        given = {name: value for name, value in query.items() if value is not None}
        reply = self._client.get(f"advice/{about}?{urlencode(given)}", self._token)
        if reply.status >= 500:
            raise reply.undelivered()
        if reply.status != 200:
            raise SetupError(str(reply.undelivered()))
        if answer not in reply.fields:
            raise SetupError("The answer does not come from a rankwatch server. Check --server.")
        return reply.fields


def exclude(adviser: Adviser, probation: bool) -> int:
    print(adviser.ask("exclude", "hostlist", probation=probation)["hostlist"])
    return 0


def should_requeue(adviser: Adviser, job: str, cluster: str | None, since: str | None, wait_s: float) -> int:
    deadline = uptime() + wait_s
    while True:
        is_late = uptime() >= deadline
        try:
            advice = adviser.ask("requeue", "requeue", job=job, cluster=cluster, since=since)
            if advice["settled"] or is_late:
                print(f"{'yes' if advice['requeue'] else 'no'}: {advice['reason']}")
                return 0 if advice["requeue"] else 1
        except Undelivered:
            if is_late:
                raise
        time.sleep(ASKS_AGAIN_AFTER_S)


def check_node(connect: Callable[[], Adviser], node: str, timeout_s: float) -> int:
    """Slurm drains a node whose prolog fails, so no trouble of ours may fail it: that would drain them all."""
    answer: dict[str, Any] = {"reason": f"No answer in {timeout_s:g} s."}

    def ask() -> None:
        try:
            answer.update(connect().ask("node", "fit", name=node))
        except (Undelivered, SetupError) as error:
            answer["reason"] = str(error)

    asking = threading.Thread(target=ask, daemon=True)  # no socket's timeout covers a name server that hangs
    asking.start()
    asking.join(timeout_s)
    if "fit" not in answer:
        print(f"rankwatch: {answer['reason']} {node} may run.", file=sys.stderr)
        return 0
    print(f"{node} is {'fit' if answer['fit'] else 'unfit'}. {answer['reason']}")
    return 0 if answer["fit"] else 1
