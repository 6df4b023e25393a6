"""Several nodes may see one output file. The server gives it to the first that asks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from collectors.clock import uptime

PATIENCE_S = 15  # with the server away, reading a file twice beats not reading it


class Claims:
    def __init__(self) -> None:
        self.on_news: Callable[[], None] = lambda: None
        self._asked_at: dict[str, float] = {}
        self._answers: dict[str, bool] = {}

    def may_read(self, key: str) -> bool | None:
        """None while the answer is awaited."""
        if key not in self._asked_at:
            self._asked_at[key] = uptime()
            self.on_news()
        return self._answers.get(key, uptime() > self._asked_at[key] + PATIENCE_S or None)

    def unanswered(self) -> list[str]:
        return [key for key in list(self._asked_at) if key not in self._answers][:256]

    def hear(self, reply: dict[str, Any]) -> None:
        if isinstance(answers := reply.get("claims"), dict):
            self._answers |= {key: bool(ours) for key, ours in answers.items() if key in self._asked_at}

    def forget(self, key: str) -> None:
        self._asked_at.pop(key, None)
        self._answers.pop(key, None)
