import time

import pytest

from tests.e2e.browser import XID_79, batch
from tests.receiver import receiving


@pytest.fixture
def receiver():
    with receiving() as running:
        yield running


def admin(server, route, method="POST", **body):
    answer = server.request(method, route, "admin", json=body or None)
    assert answer.is_success, answer.text
    return answer.json()


def add_channel(server, url, kind="webhook", **more):
    return admin(server, "channels", **{"name": url, "kind": kind, "url": url, **more})


def act_on_gpus(server, more=""):
    admin(server, "rules", "PUT", text=f'[automation]\nact = ["gpu"]\n{more}')


def xid_79(node):
    return batch(node, logs=[{"time": time.time(), "text": XID_79}])
