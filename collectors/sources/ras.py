"""NCCL's own view of a job's processes (RAS, from NCCL 2.24). One answer covers them all, so rank 0's node asks."""

from __future__ import annotations

import contextlib
import re
import socket
import time

from collectors.clock import uptime
from collectors.jobs.process import Process
from collectors.jobs.runs import Run, Runs
from collectors.source import LogLine, Sink, Source, Status

DEFAULT_PORT = 28028
ASK_EVERY_S, STALLED_S, ANSWER_WAIT_S = 60, 20, 15
LONGEST_ANSWER, MOST_LINES = 2**20, 400
_LISTENING = "0A"
_LOOPBACK = {"tcp": "127.0.0.1", "tcp6": "::1"}
_REACHED_BY_LOOPBACK = re.compile("0+|0100007F|0{24}01000000")  # as /proc/net writes them
_SOMEBODY_IS_MISSING = re.compile(r"INCOMPLETE|DEAD")


class Ras(Source):
    name = "ras"
    interval_s = 10

    def __init__(self, sink: Sink, runs: Runs) -> None:
        super().__init__(sink)
        self._runs = runs
        self._due: dict[Run, float] = {}

    def poll(self) -> Status:
        runs = [run for run in self._runs.all() if not run.ended_at and 0 in map(run.rank_of, list(run.processes))]
        self._due = {run: self._due.get(run, 0) for run in runs}
        for run in runs:
            is_stalled = any(STALLED_S < rank.idle_s(uptime()) < 3 * STALLED_S for rank in list(run.ranks.values()))
            if is_stalled or uptime() >= self._due[run]:
                self._due[run] = uptime() + ASK_EVERY_S
                with contextlib.suppress(OSError):
                    self._send(run, _ask(run, self._runs.all()), is_stalled)
        return Status("ok")

    def _send(self, run: Run, answer: str, is_stalled: bool) -> None:
        if answer and (is_stalled or _SOMEBODY_IS_MISSING.search(answer)):
            now, lines = time.time(), list(filter(str.strip, answer.splitlines()))[:MOST_LINES]
            self.sink.logs(
                [LogLine(now, line, "job", trusted=False, job=run.identity.job, shared=True) for line in lines]
            )


def _ask(run: Run, runs: list[Run]) -> str:
    others = {name for other in runs if other is not run for name in _held_by(other)}
    if not (address := _listens_at(run.first, _held_by(run), others)):
        return ""
    answer, deadline = b"", uptime() + ANSWER_WAIT_S
    with socket.create_connection(address, ANSWER_WAIT_S) as connection, contextlib.suppress(socket.timeout):
        connection.sendall(b"VERBOSE STATUS\n")
        while len(answer) < LONGEST_ANSWER and (left_s := deadline - uptime()) > 0:
            connection.settimeout(left_s)
            if not (more := connection.recv(2**16)):
                break
            answer += more
    return answer.decode(errors="replace")


def _held_by(run: Run) -> set[str]:
    return {name for process in list(run.processes.values()) for name in process.open_files().values()}


def _listens_at(process: Process, own: set[str], others: set[str]) -> tuple[str, int] | None:
    """Only a port that this job alone holds. NCCL lets one user's jobs share it, and then any of them may answer."""
    port = process.variables.get("NCCL_RAS_ADDR", "").rpartition(":")[2]
    port_number = int(port) if re.fullmatch("[0-9]{1,5}", port) else DEFAULT_PORT
    for table, host in _LOOPBACK.items():
        with contextlib.suppress(OSError):
            rows = map(str.split, (process.folder.parent / "self/net" / table).read_text().splitlines()[1:])
            listeners = {
                f"socket:[{row[9]}]"
                for row in rows
                if row[3] == _LISTENING
                and row[1].endswith(f":{port_number:04X}")
                and _REACHED_BY_LOOPBACK.fullmatch(row[1].partition(":")[0])
            }
            if listeners & own and not listeners & others:
                return host, port_number
    return None
