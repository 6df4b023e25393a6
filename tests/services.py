"""Throwaway PostgreSQL and Redis servers. `python -m tests.services COMMAND...` runs a command against both."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg
import pytest
import redis

from tests.rigs import eventually, free_port, program


@contextmanager
def process(command, stop=signal.SIGTERM, **options):
    with subprocess.Popen(command, **options) as running:
        try:
            yield running
        finally:
            running.send_signal(stop)
            with suppress(subprocess.TimeoutExpired):
                running.wait(30)
            running.kill()


class Postgres:
    """`parent` is the folder to keep its files under."""

    def __init__(self, parent=None):
        self._parent, self._port = parent, free_port()
        self.url = f"postgres://rankwatch@127.0.0.1:{self._port}/postgres"

    def __enter__(self):
        initdb = postgres_program("initdb")
        self._folder, self._running = tempfile.TemporaryDirectory(dir=self._parent), ExitStack()
        self._options = {"cwd": self._folder.name, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # it refuses to run as root
            shutil.chown(self._folder.name, "nobody")
            self._options["user"] = "nobody"
        flags = ["-D", "data", "-U", "rankwatch", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([initdb, *flags], check=True, **self._options)
        self.start()
        return self

    def __exit__(self, *_):
        self._running.close()
        self._folder.cleanup()

    def start(self):
        command = [postgres_program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self._port), "-k", ""]
        self._process = self._running.enter_context(process(command, signal.SIGINT, **self._options))
        eventually(lambda: _answers(lambda: psycopg.connect(self.url).close()))

    def crash(self):
        """With no checkpoint, so that the next start has to recover."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()


def postgres_program(name):
    versioned = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    return program(name, "postgresql", path=os.pathsep.join([*versioned, os.environ["PATH"]]))


@contextmanager
def redis_server(port=None):
    port = port or free_port()
    command = [program("redis-server", "redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with process(command, stdout=subprocess.DEVNULL):
        eventually(lambda: _answers(redis.Redis("127.0.0.1", port).ping))
        yield f"redis://127.0.0.1:{port}/0"


def _answers(ask):
    with suppress(psycopg.OperationalError, redis.ConnectionError):
        ask()
        return True
    return False


if __name__ == "__main__":
    try:
        with Postgres() as postgres, redis_server() as redis_url:
            environment = os.environ | {"DATABASE_URL": postgres.url, "REDIS_URL": redis_url}
            sys.exit(subprocess.run(sys.argv[1:], env=environment).returncode)
    except pytest.skip.Exception as skipped:
        print(f"Skipped the run on PostgreSQL and Redis: it {skipped}")
