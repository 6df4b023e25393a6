"""Whom a stalled or failed job's ranks wait for, from their probes' last words and snapshots."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from triage.dumps import observe_dumps
from triage.dumps.wording import ranks as in_words
from triage.lines import recognise
from triage.observation import Observation
from triage.progress.awaited import Activity, Snapshots, Stack, activities, awaited
from triage.progress.ranks import BLINDNESS, Ranks, finding
from triage.progress.stalls import UNHEARD_S, Stall
from triage.vocabulary import Precedence

STOOD_STILL_S = 5
_TOGETHER_S, _CLOCKS_DIFFER_S = 0.2, 2
_FRAMES_SHOWN = 10
_THREADS_SHOWN, _FRAMES_SHOWN_OF_A_THREAD = 4, 3
_HOW = {
    "stopped": "is stopped",
    "blocked": "is in an uninterruptible sleep",
    "unheard": "is on a node that has stopped reporting",
    "vanished": "died without reporting an exit, an exception or SIGTERM",
    "left": "exited, with no exception",
}


def explain_stop(ranks: Ranks, world: int, stall: Stall | None, snapshots: Snapshots) -> list[Observation]:
    errors = _errors(ranks)
    if not stall and len(ranks) == world and (ending := _stopped_from_outside(ranks, errors)):
        return [ending]
    absent = _absent(ranks, stall, is_hurt=bool(stall or errors)) if ranks else []
    if not (stall or errors or absent):
        return []
    from_dumps = observe_dumps(snapshots.dumps) if snapshots.dumps else []
    stood_still = stall or any(
        rank.has_failed and rank.heard_at - rank.moved_at > STOOD_STILL_S for rank in ranks.values()
    )
    if absent or not stood_still:
        # A rank that was stopped in the middle of its work has not failed to join. Only a wrong call still counts.
        from_dumps = [
            seen for seen in from_dumps if not seen.is_cause or seen.meaning.precedence is Precedence.APPLICATION
        ]
    from_dumps = [seen.but(file="probe") for seen in from_dumps if not seen.meaning.slows]
    found = _explain_hang(from_dumps, ranks, stall, snapshots) if stall and not absent else [*absent, *from_dumps]
    if 2 * len({seen.rank for seen in found if seen.name == "collective.never_joined"}) > world:
        # Either they wait where no recorder sees it, or the few made a call that they should not have.
        found = [seen for seen in found if seen.name != "collective.never_joined"]
    blamed = {seen.rank for seen in found if seen.is_cause}
    since = stall.since if stall else min(rank.moved_at for rank in ranks.values())
    return [*errors, *(_with_stack(seen, snapshots) for seen in found), *_majority(snapshots.stacks, blamed, since)]


def observe_stall(stall: Stall, blindness: str | None) -> list[Observation]:
    why = f"{stall.why} The probe cannot see its collectives: {BLINDNESS[blindness]}." if blindness else stall.why
    return [finding("job.stalled", why, stall.since, source="job", file="progress" if stall.is_inferred else "probe")]


def _stopped_from_outside(ranks: Ranks, errors: Sequence[Observation]) -> Observation | None:
    """A rank may notice that its peer is gone before its own signal reaches it."""
    first = min(ranks.values(), key=lambda rank: rank.heard_at)
    ends = {rank.state for rank in ranks.values()}
    if first.state != "terminated" or ends - {"terminated", "raised"} or any(seen.is_cause for seen in errors):
        return None
    text = "The ranks were making progress until they were sent SIGTERM."
    is_well = all(rank.heard_at - rank.moved_at < STOOD_STILL_S + 2 * rank.longest_pause_s for rank in ranks.values())
    return finding("ending.terminated", text, first.heard_at, source="job") if is_well else None


def _explain_hang(from_dumps: list[Observation], ranks: Ranks, stall: Stall, snapshots: Snapshots) -> list[Observation]:
    """Go by the recorders where they name a rank, and else by what each rank is seen to do."""
    judged = activities(ranks, snapshots, can_see=not stall.is_inferred)
    kept = [seen for seen in from_dumps if not _is_contradicted(seen, ranks, judged)]
    if any(seen.is_cause and seen.rank is not None for seen in kept):
        return kept
    if signs := awaited(judged, snapshots.stacks):
        waiting = in_words((number for number, activity in judged.items() if activity is Activity.WAITS), "wait")
        named = [_awaited_rank(number, sign, ranks, waiting, stall.since) for number, sign in signs.items()]
        return [*named, *(seen for seen in kept if not seen.is_cause)]
    if _all_wait_with_nccl_dumps(judged, snapshots):
        return from_dumps  # a rank that never joined waits in some other call, and for nobody who could come
    return [*kept, *_silent_without_stacks(ranks, snapshots, stall.since)]


def _all_wait_with_nccl_dumps(judged: Mapping[int, Activity], snapshots: Snapshots) -> bool:
    dumped = {dump.rank for dump in snapshots.dumps if not dump.is_gloo}
    return all(number in dumped and activity is Activity.WAITS for number, activity in judged.items())


def _is_contradicted(seen: Observation, ranks: Ranks, judged: Mapping[int, Activity]) -> bool:
    if seen.name == "collective.no_dump":  # a live rank's may be on its way, or held up with its probe
        return seen.rank is None or seen.rank in judged
    # Gloo records no send or recv, so a rank that waits in one looks idle in its dump.
    rank = None if seen.rank is None else ranks.get(seen.rank)
    return seen.name == "collective.never_joined" and rank is not None and rank.waiting


def _awaited_rank(number: int, sign: Activity, ranks: Ranks, waiting: str, since: float) -> Observation:
    rank = ranks.get(number)
    is_silent = rank is not None and rank.state == "silent"
    if sign is Activity.NOTHING_OPEN:
        name, what = "rank.awaited", "waits for nobody"
    elif sign is Activity.GPU_IDLE:
        name, what = "rank.idle_gpu", "leaves its GPU idle"
    elif is_silent:
        name, what = "rank.silent", "holds the interpreter lock outside any collective"
    else:
        name, what = "rank.elsewhere", "is in other code"
    text = f"Rank {number} {what}, while {waiting}."
    return finding(name, text, since, rank=number, node=rank.node if rank else "")


def _silent_without_stacks(ranks: Ranks, snapshots: Snapshots, since: float) -> Iterator[Observation]:
    unseen = [number for number, rank in ranks.items() if rank.state == "silent" and number not in snapshots.stacks]
    if unseen:
        text = (
            f"Something holds the interpreter lock in {in_words(unseen)}, as it can in a rank that only waits. "
            "With py-spy on the nodes, the stacks would show which."
        )
        yield finding("rank.unseen", text, since, count=len(unseen))


def _errors(ranks: Ranks) -> list[Observation]:
    return [
        seen.but(rank=number, node=rank.node, time=rank.heard_at, file="probe")
        for number, rank in ranks.items()
        if rank.error and (seen := recognise(f"[rank{number}]: Uncaught {rank.error.strip()}", "job"))
    ]


def _absent(ranks: Ranks, stall: Stall | None, is_hurt: bool) -> list[Observation]:
    states = _died_first(ranks, is_hurt)
    if not states and stall:
        newest = max(rank.heard_at for rank in ranks.values())
        states = {
            number: "unheard" if rank.heard_at <= newest - UNHEARD_S else rank.state
            for number, rank in ranks.items()
            if not rank.has_ended and (rank.state in ("stopped", "blocked") or rank.heard_at <= newest - UNHEARD_S)
        }
    if not states and is_hurt:
        states = {number: "left" for number, rank in ranks.items() if rank.state == "exited"}
    if 2 * len(states) > len(ranks):
        return []
    return [
        finding(
            f"rank.{state}",
            f"Rank {number} {_HOW[state]}.",
            ranks[number].heard_at if ranks[number].has_ended else ranks[number].moved_at,
            rank=number,
            node=ranks[number].node,
        )
        for number, state in states.items()
    ]


def _died_first(ranks: Ranks, is_hurt: bool) -> dict[int, str]:
    """NCCL's watchdog aborts the ranks that wait, so a death long after the job stood still is a victim's."""
    deaths = {number: rank.heard_at for number, rank in ranks.items() if rank.state == "vanished"}
    others = [rank.heard_at for rank in ranks.values() if rank.state in ("raised", "terminated")]
    if not deaths or not (is_hurt or others):
        return {}
    first = min(deaths.values())
    if first > min(others, default=first) + _CLOCKS_DIFFER_S:
        return {}
    dead = [number for number, time in deaths.items() if time <= first + _TOGETHER_S]
    had_waited = any(ranks[one].waiting and first - ranks[one].moved_at > STOOD_STILL_S for one in dead)
    return {} if had_waited else dict.fromkeys(dead, "vanished")


def _with_stack(seen: Observation, snapshots: Snapshots) -> Observation:
    if not seen.is_cause or seen.rank is None or not (stack := snapshots.stacks.get(seen.rank)):
        return seen
    threads = snapshots.threads.get(seen.rank, ())[:_THREADS_SHOWN]
    others = "".join(f"\nAnother of its threads:{_frames(thread[:_FRAMES_SHOWN_OF_A_THREAD])}" for thread in threads)
    return seen.but(text=f"{seen.text} Its stack:{_frames(stack)}{others}")


def _majority(stacks: Mapping[int, Stack], blamed: set[int | None], since: float) -> list[Observation]:
    others = {number: tuple(stack) for number, stack in stacks.items() if number not in blamed and stack}
    if not others:
        return []
    [(usual, count)] = Counter(others.values()).most_common(1)
    text = f"The stack of {in_words(number for number, stack in others.items() if stack == usual)}:{_frames(usual)}"
    return [finding("rank.majority", text, since, count=count)]


def _frames(stack: Stack) -> str:
    """PyTorch's own frames matter only at the top, and in its data loader."""
    frames = [frame for at, frame in enumerate(stack) if at < 2 or "/torch/" not in frame or "/utils/data/" in frame]
    return "".join(f"\n  {'/'.join(frame.split('/')[-3:])[-90:]}" for frame in frames[:_FRAMES_SHOWN])
