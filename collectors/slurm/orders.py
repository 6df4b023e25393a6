"""Drains and resumes. A drain is ours while its reason bears our tag, and no other is ever touched."""

import logging
import re
from collections.abc import Iterator, Sequence

from collectors.commands import output_of
from collectors.slurm import listing
from collectors.slurm.listing import Item

log = logging.getLogger(__name__)


def carry_out(orders: Sequence[Item]) -> Iterator[Item]:
    nodes = {node["name"]: node for node in listing.nodes()}
    for order in orders:
        try:
            # To scontrol, `ALL` and `a,b` are many nodes. A name that sinfo lists is one.
            node, unknown = nodes.get(order["node"]), f"Slurm has no node called {order['node']}."
            result, detail = _carry_out(order, node) if node else ("unknown", unknown)
        except OSError as error:
            result, detail = "failed", str(error)
        yield {"id": order["id"], "verb": order["verb"], "result": result, "detail": detail[:500]}


def _carry_out(order: Item, node: Item) -> tuple[str, str]:
    tag, is_up = f"rankwatch: drain {order['id']} ", node["state"] == "up"
    # `check-node` fails the prolog of a node that is being drained, and Slurm may get there first.
    is_free = is_up or (order["verb"], node["state"], node["reason"]) == ("drain", "drain", "Prolog error")
    if not is_free and not node["reason"].startswith(tag):
        return "not_ours", f"Slurm has it as {node['state']} for another reason: {node['reason'] or 'none is given'}"
    if order["verb"] == "keep" and is_up:
        return "not_ours", "Somebody has resumed it in Slurm."
    if order["verb"] == "drain" and is_free:
        why = re.sub(r"[^\w ,.:/-]", " ", order["reason"])
        _update(node["name"], "State=DRAIN", f"Reason={tag}({why})")
    elif order["verb"] == "resume" and not is_up:
        if node["state"] == "reboot":
            return "failed", "Slurm is about to reboot it."
        _update(node["name"], "State=RESUME")
    return "done", ""


def _update(node: str, *changes: str) -> None:
    output_of("scontrol", "update", f"NodeName={node}", *changes)
    log.info("%s: %s", node, " ".join(changes))
