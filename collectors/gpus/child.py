"""What the process that calls a vendor's library does for any vendor. It prints one JSON object a line:

{"gpus": [...]}, once a second; {"xid": 79, "uuid": ...}; or {"error": ..., "no_driver": false}, before it exits.
"""

import ctypes
import json
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from collectors.clock import uptime
from collectors.gpus.device import Device

PATIENCE_S = 0.5

_output_lock = threading.Lock()


def say(**message: Any) -> None:
    with _output_lock:
        sys.stdout.write(json.dumps(message, separators=(",", ":")) + "\n")
        sys.stdout.flush()


def give_up(error: str, no_driver: bool = False) -> NoReturn:
    say(error=error, no_driver=no_driver)
    os._exit(1)


class Worker(threading.Thread):
    """Reads GPUs one after another, so that a hang is met on the GPU that causes it."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._rounds: queue.SimpleQueue[list[Device] | None] = queue.SimpleQueue()
        self._done: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.start()

    def run(self) -> None:
        while (waiting := self._rounds.get()) is not None:
            while True:
                try:
                    device = waiting.pop(0)
                except IndexError:
                    break
                device.read()
            self._done.put(None)

    def read(self, waiting: list[Device]) -> bool:
        """Take devices off the list and read them. False means that this worker is stuck, and ends once it is free."""
        self._rounds.put(waiting)
        while True:
            left = len(waiting)
            try:
                self._done.get(timeout=PATIENCE_S)
            except queue.Empty:
                if len(waiting) == left:
                    self._rounds.put(None)
                    return False
            else:
                return True


def report_for_ever(devices: Callable[[], list[Device]]) -> NoReturn:
    worker = Worker()
    while True:
        waiting = list(present := devices())
        while not worker.read(waiting):
            worker = Worker()  # a GPU admits one reader, so there is at most one stuck thread for each
        say(gpus=[device.take_report() for device in present])
        time.sleep(1 - uptime() % 1)


def settle_in() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals the whole service; the agent stops this in turn
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    threading.excepthook = lambda failure: give_up(repr(failure.exc_value))  # a dead worker would pass for a hung GPU
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # glibc would keep the megabytes that compiling the binding took
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> NoReturn:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)
