"""Several nodes may see one output file. The server gives it to one, and to another if that one falls silent."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from collectors.clock import uptime

PATIENCE_S = 15  # with the server away, reading a file twice beats not reading it
ASK_AGAIN_S = 10  # on average, between the asks of all the nodes that stand by for one file
MOST_A_BATCH = 256


@dataclass
class _Claim:
    first_asked_at: float
    standby_nodes: int
    is_ours: bool | None = None
    ask_at: float | None = 0
    bookmark: str = ""


class Claims:
    def __init__(self) -> None:
        self.on_news: Callable[[], None] = lambda: None
        self._claims: dict[str, _Claim] = {}

    def may_read(self, key: str, nodes: int) -> bool | None:
        """Say whether this node, of the job's `nodes`, reads the file. None while the first answer is awaited."""
        if key not in self._claims:
            self._claims[key] = _Claim(uptime(), standby_nodes=max(1, nodes - 1))
            self.on_news()
        claim = self._claims[key]
        if claim.is_ours is None and uptime() > claim.first_asked_at + PATIENCE_S:
            return True
        return claim.is_ours

    def bookmark(self, key: str) -> str:
        """Where the file's last reader stopped, if it had one."""
        return self._claims[key].bookmark

    def unanswered(self) -> list[str]:
        """The keys to ask about in the next batch."""
        claims, now = list(self._claims.items()), uptime()
        return [key for key, claim in claims if claim.ask_at is not None and claim.ask_at <= now][:MOST_A_BATCH]

    def hear(self, reply: dict[str, Any]) -> None:
        answers, bookmarks = reply.get("claims"), reply.get("bookmarks")
        if not isinstance(answers, dict):
            return
        for key, is_ours in answers.items():
            if not (claim := self._claims.get(key)):
                continue
            claim.bookmark = str(bookmarks.get(key, "")) if isinstance(bookmarks, dict) else ""
            # The more nodes stand by, the rarer each asks, so that a large job costs the server no more than a small.
            claim.ask_at = None if is_ours else uptime() + random.uniform(0, 2 * ASK_AGAIN_S * claim.standby_nodes)
            claim.is_ours = bool(is_ours)

    def forget(self, key: str) -> None:
        self._claims.pop(key, None)
