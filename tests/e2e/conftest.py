from contextlib import ExitStack

import pytest

from tests.e2e.browser import complaints, page  # noqa: F401
from tests.e2e.stack import Server


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as stack:
        yield stack.prepared().start()


@pytest.fixture
def agent(server):
    """Starts agents that run until the test ends."""
    with ExitStack() as running:
        yield lambda *arguments, **options: running.enter_context(server.agent(*arguments, **options))
