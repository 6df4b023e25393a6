import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dashboard.ingest import commit
from tests.rigs import eventually


class SlowStore:
    """Holds its first commit until it is let go."""

    def __init__(self):
        self.groups, self.let_go = [], threading.Event()

    def __call__(self, arrivals):
        self.groups.append(sorted(arrivals))
        self.let_go.wait(60)
        if "bad" in arrivals:
            raise ValueError("bad")
        return [one == "repeat" for one in arrivals]


def test_waiting_batches_share_a_commit_and_a_bad_one_fails_alone():
    shared = commit.SharedCommit(store := SlowStore())
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(shared.submit, "first")
        eventually(lambda: store.groups)
        new, repeat, bad = (pool.submit(shared.submit, name) for name in ("new", "repeat", "bad"))
        eventually(lambda: len(shared._open.items) == 3)
        assert not first.done()
        store.let_go.set()
    assert store.groups[:2] == [["first"], ["bad", "new", "repeat"]]
    assert (first.result(), new.result(), repeat.result(), type(bad.exception())) == (False, False, True, ValueError)


def test_a_batch_behind_a_stuck_commit_is_turned_away(monkeypatch):
    monkeypatch.setattr(commit, "PATIENCE_S", 0.01)
    shared = commit.SharedCommit(store := SlowStore())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(shared.submit, "first")
        eventually(lambda: store.groups)
        with pytest.raises(commit.Busy):
            shared.submit("turned away")
        store.let_go.set()
    shared.submit("later")
    assert store.groups == [["first"], ["later"]]


def test_on_a_crowded_server_readings_wait_for_more_and_a_log_line_does_not(monkeypatch):
    monkeypatch.setattr(commit, "_LULL_S", 60)
    shared = commit.SharedCommit(store := SlowStore())
    store.let_go.set()
    shared.submit("alone", can_wait=True)
    shared._is_crowded = True
    with ThreadPoolExecutor(2) as pool:
        for name in ("a", "b"):
            pool.submit(shared.submit, name, can_wait=True)
        eventually(lambda: len(shared._open.items) == 2)
        shared.submit("line")
    assert store.groups == [["alone"], ["a", "b", "line"]]
