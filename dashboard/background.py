"""Work that waits on another system gets a thread of its own, so that it holds up no worker and no other such work."""

import logging
import threading
from collections.abc import Callable

from django.db import connections

logger = logging.getLogger(__name__)

_lock = threading.Lock()
_is_wanted_again: dict[str, bool] = {}  # by the name of each thread that runs


def in_background(name: str, work: Callable[[], object]) -> None:
    """If work of that name is under way in this process, it is done once more afterwards."""
    with _lock:
        is_running = name in _is_wanted_again
        _is_wanted_again[name] = True
    if not is_running:
        threading.Thread(target=_run, args=(name, work), name=name, daemon=True).start()


def _run(name: str, work: Callable[[], object]) -> None:
    while _take(name):
        try:
            work()
        except Exception:
            logger.exception("The work of %s failed. The next sweep takes it up.", name)
        connections.close_all()


def _take(name: str) -> bool:
    with _lock:
        if is_wanted := _is_wanted_again.pop(name):
            _is_wanted_again[name] = False
    return is_wanted
