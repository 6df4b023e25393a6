import json
from importlib import import_module

import pytest
from click.testing import CliRunner

from dashboard.cli import main
from tests.dashboard.acting.conftest import _without_pauses, call, channel, enrol, node, receiver, rules  # noqa: F401


@pytest.fixture
def rankwatch(db, monkeypatch):
    for command in ("imports", "report", "retire"):
        monkeypatch.setattr(import_module(f"dashboard.cli.{command}"), "open_database", lambda: None)

    def run(*arguments, status=0):
        done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return json.loads(done.output) if "--json" in arguments else done.output

    return run
