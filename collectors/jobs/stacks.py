"""Turns the stacks of a rank's threads into what a batch carries. A stack is its frames, from the innermost."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

MOST_FRAMES, LONGEST_FRAME = 64, 300
MOST_OTHER_THREADS, FRAMES_OF_OTHER_THREADS = 8, 6
_STARTS_BACKWARD = re.compile(r"torch/autograd/\w+\.py:\d+ in (?:_engine_run_backward|backward|grad)$")
_STARTED_BY_PYTHON = re.compile(r"threading\.py:\d+ in _bootstrap$")


def describe_threads(main: Sequence[str], others: Sequence[Sequence[str]]) -> dict[str, Any]:
    """Return the `stack` that shows where the training is, and the innermost frames of the other `threads`.

    On a GPU, the main thread only waits in `backward()` while autograd's own thread runs it, so the two are joined.
    """
    stack, rest = _cut(main), [_cut(other) for other in others if other]
    if stack and _STARTS_BACKWARD.search(stack[0]):
        autograds = [other for other in rest if _is_autograds(other)]
        if autograds:
            stack = [*autograds[0], *stack]
            rest.remove(autograds[0])
    distinct = dict.fromkeys(tuple(other[:FRAMES_OF_OTHER_THREADS]) for other in rest)
    return {
        "stack": stack[:MOST_FRAMES],
        "threads": [list(other) for other in distinct][:MOST_OTHER_THREADS],
    }


def storable(value: object, longest: int) -> str:
    """Return text that the server takes, whatever a job gave."""
    return str(value)[:longest].replace("\0", "").encode(errors="replace").decode()


def _is_autograds(stack: Sequence[str]) -> bool:
    """Native code started it. A deep stack is cut, so one that runs a backward function counts too."""
    if any(frame.endswith(" in backward") for frame in stack):
        return True
    return not _STARTED_BY_PYTHON.search(stack[-1])


def _cut(stack: Sequence[str]) -> list[str]:
    return [storable(frame, LONGEST_FRAME) for frame in stack[:MOST_FRAMES]]
