"""Puts times, quantities and ids into words."""

from datetime import UTC, datetime

from django import template
from django.utils import timezone
from django.utils.html import format_html

from triage.vocabulary import Action, Cause

register = template.Library()
MISSING = "\N{EN DASH}"
_KINDS = {
    "xid": "Xid",
    "sxid": "SXid",
    "nvlink": "NVLink",
    "pcie": "PCIe",
    "link": "Network link",
    "frame": "Stack frame",
    "log": "Unrecognised",
    **{kind: kind.upper() for kind in ("ecc", "nccl", "gpu", "cpu", "cuda", "nic", "oom")},
}


@register.filter
def when(time: datetime | str | None) -> str:
    """In UTC, until the browser puts it in the viewer's zone."""
    if not time:
        return MISSING
    utc = (datetime.fromisoformat(time) if isinstance(time, str) else time).astimezone(UTC)
    return format_html('<time datetime="{}">{} UTC</time>', utc.isoformat(), f"{utc:%Y-%m-%d %H:%M:%S}")


@register.filter
def utc(time: datetime) -> str:
    """For paper, which is read in another zone and another year."""
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


@register.filter
def ago(time: datetime | None) -> str:
    if not time:
        return "never"
    return format_html('<time datetime="{}" data-age>{} ago</time>', time.isoformat(), lasted(time))


@register.filter
def lasted(since: datetime, until: datetime | None = None) -> str:
    return duration(max(((until or timezone.now()) - since).total_seconds(), 0))


@register.filter
def duration(seconds: float) -> str:
    seconds = abs(seconds)
    for unit, size, least in (("d", 86400, 2), ("h", 3600, 2), ("min", 60, 1)):
        if seconds >= least * size:
            return f"{seconds // size:,.0f} {unit}"
    return f"{int(seconds)} s"


@register.filter
def amount(value: float | None, unit: str = "") -> str:
    """What was not read is a dash, never 0."""
    return f"{value:,.0f} {unit}".strip() if isinstance(value, int | float) else MISSING


@register.filter
def watts(value: float | None) -> str:
    for unit, size, decimals in (("MW", 1e6, 2), ("kW", 1e3, 1)):
        if value and value >= size:
            return f"{value / size:.{decimals}f} {unit}"
    return amount(value, "W")


@register.filter
def kwh(value: float) -> str:
    unit, size = next((one for one in (("GWh", 1e6), ("MWh", 1e3)) if value >= one[1]), ("kWh", 1))
    return f"{value / size:,.2f} {unit}"


@register.filter
def hours(value: float | None) -> str:
    if not isinstance(value, int | float):
        return MISSING
    return minutes(60 * value) if value < 1 else f"{value:.2f} h" if value < 100 else f"{value / 24:,.1f} d"


@register.filter
def minutes(value: float) -> str:
    return f"{60 * value:.0f} s" if value < 1.5 else f"{value:.0f} min" if value < 180 else f"{value / 60:,.1f} h"


@register.filter
def percent(share: float | None, decimals: int = 1) -> str:
    return f"{share:.{decimals}%}" if isinstance(share, int | float) else MISSING


@register.filter
def money(value: float | None, currency: str) -> str:
    return amount(value, currency)


@register.filter
def loss_label(cause: str | None) -> str:
    return Cause(cause).label if cause else "Starts after no incident"


@register.filter
def cause_label(cause: str) -> str:
    return Cause(cause).label


@register.filter
def action_label(action: str) -> str:
    return Action(action).label


@register.filter
def state_label(state: str) -> str:
    return {"node_fail": "Node failure", "timeout": "Time limit"}.get(state, state.replace("_", " ").capitalize())


@register.filter
def kind_label(kind: str) -> str:
    return _KINDS.get(kind, kind.capitalize())
