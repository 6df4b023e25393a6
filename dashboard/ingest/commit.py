"""Lets waiting requests share one commit, since a commit costs far more than a batch."""

import threading
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from dashboard.outages import OUTAGES

PATIENCE_S = 5
LARGEST_GROUP = 128  # that is worth waiting for
_LULL_S, _MOST_LULLS = 0.04, 15
Item = TypeVar("Item")
Result = TypeVar("Result")


class Busy(Exception):
    pass


class _Group(Generic[Item, Result]):
    def __init__(self) -> None:
        self.items: list[Item] = []
        self.outcomes: list[Result | Exception] = []
        self.is_due, self.is_done = threading.Event(), threading.Event()


class SharedCommit(Generic[Item, Result]):
    """The first request of a group stores all that join it before its turn. A quiet server waits for nobody."""

    def __init__(self, store: Callable[[Sequence[Item]], Sequence[Result]]) -> None:
        self._store = store
        self._joining, self._committing = threading.Lock(), threading.Lock()
        self._open: _Group[Item, Result] = _Group()
        self._is_crowded = False

    def submit(self, item: Item, can_wait: bool = False) -> Result:
        """Return once it is committed. While all of its items can wait, and more keep coming, a group stays open."""
        with self._joining:
            group, place = self._open, len(self._open.items)
            group.items.append(item)
        if place == LARGEST_GROUP - 1 or not can_wait:
            group.is_due.set()
        if place == 0:
            self._lead(group)
        elif not group.is_done.wait(2 * PATIENCE_S):
            raise Busy  # should the commit succeed after all, the sender's retry is a no-op
        if isinstance(outcome := group.outcomes[place], Exception):
            raise outcome
        return outcome

    def _lead(self, group: _Group[Item, Result]) -> None:
        for _ in range(_MOST_LULLS if self._is_crowded else 0):
            size = len(group.items)
            if group.is_due.wait(_LULL_S) or len(group.items) == size:
                break
        has_turn = self._committing.acquire(timeout=PATIENCE_S)
        with self._joining:
            self._open, self._is_crowded = _Group(), len(group.items) > 1
        try:
            group.outcomes = self._commit(group.items) if has_turn else [Busy() for _ in group.items]
        finally:
            if has_turn:
                self._committing.release()
            group.is_done.set()

    def _commit(self, items: list[Item]) -> list[Result | Exception]:
        try:
            return list(self._store(items))
        except Exception as error:
            if len(items) == 1 or isinstance(error, OUTAGES):
                return [error] * len(items)
        return [outcome for item in items for outcome in self._commit([item])]  # so that only the one at fault fails
