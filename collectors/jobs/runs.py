"""The runs on this node. A run is one start of one job here; the server joins the nodes' runs into an attempt."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from collectors import batch, clock
from collectors.blocking import Calls
from collectors.jobs.identity import Identity, by_launcher, identify, rank_of
from collectors.jobs.inspector import Inspector
from collectors.jobs.process import Process
from collectors.jobs.rank import Rank

LINGER_S = 45  # a launcher's last words come up to 30 s after its ranks' own
HANG_NOTICE_S = 15  # how long the server's word that a run hangs stands
MOST_RUNS, MOST_RANKS_A_RUN = 256, 256
SNAPSHOT_BYTES_A_BATCH = batch.MAX_BYTES // 4


@dataclass(eq=False)
class Run:
    id: str
    identity: Identity
    first: Process
    started_at: float
    processes: dict[int, Process] = field(default_factory=dict)
    ranks: dict[int, Rank] = field(default_factory=dict)  # by pid, those with a probe
    gpus: dict[str, int] = field(default_factory=dict)  # the pid on each
    inspectors: dict[int, Inspector] = field(default_factory=dict)  # by pid
    stacks: dict[int, dict[str, Any]] = field(default_factory=dict)  # by pid, of ranks with no probe, until sent
    ended_at: float | None = None
    world: int | None = None
    _numbers: dict[int, int | None] = field(default_factory=dict)
    _hang: tuple[float, float] | None = None  # when it began and when the server last said so, by uptime

    @property
    def hang_began(self) -> float | None:
        """The uptime at which it stopped, while the server says that it hangs."""
        hang = self._hang
        return hang[0] if hang and not self.ended_at and clock.uptime() < hang[1] + HANG_NOTICE_S else None

    def confirm_hang(self, for_s: float) -> None:
        self._hang = clock.uptime() - for_s, clock.uptime()

    def add(self, process: Process, rank: int | None) -> None:
        """Raises PermissionError when it is full: every batch lists its ranks, and the server refuses a long list."""
        if process.pid not in self.processes and len(self.processes) >= MOST_RANKS_A_RUN:
            for pid in [pid for pid, one in self.processes.items() if not one.state and pid not in self.ranks]:
                del self.processes[pid], self._numbers[pid]
            if len(self.processes) >= MOST_RANKS_A_RUN:
                raise PermissionError(f"job {self.identity.job} has too many ranks on this node")
        self.processes[process.pid], self._numbers[process.pid] = process, rank

    def put_on(self, uuid: str, pid: int) -> None:
        """When a rank dies, the small context that a peer keeps on its GPU is the largest left."""
        before = self.processes.get(self.gpus.get(uuid, 0))
        if not (before and before.is_dying and pid in self.gpus.values()):
            self.gpus[uuid] = pid

    def rank_of(self, pid: int) -> int | None:
        return self._numbers.get(pid)

    def describe(self) -> dict[str, Any]:
        on_gpus = {pid: self.rank_of(pid) for pid in self.gpus.values()}
        # Workers that a task spawned all inherit its number, which then is the rank of none.
        holders = Counter(on_gpus.values())
        ranks = {pid: rank for pid, rank in on_gpus.items() if holders[rank] == 1 or pid in self.ranks}
        return {
            "id": self.identity.job,
            "cluster": self.identity.cluster,
            "run": self.id,
            "name": self.first.variables.get("SLURM_JOB_NAME", "")[:256],
            "user": _user_name(self.first.user.uid),
            "state": "ended" if self.ended_at else "running",
            "started_at": self.started_at,
            "ended_at": self.ended_at,
            "gpus": [{"uuid": uuid, "rank": ranks.get(pid)} for uuid, pid in sorted(self.gpus.items())],
            "ranks": sorted({rank for pid, rank in self._numbers.items() if rank is not None and pid not in on_gpus}),
        }


class Runs:
    """Any thread may call it."""

    def __init__(self, node: str, proc_root: Path) -> None:
        self.on_news: Callable[[], None] = lambda: None
        self.lock = threading.RLock()
        self._node, self._proc_root = node, proc_root
        self._runs: list[Run] = []
        self._on_gpus: dict[str, int] = {}
        self._described: list[dict[str, Any]] = []

    def all(self) -> list[Run]:
        with self.lock:
            return list(self._runs)

    def see_gpus(self, pids: Mapping[str, int]) -> None:
        """The process that holds the most memory on each GPU."""
        with self.lock:
            new = {uuid: pid for uuid, pid in pids.items() if self._on_gpus.get(uuid) != pid}
            self._on_gpus |= new
        for uuid, pid in new.items():
            try:
                process = Process.read(self._proc_root, pid)  # this can block, so it is done outside the lock
            except TimeoutError:
                with self.lock:
                    self._on_gpus.pop(uuid, None)  # so that it is tried again
                continue
            except OSError:
                continue
            with contextlib.suppress(OSError), self.lock:
                run, identity = self._holding(process), identify(process, self._node)
                if not run and identity and (run := self._run_of(process, identity)):
                    run.add(process, rank_of(process))
                if run:
                    run.put_on(uuid, pid)

    def join(self, rank: Rank) -> None:
        """Raises PermissionError where a process claims another user's job."""
        process = rank.process
        with self.lock:
            identity = identify(process, self._node) or by_launcher(process, self._node)
            if not (run := self._holding(process) or self._run_of(process, identity)):
                raise PermissionError(f"process {process.pid} may not report for that job")
            run.add(process, rank.number)
            run.ranks[process.pid], run.world = rank, rank.world
            for uuid, pid in self._on_gpus.items():  # with no launcher, only now is it known for a rank
                if pid == process.pid:
                    run.put_on(uuid, pid)

    def leave(self, rank: Rank) -> None:
        """Its probe has hung up. A process that lives on, after an exec say, has not vanished."""
        has_died = rank.process.is_dying
        with self.lock:
            if has_died:
                rank.ended("vanished", clock.uptime())
            for run in self._runs:
                if not rank.end and run.ranks.get(rank.process.pid) is rank:
                    del run.ranks[rank.process.pid]
        self.on_news()

    def hear(self, reply: dict[str, Any]) -> None:
        """Take the server's word on which runs hang, and for how long they have."""
        hangs = reply.get("hangs")
        for run in self.all() if isinstance(hangs, dict) else ():
            if isinstance(for_s := reply["hangs"].get(run.id), (int, float)):
                run.confirm_hang(for_s)

    def add_stacks(self, run: Run, pid: int, stacks: dict[str, Any]) -> None:
        """Keep stacks that were taken from outside for the next batch, which leaves at once if the run hangs."""
        with self.lock:
            if rank := run.ranks.get(pid):
                rank.take_stacks(stacks, clock.uptime())
            else:
                run.stacks[pid] = stacks
        if run.hang_began is not None:
            self.on_news()

    def tend(self) -> None:
        """Notice what has ended, and forget it once the server has been told."""
        with self.lock:
            for run in self._runs:
                self._notice_end(run)
            self._runs = [run for run in self._runs if not run.ended_at or time.time() < run.ended_at + LINGER_S]
            described = [run.describe() for run in self._runs]
            is_news, self._described = any(one not in self._described for one in described), described
        if is_news:
            self.on_news()

    def describe(self) -> list[dict[str, Any]]:
        return self._described

    def take_progress(self) -> list[dict[str, Any]]:
        self.tend()
        now, room, progress = clock.uptime(), SNAPSHOT_BYTES_A_BATCH, []
        with self.lock:
            for run in self._runs:
                reports: dict[int, dict[str, Any]] = {}
                for pid, rank in list(run.ranks.items()):
                    if (size := rank.snapshot_bytes) <= room:
                        room -= size
                        reports[pid] = rank.take_report(now)
                        if rank.end:
                            del run.ranks[pid]
                for pid, stacks in list(run.stacks.items()):
                    if (size := len(json.dumps(stacks))) <= room:
                        room -= size
                        _add_to_report(reports, run, pid, run.stacks.pop(pid))
                for pid, inspector in list(run.inspectors.items()):
                    if timings := inspector.take_timings():
                        _add_to_report(reports, run, pid, {"timings": timings})
                progress += [{"run": run.id, "world": run.world, "ranks": list(reports.values())}] if reports else []
        return progress

    def saved(self) -> list[dict[str, Any]]:
        return [
            {
                "id": run.id,
                "identity": list(run.identity),
                "started_at": run.started_at,
                "processes": [[pid, one.start_ticks, run.rank_of(pid)] for pid, one in list(run.processes.items())],
            }
            for run in self.all()
            if not run.ended_at
        ]

    def restore(self, saved: list[dict[str, Any]]) -> None:
        """So that a new agent is not taken for a new attempt."""
        for one in saved:
            run = None
            for pid, start_ticks, rank in one["processes"]:
                with contextlib.suppress(OSError):
                    if (process := Process.read(self._proc_root, pid)).start_ticks == start_ticks:
                        run = run or Run(one["id"], Identity(*one["identity"]), process, one["started_at"])
                        run.add(process, rank)
            self._runs += [run] if run else []
        self.tend()

    def _holding(self, process: Process) -> Run | None:
        for run in self._runs:
            if (known := run.processes.get(process.pid)) and known.start_ticks == process.start_ticks:
                return run
        return None

    def _run_of(self, process: Process, identity: Identity) -> Run | None:
        for run in list(self._runs):
            self._notice_end(run)
            namespaces = {one.pod and one.pod.namespace for one in (run.first, process)}
            if not run.ended_at and run.identity.job == identity.job and len(namespaces) == 1:
                is_another_user = run.first.user.uid != process.user.uid
                if is_another_user and process.slurm_job != identity.job:
                    return None
                if is_another_user and run.first.slurm_job != identity.job:  # it only took the name first
                    self._runs.remove(run)
                elif run.identity == identity:
                    return run
        if len(self._runs) >= MOST_RUNS:
            return None
        started_at = clock.booted_at() + process.start_ticks / os.sysconf("SC_CLK_TCK")
        self._runs.append(Run(os.urandom(8).hex(), identity, process, round(min(started_at, time.time()), 2)))
        return self._runs[-1]

    def _notice_end(self, run: Run) -> None:
        if not run.ended_at and not any(process.state for process in run.processes.values()):
            run.ended_at = round(time.time(), 2)


def _add_to_report(reports: dict[int, dict[str, Any]], run: Run, pid: int, fields: dict[str, Any]) -> None:
    if (number := run.rank_of(pid)) is not None:
        reports.setdefault(pid, {"rank": number}).update(fields)


_names: dict[int, str] = {}
_lookups = Calls(timeout_s=2)


def _user_name(uid: int) -> str:
    """A look-up may go to a directory server that hangs, and every batch waits for this. Until then, the number."""
    if uid not in _names:
        with contextlib.suppress(TimeoutError):
            _lookups.result_of(uid, lambda: _look_up(uid), group="directory")
    return _names.get(uid, str(uid))


def _look_up(uid: int) -> None:
    try:
        _names[uid] = pwd.getpwuid(uid).pw_name
    except KeyError:
        _names[uid] = str(uid)
