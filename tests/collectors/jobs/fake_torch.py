"""Stands in for `torch.distributed.distributed_c10d` on a GPU build. Its dumps follow the recorder's schema 2.10."""

import itertools
import pickle
import sys
import time
import types
from collections import Counter, deque

_STEPS = ("enqueued", "started", "completed")


class Group:
    def __init__(self, description):
        self.group_desc = description


class Recorder:
    def __init__(self, backend):
        self.backend, self.entries, self.status, self.full_dumps = backend, deque(maxlen=2000), {}, 0
        self._collectives, self._transfers, self._records = Counter(), Counter(), itertools.count()

    def record(self, name, group=0, is_p2p=False):
        """Add an entry that the watchdog does not follow, as under blocking wait, in a batch or in a graph."""
        entry = {
            "record_id": next(self._records),
            "pg_id": group,
            "process_group": (str(group), list(_world.pg_names)[group].group_desc),
            "collective_seq_id": self._collectives[group],
            "p2p_seq_id": self._transfers[group],
            "is_p2p": is_p2p,
            "profiling_name": f"{self.backend}:{name}",
            "time_created_ns": time.time_ns(),
            "input_sizes": [[16, 64]],
            "input_dtypes": ["Float"],
            "output_sizes": [[16, 64]],
            "output_dtypes": ["Float"],
            "state": "scheduled",
            "time_discovered_started_ns": None,
            "time_discovered_completed_ns": None,
            "retired": False,
            "timeout_ms": 600_000,
        }
        self.entries.append(entry)
        self.status.setdefault(str(group), {f"last_{step}_collective": -1 for step in _STEPS})
        return entry

    def enqueue(self, group=0, name="all_reduce", ends=False):
        self._collectives[group] += 1
        self._follow(self.record(name, group), self._collectives[group], ends)

    def all_reduce(self, group=0):
        self.enqueue(group, ends=True)

    def transfer(self, name, group=0, ends=True):
        self._transfers[group] += 1
        self._follow(self.record(name, group, is_p2p=True), self._transfers[group], ends)

    def batch(self, *names, group=0, ends):
        """As `batch_isend_irecv`: only the closing entry ever ends."""
        self._transfers[group] += 1
        for name in names:
            self.record(name, group, is_p2p=True)
        self._follow(self.record("coalesced", group), self._transfers[group], ends)

    def _follow(self, entry, number, ends):
        status = self.status[str(entry["pg_id"])]
        status["last_enqueued_collective"] = number
        if ends:
            entry.update(retired=True, state="completed" if self.backend == "nccl" else "scheduled")
            status["last_completed_collective"] = number

    def dump(self, includeCollectives=True, includeStackTraces=True, onlyActive=False):
        self.full_dumps += includeCollectives
        entries = {"entries": list(self.entries)} if includeCollectives else {}
        return pickle.dumps({"version": "2.10", "pg_config": {}, "pg_status": self.status, **entries}, protocol=2)


nccl, gloo = Recorder("nccl"), Recorder("gloo")
native = sys.modules["torch._C._distributed_c10d"] = types.ModuleType("torch._C._distributed_c10d")
native._dump_nccl_trace, native._dump_fr_trace = nccl.dump, gloo.dump
_world = types.SimpleNamespace(pg_names={}, pg_group_ranks={}, rank=None, size=None)


def new_group(ranks, description):
    group = Group(description)
    _world.pg_names[group] = str(len(_world.pg_names))
    _world.pg_group_ranks[group] = {rank: at for at, rank in enumerate(ranks)}


def init_process_group(rank=0, size=4):
    _world.rank, _world.size = rank, size


def is_initialized():
    return _world.rank is not None


def get_rank():
    return _world.rank


def get_world_size():
    return _world.size


new_group(range(4), "default_pg")
