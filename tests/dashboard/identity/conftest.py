import pytest

from tests.dashboard.identity.machines import Machine


@pytest.fixture
def machine(client_with, clock):
    """A healthy node that has reported once."""
    machine = Machine(client_with("agent"), clock)
    machine.report()
    return machine


@pytest.fixture
def other(machine, clock):
    """A second node, which has not reported yet."""
    return Machine(machine.client, clock, "node-018")
