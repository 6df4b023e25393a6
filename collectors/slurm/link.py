"""`rankwatch slurm`: the one link to the scheduler. It tells the server what has changed, and drains nodes."""

import json
import logging
import signal
import threading

from collectors.clock import uptime
from collectors.delivery.client import Client, Undelivered
from collectors.errors import SetupError
from collectors.slurm import listing, orders
from collectors.slurm.listing import Item

log = logging.getLogger(__name__)

REPEAT_ALL_S = 600
ITEMS_A_POST = 200


class Link:
    def __init__(self, client: Client, token: str) -> None:
        self._client, self._token = client, token
        self._config = listing.Config("", pings_nodes=False)
        self._told: dict[tuple[str, str], Item] = {}
        self._repeat_at = 0.0

    def update(self) -> None:
        if uptime() >= self._repeat_at:
            self._config = listing.config()
            self._repeat_at, self._told = uptime() + REPEAT_ALL_S, {}
        now = {("nodes", node.name): node.describe(self._config.pings_nodes) for node in listing.nodes()}
        now |= {("jobs", job["id"]): job for job in listing.jobs()}
        self._told = {key: item for key, item in self._told.items() if now.get(key) == item}
        news = [key for key in now if key not in self._told]
        # With no news it still posts once, which tells the server that what it knows is current.
        for start in range(0, max(len(news), 1), ITEMS_A_POST):
            keys = news[start : start + ITEMS_A_POST]
            items = {kind: [now[key] for key in keys if key[0] == kind] for kind in ("nodes", "jobs")}
            self._post("scheduler", {"cluster": self._config.cluster, **items})
            self._told |= {key: now[key] for key in keys}

    def take_orders(self) -> None:
        if given := self._post("scheduler/orders", {}).get("orders"):
            self._post("scheduler/outcomes", {"outcomes": list(orders.carry_out(given))})

    def _post(self, route: str, fields: Item) -> Item:
        reply = self._client.post(route, self._token, "application/json", json.dumps(fields).encode())
        if reply.status in (401, 403):
            raise SetupError(f"{reply.undelivered()} The link needs a token with the scheduler role.")
        if reply.status != 200:
            raise reply.undelivered()
        return reply.fields


def run(client: Client, token: str, interval_s: float, read_only: bool = False) -> None:
    """Until SIGTERM or SIGINT."""
    link, stopping, complaint = Link(client, token), threading.Event(), ""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    while not stopping.is_set():
        try:
            link.update()
            if not read_only:
                link.take_orders()
            complaint = ""
        except FileNotFoundError as error:
            raise SetupError(f"{error}. Run the link where Slurm's commands work.") from None
        except (OSError, Undelivered) as error:
            if str(error) != complaint:
                log.warning("%s Trying again.", complaint := str(error))
        stopping.wait(interval_s)
