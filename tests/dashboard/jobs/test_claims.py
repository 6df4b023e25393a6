"""Who reads an output file that several nodes see."""

import pytest

from tests.dashboard.batches import FakeNode


@pytest.fixture
def nodes(node, clock):
    other, third = (FakeNode(node.client, name) for name in ("node-018", "node-019"))
    assert [ask(asker) for asker in (node, other)] == [(True, None), (False, None)]
    return node, other, third


def send(node, **fields):
    return node.post(node.batch(**fields)).json()


def ask(node):
    reply = send(node, claims=["file"])
    return reply["claims"]["file"], reply.get("bookmarks", {}).get("file")


def test_one_other_node_gets_a_dead_reader_s_file_and_its_place_in_it(nodes, clock):
    reader, other, third = nodes
    assert "claims" not in send(reader, bookmarks={"file": "7 100 0 0a"})
    clock.advance(40)
    assert ask(third) == (False, None)
    clock.advance(50)
    assert ask(other) == (True, "7 100 0 0a")
    assert ask(third) == (False, None)

    # The reader was only cut off. It is told to stop, and cannot move the bookmark.
    assert send(reader, bookmarks={"file": "7 200 0 0a"})["claims"] == {"file": False}
    assert ask(other) == (True, "7 100 0 0a")


def test_a_reader_that_is_heard_keeps_its_file_though_it_never_asks_again(nodes, clock):
    reader, other, _ = nodes
    for _ in range(20):
        send(reader)
        clock.advance(10)
        assert ask(other) == (False, None)


def test_an_outage_of_the_server_moves_no_file(nodes, clock):
    reader, other, _ = nodes
    for _ in range(2):
        clock.advance(600)
        assert ask(other) == (False, None)
        clock.advance(30)
        assert ask(other) == (False, None)
        send(reader)
    assert ask(reader) == (True, None)


def test_an_agent_that_was_stopped_hands_over_at_once(nodes):
    reader, other, _ = nodes
    send(reader, stopping=True)
    assert ask(other) == (True, None)
