"""From a file to a `Dump`."""

import gc
import marshal
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from operator import attrgetter
from pathlib import PurePosixPath
from typing import Annotated, Any, BinaryIO

import msgspec
from msgspec import Meta, Struct

from triage.dumps.dump import Call, Counters, Dump, Progress, Track
from triage.dumps.names import rank_in
from triage.dumps.schema import MOST_RANKS, Count, Ranks, RawDump, RawEntry, Word, decode

MOST_BYTES = 64 << 20

_Sizes = Annotated[tuple[Annotated[tuple[Count, ...], Meta(max_length=32)], ...], Meta(max_length=4096)]
_Dtypes = Annotated[tuple[Word, ...], Meta(max_length=4096)]
_UNEVEN = re.compile(r"all_?to_?all|^gather$|^scatter$|barrier|sparse")  # members may pass different tensors
_P2P = re.compile(r"(?:send|recv)\w*(?: \d{1,7}(?:->|<-)(\d{1,7}))?", re.ASCII)
_LIBRARY = re.compile(r"(?:^|/)torch/|\.(?:cpp|c|h|so)$|^\W*$")
_SITES_KEPT = 8
_call_fields = attrgetter("process_group", "pg_id", "profiling_name", "input_sizes", "input_dtypes", "is_p2p")


class _Frame(Struct):
    filename: Annotated[str, Meta(max_length=4096)] = ""
    line: Count = 0


def read_dump(name: str, stream: BinaryIO) -> Dump:
    """Raises `ValueError`, with the reason, for anything but a whole dump of a rank that `name` gives."""
    rank = rank_in(name)
    data = stream.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise ValueError(f"a flight-recorder dump of more than {MOST_BYTES >> 20} MiB")
    try:
        if rank >= MOST_RANKS:
            raise ValueError(f"rank {rank} is out of range")
        with _collector_paused():
            return _compact(name, rank, decode(data), budget=16 * len(data) + (1 << 20))
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(f"an unreadable flight-recorder dump: {error}") from None


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A dump is thousands of short-lived lists, and searching them for cycles doubles the time it takes to read."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _compact(name: str, rank: int, raw: RawDump, budget: int) -> Dump:
    entries = _with_batches_settled(raw.entries or [])
    calls = _calls(entries, budget)
    numbers = [entry.collective_seq_id or entry.seq_id or 0 for entry in entries]
    progress = bytes(
        [
            Progress.ENDED if entry.retired or entry.state == "completed" else entry.state == "started"
            for entry in entries
        ]
    )
    members = _members(raw, budget)
    unnamed = members.pop("", ())  # gloo's only group
    default = next((members.get(key) for key, group in (raw.pg_config or {}).items() if group.desc == "default_pg"), ())
    still_open = [at for at, state in enumerate(progress) if state != Progress.ENDED][:_SITES_KEPT]
    last = range(len(entries))[-_SITES_KEPT:]
    backend, colon, _ = (entries[-1].profiling_name or "" if entries else "").partition(":")
    return Dump(
        name=name,
        rank=rank,
        backend=backend if colon else "",
        members=members,
        world=max(default or unnamed, default=-1) + 1 or None,
        counters={
            int(key): Counters(int(status.last_enqueued_collective), int(status.last_completed_collective))
            for key, status in (raw.pg_status or {}).items()
            if key.isdecimal()
        },
        tracks=_tracks(entries, calls, numbers),
        calls=calls,
        numbers=array("q", numbers),
        created=array("q", [entry.time_created_ns or 0 for entry in entries]),
        durations=array("f", [entry.duration_ms or 0 for entry in entries]),
        progress=progress,
        sites={at: site for at in {*still_open, *last} if (site := _site(entries[at].frames))},
    )


def _with_batches_settled(entries: list[RawEntry]) -> list[RawEntry]:
    """Only the entry that closes a batch ever ends, so its operations take its state and its place."""
    if not any(name and name.endswith("coalesced") for name in {entry.profiling_name for entry in entries}):
        return entries
    settled: list[RawEntry] = []
    floor = 0
    for entry in entries:
        if entry.profiling_name and entry.profiling_name.endswith("coalesced"):
            start = len(settled)
            while start > floor and _batch(settled[start - 1]) == _batch(entry):
                start -= 1
                settled[start].state, settled[start].retired = entry.state, entry.retired
            if start == len(settled):
                settled.append(entry)
            floor = len(settled)
        else:
            settled.append(entry)
    return settled


def _batch(entry: RawEntry) -> tuple[object, ...]:
    return entry.process_group, entry.pg_id, entry.collective_seq_id, entry.p2p_seq_id, entry.seq_id


def _calls(entries: list[RawEntry], budget: int) -> list[Call]:
    known: dict[bytes, Call] = {}
    calls = []
    for entry in entries:
        # The quickest hashable form, and one that writes a shared value only once.
        key = marshal.dumps(_call_fields(entry))
        budget -= len(key)
        if (call := known.get(key)) is None:
            call = known[key] = _call(entry)
            budget -= len(call.sizes) + sum(map(len, call.sizes))
        if budget < 0:
            raise ValueError("its entries unfold to far more than the file holds")
        calls.append(call)
    return calls


def _call(entry: RawEntry) -> Call:
    group = _group(entry)[0]
    operation = (entry.profiling_name or "collective").rpartition(":")[2]
    if p2p := _P2P.fullmatch(operation):
        return _shared(Call(group, operation[:4], is_p2p=True, peer=int(p2p[1]) if p2p[1] else None))
    if entry.is_p2p or _UNEVEN.search(operation):
        return _shared(Call(group, operation, is_p2p=bool(entry.is_p2p)))
    sizes = msgspec.convert(entry.input_sizes or (), _Sizes)
    return _shared(Call(group, operation, sizes, msgspec.convert(entry.input_dtypes or (), _Dtypes)))


@lru_cache(maxsize=4096)
def _shared(call: Call) -> Call:
    """One object for equal calls, also across dumps: it saves memory, and comparing them costs nothing."""
    return call


def _group(entry: RawEntry) -> tuple[str, str]:
    if isinstance(entry.process_group, tuple):
        return entry.process_group
    return str(entry.process_group or entry.pg_id or 0), ""


def _tracks(entries: list[RawEntry], calls: list[Call], numbers: list[int]) -> dict[str, Track]:
    by_number: defaultdict[str, dict[int, int]] = defaultdict(dict)
    p2p: dict[str, int] = {}
    for at, call in enumerate(calls):
        if call.is_p2p:
            p2p[call.group] = at
        else:
            by_number[call.group][numbers[at]] = at  # a batch goes by its last operation
    tracks = {}
    for group in {**by_number, **p2p}:
        collectives = by_number[group]
        sample = entries[p2p[group] if group in p2p else next(iter(collectives.values()))]
        order = sorted(collectives.keys() - {0, -1})
        positions = array("i", map(collectives.__getitem__, order))
        tracks[group] = Track(_group(sample)[1], sample.pg_id, array("q", order), positions, group in p2p)
    return tracks


def _members(raw: RawDump, budget: int) -> dict[str, tuple[int, ...]]:
    members = {}
    for name, group in (raw.pg_config or {}).items():
        if not isinstance(group.ranks, str | list | None):
            raise ValueError(f"the ranks of group {name!r} are not a list")
        if (budget := budget - len(group.ranks or "")) < 0:
            raise ValueError("its groups unfold to far more than the file holds")
        if group.ranks and (ranks := _ranks(group.ranks) if isinstance(group.ranks, str) else _listed(group.ranks)):
            members[name] = ranks
    return members


@lru_cache(maxsize=64)
def _ranks(text: str) -> tuple[int, ...]:
    """Cached, since every rank's dump lists the whole world."""
    return tuple(msgspec.json.decode(text, type=Ranks))


def _listed(ranks: list[Any]) -> tuple[int, ...]:
    return tuple(msgspec.convert(ranks, Ranks))


def _site(frames: Any) -> str:
    """The innermost frame outside PyTorch."""
    for frame in msgspec.convert(frames[:128] if isinstance(frames, list) else frames or [], list[_Frame]):
        if not _LIBRARY.search(frame.filename):
            return f"{PurePosixPath(frame.filename).name}:{frame.line}"
    return ""
