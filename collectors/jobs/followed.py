"""One output file of a run, read with the rights of its user."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from collectors.batch import MAX_TEXT
from collectors.clock import uptime
from collectors.jobs.as_user import as_user
from collectors.jobs.files import Output
from collectors.jobs.inspector import Inspector
from collectors.jobs.pods import LOG_PREFIX
from collectors.jobs.runs import Run
from collectors.jobs.telling import Line, Selector, kind_of
from collectors.logs import sequence
from collectors.logs.follow import Chunk, FollowedFile
from collectors.source import LogLine

BACKLOG_BYTES = 2**20
CHUNKS_A_POLL = 16


class Followed:
    def __init__(self, run: Run, output: Output, position: dict[str, Any] | None) -> None:
        """Raises OSError if it cannot be opened. Whatever comes after this was written by the run that we watch."""
        self.run, self.output = run, output
        self.file = FollowedFile(output.path, position, BACKLOG_BYTES, output.open)
        self.is_ours = bool(position)  # this node reads it
        self._knows_its_past = output.is_fresh or bool(position and position["path"] == str(output.path))
        self._selector = Selector(uptime())
        with self._as_its_reader():
            self.file.open()

    def holds(self, output: Output) -> bool:
        """Under whatever name: rotation gives the file another."""
        return (output.device, output.inode) == (self.output.device, self.file.position()["inode"])

    def read(self) -> list[LogLine]:
        chunks: list[Chunk] = []
        with contextlib.suppress(OSError), self._as_its_reader():
            while len(chunks) < CHUNKS_A_POLL and (chunk := self.file.read()):
                chunks.append(chunk)
        if (pid := self.output.inspects) is not None:
            inspector = self.run.inspectors.setdefault(pid, Inspector())
            inspector.read(raw for chunk in chunks for _, raw in chunk.lines)
            return []
        return self._logs(self._selector.select([line for chunk in chunks for line in self._lines(chunk)], uptime()))

    def tail(self) -> list[LogLine]:
        return self._logs(self._selector.tail())

    def _as_its_reader(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self.output.is_a_containers else as_user(self.run.first.user)

    def _lines(self, chunk: Chunk) -> list[Line]:
        # The server drops a number that it has seen, and a job may print just what it did in its last attempt.
        origin = f"{self.run.id} {self.output.inode} {chunk.generation} ".encode()
        lines = []
        for offset, raw in chunk.lines:
            text = raw.decode(errors="replace")[:MAX_TEXT]
            text = LOG_PREFIX.sub("", text) if self.output.is_a_containers else text
            # Errors that were already there may be an earlier attempt's.
            if self._knows_its_past or offset >= chunk.old_bytes or kind_of(text) == "identity":
                lines.append(Line(sequence.derive(offset, origin + raw), text))
        return lines

    def _logs(self, lines: list[Line]) -> list[LogLine]:
        now, job, shared = time.time(), self.run.identity.job, self.output.is_shared or None
        return [LogLine(now, line.text, "job", line.seq, trusted=False, job=job, shared=shared) for line in lines]
