"""Granian puts no time limit on a request's body, so one machine that never finishes any could take every thread."""

import threading
from collections.abc import Callable, Iterable
from functools import lru_cache
from wsgiref.types import InputStream, StartResponse, WSGIApplication, WSGIEnvironment

from dashboard.access.proxies import is_trusted

READS_AN_ADDRESS = 16
_PATIENCE_S = 2


def limit_slow_senders(application: WSGIApplication) -> WSGIApplication:
    def limited(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if turns := _turns_of(environ["REMOTE_ADDR"]):
            environ["wsgi.input"] = _Body(environ["wsgi.input"], turns)
        return application(environ, start_response)

    return limited


@lru_cache(2**15)
def _turns_of(address: str) -> threading.Semaphore | None:
    return None if is_trusted(address) else threading.Semaphore(READS_AN_ADDRESS)


class _Body:
    def __init__(self, stream: InputStream, turns: threading.Semaphore) -> None:
        self._stream, self._turns = stream, turns

    def read(self, size: int) -> bytes:
        return self._in_turn(lambda: self._stream.read(size))

    def readline(self, size: int) -> bytes:
        return self._in_turn(lambda: self._stream.readline(size))

    def _in_turn(self, read: Callable[[], bytes]) -> bytes:
        if not self._turns.acquire(timeout=_PATIENCE_S):
            raise TimeoutError("Too many requests from this address have stopped halfway")
        try:
            return read()
        finally:
            self._turns.release()
