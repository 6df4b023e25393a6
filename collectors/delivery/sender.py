"""Empties the spool into the server."""

import logging
import random
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from collectors import batch
from collectors.clock import uptime
from collectors.delivery import refusals
from collectors.delivery.client import Client, Reply, Undelivered
from collectors.delivery.credentials import Credentials
from collectors.delivery.spool import Spool
from collectors.delivery.store import Gap, Kind, Parcel
from collectors.source import LogLine, Sink

log = logging.getLogger(__name__)

DEFAULT_INTERVAL_S = 10.0
SHORTEST_INTERVAL_S, LONGEST_INTERVAL_S = 0.1, 600
FIRST_BACKOFF_S, LONGEST_BACKOFF_S = 0.5, 30
REMINDER_S = 600
NEVER_ACCEPTED = (400, 413, 415, 422)
REFUSED = "Batch refused"
ADVICE = {401: "Give the agent a valid agent token.", 403: "Check the token's role and --node.", 404: "Check --server."}


class Sender(threading.Thread):
    def __init__(
        self, spool: Spool, client: Client, credentials: Credentials, sink: Sink, boot_id: str, refused: Path
    ) -> None:
        super().__init__(name="sender", daemon=True)
        self.interval_s = DEFAULT_INTERVAL_S
        self.on_new_interval: Callable[[], None] = lambda: None
        self.hear_replies: list[Callable[[dict[str, Any]], None]] = []
        self._spool = spool
        self._client = client
        self._credentials = credentials
        self._sink = sink
        self._boot_id = boot_id
        self._refused = refused
        self._finishing = threading.Event()
        self._telemetry_resumes_at = 0.0
        self._complaints: dict[str, float] = {}  # when each reason for the present outage was last logged

    def finish(self, patience_s: float) -> None:
        """Send what the server takes without a retry. The rest stays in the spool."""
        self._finishing.set()
        self._spool.filled.set()
        self.join(patience_s)

    def run(self) -> None:
        backoff_s = FIRST_BACKOFF_S
        while True:
            self._spool.filled.clear()
            last_round = self._finishing.is_set()
            try:
                while self._send_next():
                    backoff_s = FIRST_BACKOFF_S
            except Exception as error:
                self._complain(error)
                asked_s = error.retry_after_s if isinstance(error, Undelivered) else 0
                self._finishing.wait(0 if last_round else asked_s + random.uniform(backoff_s / 2, backoff_s))
                backoff_s = min(2 * backoff_s, LONGEST_BACKOFF_S)
            else:
                if not self._finishing.is_set():
                    self._spool.filled.wait()
            if last_round:
                return

    def _send_next(self) -> bool:
        entry = self._spool.next()
        if entry is None:
            return False
        pause_s = self._telemetry_resumes_at - uptime()
        if entry.parcel.kind == Kind.TELEMETRY and pause_s > 0 and not self._finishing.is_set():
            self._spool.filled.wait(pause_s)  # or until there is something that may be a fault
            self._spool.filled.clear()
            return True
        reply = self._post(entry.parcel)
        if reply.status == 401 and self._credentials.reject():
            reply = self._post(entry.parcel)
        if reply.status in NEVER_ACCEPTED:
            self._give_up(entry.parcel, reply)
        else:
            self._confirm(reply)
        self._spool.remove(entry)
        if gaps := self._spool.take_gaps():
            self._report([_gap_line(gap) for gap in gaps])
        return True

    def _post(self, parcel: Parcel) -> Reply:
        token = self._credentials.token()
        # The server corrects a batch by how far off `sent_at` is, so it must come from the clock that timed the batch.
        sent_at = parcel.booted_at + uptime() if parcel.boot_id == self._boot_id else time.time()
        return self._client.post("ingest", token, batch.CONTENT_TYPE, batch.stamp(parcel.body, sent_at))

    def _confirm(self, reply: Reply) -> None:
        if not 200 <= reply.status < 300:
            raise reply.undelivered(ADVICE.get(reply.status, ""))
        if not reply.fields:  # a proxy's sign-in page, say
            raise Undelivered("The answer does not come from a rankwatch server. Check --server.")
        if self._complaints:
            self._complaints.clear()
            log.info("The server takes batches again")
        for hear in self.hear_replies:
            hear(reply.fields)
        if isinstance(pause_s := reply.fields.get("pause_s"), (int, float)):
            self._telemetry_resumes_at = uptime() + min(pause_s, LONGEST_INTERVAL_S)
        asked = reply.fields.get("interval_s")
        if isinstance(asked, (int, float)) and asked > 0 and asked != self.interval_s:
            self.interval_s = min(max(asked, SHORTEST_INTERVAL_S), LONGEST_INTERVAL_S)
            self.on_new_interval()

    def _give_up(self, parcel: Parcel, reply: Reply) -> None:
        manifest = refusals.manifest_of(parcel.body)
        pieces = refusals.salvage(manifest)
        self._spool.put([parcel._replace(body=piece) for piece in pieces], {})
        being_halved = pieces and refusals.is_salvage(manifest)
        is_a_report = any(line["text"].startswith(REFUSED) for line in manifest.get("logs", []))  # or it never ends
        if not being_halved and not is_a_report:
            refusals.set_aside(self._refused, parcel.body)
            self._report([LogLine(time.time(), f"{REFUSED}: {reply.status} {reply.detail}", "agent")])

    def _report(self, lines: list[LogLine]) -> None:
        for line in lines:
            log.error("%s", line.text)
        self._sink.logs(lines)

    def _complain(self, error: Exception) -> None:
        now = uptime()
        self._complaints = {reason: at for reason, at in self._complaints.items() if now - at < REMINDER_S}
        if str(error) not in self._complaints:
            self._complaints[str(error)] = now
            log.warning("%s Batches wait in the spool.", error, exc_info=not isinstance(error, Undelivered))


def _gap_line(gap: Gap) -> LogLine:
    content = {Kind.LOGS: "log lines", Kind.HEALTH: "health changes"}.get(Kind(gap.kind), "telemetry")
    return LogLine(gap.since, f"Spool full: dropped {gap.batches} batches of {content}", "agent", until=gap.until)
