"""Xids of NVLink 5 that come from DCGM or NVML, without the words that say whether they were fatal."""

import pytest

from tests.dashboard.acting.conftest import call, enrol, node, rules  # noqa: F401
from tests.dashboard.batches import SLOTS, ago, run_triage, xid

# ruff: noqa: F811


def bare(node, code, source="dcgm"):
    return {"time": ago(0), "source": source, "gpu": node.uuid(), "text": f"Xid {code} reported by {source.upper()}"}


def verdicts(get):
    return [(incident["cause"], incident["action"]) for incident in get("incidents")]


@pytest.mark.parametrize("code", [144, 145, 146, 149, 150])
def test_a_bare_code_is_to_be_investigated_and_drains_nothing(node, get, code):
    node.send(logs=[bare(node, code)], readings=node.series("recovery_action", [0], ago(0)))
    assert (verdicts(get), get("drains")) == ([("gpu.nvlink", "investigate")], [])
    assert get("incidents")[0]["culprit"]["gpus"][0]["uuid"] == node.uuid()


@pytest.mark.parametrize("code", [147, 148])
def test_a_code_that_is_never_fatal_stays_noise(node, get, code):
    node.send(logs=[bare(node, code)])
    assert verdicts(get) == []


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("recovery", "action"), [(1, "reset_gpu"), (2, "reboot_node"), (5, "investigate")])
def test_the_drivers_recovery_action_decides_the_repair(node, get, order, recovery, action):
    batches = [{"logs": [bare(node, 145)]}, {"readings": node.series("recovery_action", [recovery], ago(0))}]
    for batch in batches[::order]:
        node.send(**batch)
    assert verdicts(get) == [("gpu.nvlink", action)]


def test_even_then_a_person_approves_the_drain(node, get, rules):
    rules('[automation]\nact = ["gpu"]')
    node.send(logs=[bare(node, 150)], readings=node.series("recovery_action", [1], ago(0)))
    assert [drain["state"] for drain in get("drains")] == ["proposed"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("pci", "severity", "expected"),
    [
        (SLOTS[0], "Nonfatal", []),
        (SLOTS[0], "Fatal", [("gpu.nvlink", "reset_gpu")]),
        (SLOTS[1], "Nonfatal", [("gpu.nvlink", "investigate")]),
    ],
)
def test_the_kernels_line_for_the_same_gpu_decides(node, get, order, pci, severity, expected):
    worded = xid(145, pci, f"RLW_RXPIPE {severity} XC0 i0 Link 13 (0x0409a0c2 0x00000008)")
    for line in [bare(node, 145, "nvml"), worded][::order]:
        node.send(logs=[line], sources={"kernel": {"state": "ok"}})
    run_triage(later_s=15)
    assert verdicts(get) == expected
