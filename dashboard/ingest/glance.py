"""What ingest takes from a block on its way past: the latest readings, and whether triage should look at it."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from collectors.signals import PORT_SIGNALS
from dashboard.digest import digest
from dashboard.fleet.latest import SIGNALS, Latest
from dashboard.telemetry.layout import FORMS_KEPT, Form
from dashboard.telemetry.table import Ints, Table
from triage.readings import WATCHED_SIGNALS, is_alarming
from triage.readings.conditions import ALARMING_CLOCK_REASONS

_LEAST = np.iinfo(np.int64).min
CHANGING = 0
_PORT_BITS = 2**32 - 1


def latest_readings(table: Table) -> dict[str, Latest]:
    devices, rows, exists = _grid(table.layout.form)
    last = len(table.times_ms) - 1 - table.present[rows, ::-1].argmax(axis=2)
    is_read = table.present[rows, last] & exists
    times_ms = table.times_ms[last].max(axis=1, where=is_read, initial=-1).tolist()
    values = (table.values[rows, last] / table.layout.form.divisors[rows]).astype(object)
    values[~is_read] = None
    return {
        table.layout.devices[device]: Latest(time_ms / 1000, *own)
        for device, time_ms, own in zip(devices, times_ms, values.tolist(), strict=True)
        if time_ms >= 0
    }


def watched_digest(table: Table, previous: int) -> int:
    """A fingerprint of the signals that the rules watch, or CHANGING. While it stays the same, triage can sleep.

    Idle GPUs are not read in every batch, so they have a half of it that is then kept from the previous one.
    """
    rows, masks, of_ports = _watched(table.layout.form)
    values, present = table.values[rows] & masks, table.present[rows]
    highest = values.max(axis=1, where=present, initial=_LEAST, keepdims=True)
    if ((values != highest) & present).any():
        return CHANGING
    ports = digest(highest[of_ports].tobytes()) ^ table.layout.digest
    gpus = previous if _are_gpus_unread(table) else digest(highest[~of_ports].tobytes()) ^ table.layout.digest
    return (gpus & ~_PORT_BITS) | (ports & _PORT_BITS)


def _are_gpus_unread(table: Table) -> bool:
    """Our agent gives a state with every reading of a GPU. Whatever else such a block has of them is a repeat."""
    states = table.present[table.layout.form.rows(("gpu_state",))]
    return len(states) > 0 and not states.any()


def shows_an_alarm(table: Table) -> bool:
    """In watched signals that stand still."""
    form = table.layout.form
    rows = form.rows(WATCHED_SIGNALS)
    values = table.values[rows].max(axis=1) / form.divisors[rows]
    alike = set(zip(form.signal_of[rows].tolist(), values.tolist(), strict=True))
    return any(is_alarming(form.signals[signal][0], value) for signal, value in alike)


@lru_cache(maxsize=FORMS_KEPT)
def _grid(form: Form) -> tuple[list[int], NDArray[np.intp], NDArray[np.bool_]]:
    """The devices that have any of the signals, and for each of those and each signal, its row if there is one."""
    devices = np.unique(form.device_of[form.rows(SIGNALS)])
    rows = np.full((len(devices), len(SIGNALS)), -1)
    for column, signal in enumerate(SIGNALS):
        own = form.rows((signal,))
        rows[np.searchsorted(devices, form.device_of[own]), column] = own
    return devices.tolist(), rows, rows >= 0


@lru_cache(maxsize=FORMS_KEPT)
def _watched(form: Form) -> tuple[NDArray[np.intp], Ints, NDArray[np.bool_]]:
    """The rows, the bits of each that matter, and which of them are a port's."""
    rows = form.rows(WATCHED_SIGNALS)
    masks = np.where(np.isin(rows, form.rows(("clock_reasons",))), int(ALARMING_CLOCK_REASONS), -1)[:, None]
    return rows, masks, np.isin(rows, form.rows(frozenset(PORT_SIGNALS)))
