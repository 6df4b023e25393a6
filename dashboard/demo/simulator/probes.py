"""What a simulated attempt's probes and its first rank say while it runs."""

from random import Random
from typing import Any

from dashboard.demo.simulator.node import GPUS, Attempt, Node

_STEP_S, _WORK, _USUAL_MHZ = 2.4, 0.62, 1770
_NOISE = 0.012


def run_id(attempt: Attempt) -> str:
    return f"{attempt.job_id}.{attempt.number}"


def progress(attempt: Attempt, node: Node, time: float) -> dict[str, Any]:
    random, longer = Random(f"{node.number} {time}"), _step_lasts(attempt, time)
    ranks = []
    for slot in range(GPUS):
        said: dict[str, Any] = {"rank": attempt.rank(node, slot), "state": "running", "steady": True}
        if time < attempt.stalled_at:
            work = _WORK * _slowed_by(node, slot, time) / longer * random.gauss(1, _NOISE)
            said |= {"signal": "inspector", "work": round(min(work, 1), 4)}
        else:
            said |= {"idle_s": time - attempt.stalled_at, "waiting": True} | _if_struck(attempt, node, slot)
        ranks.append(said)
    return {"run": run_id(attempt), "world": GPUS * len(attempt.nodes), "ranks": ranks}


def step_line(attempt: Attempt, time: float) -> dict[str, Any]:
    step = int((time - attempt.submitted_at) / _STEP_S)
    took_s = _STEP_S * _step_lasts(attempt, time) * Random(time).gauss(1, _NOISE)
    text = f"step {step} | loss {1.7 + 9 / (1 + step) ** 0.3:.3f} | {took_s:.3f} s/step"
    return {"time": time, "source": "job", "job": str(attempt.job_id), "text": text}


def _slowed_by(node: Node, slot: int, time: float) -> float:
    for one in node.episodes:
        readings = one.kind.every_gpu | (one.kind.gpu if one.slot == slot else {})
        if one.start <= time < one.repair_at and "sm_clock_mhz" in readings:
            return _USUAL_MHZ / readings["sm_clock_mhz"]
    return 1


def _step_lasts(attempt: Attempt, time: float) -> float:
    """As a multiple of the usual. All wait for the slowest."""
    slowest = max(_slowed_by(node, slot, time) for node in attempt.nodes for slot in range(GPUS))
    return 1 + _WORK * (slowest - 1)


def _if_struck(attempt: Attempt, node: Node, slot: int) -> dict[str, Any]:
    for one in node.episodes:
        if (one.start, one.slot) == (attempt.stalled_at, slot) and one.kind.blames == "gpu":
            return {"state": "raised" if one.kind.job_error else "blocked", "waiting": False}
    return {}
