"""A slot that is empty after a reboot ends its GPU's fault. A GPU that is there and dead does not."""

import pytest

from tests.dashboard.batches import SLOTS, xid
from tests.dashboard.identity.machines import blamed, health_of, identity_line, init_failed, new_uuid
from tests.dashboard.pages.reading import text

MISSING = f"A GPU is missing on node-017 GPU {SLOTS[0]}."


def break_and_reboot(machine):
    """The first GPU falls off the bus, and does not answer after a reboot either."""
    machine.log(xid(79))
    dead, machine.fitted[0] = machine.fitted[0], None
    machine.report()
    machine.reboot()
    return dead


def unresolved(get):
    return [(incident["summary"], incident["action"]) for incident in get("incidents", status="open")]


@pytest.mark.parametrize("agent", ["says it is off the bus", "says only that it is lost", "does not list it"])
def test_an_empty_slot_ends_the_old_fault_and_the_gpu_is_missing(machine, get, viewer, agent):
    dead = break_and_reboot(machine)
    if agent == "says it is off the bus":
        machine.gpus[0]["on_bus"] = False
    elif agent == "does not list it":
        del machine.gpus[0]
    machine.report()
    machine.report()

    assert blamed(get("incidents")) == [("resolved", dead), ("open", None)]
    assert unresolved(get) == [(MISSING, "drain_node")]
    assert health_of(get("nodes/node-017")) == ["faulty", "healthy", "healthy", "healthy"]
    assert MISSING in text(viewer.get("/nodes/node-017/"))


@pytest.mark.parametrize("was_faulty", [True, False])
def test_a_gpu_that_goes_missing_counts_as_one_fault(machine, get, was_faulty):
    if was_faulty:
        machine.log(xid(79))
    machine.fitted[0] = None
    machine.reboot()
    machine.report()
    assert unresolved(get) == [(MISSING, "drain_node")]
    assert get("report")["fleet"]["faults"] == 1


def test_resolving_the_incident_accepts_the_smaller_node_for_good(machine, get, client_with):
    break_and_reboot(machine)
    machine.report()
    [missing] = get("incidents", status="open")
    client_with("operator").post(f"/api/v1/incidents/{missing['id']}/resolve", {}, "application/json")
    machine.report()
    machine.reboot()
    machine.report()
    assert (unresolved(get), health_of(get("nodes/node-017"))) == ([], ["healthy"] * 4)

    machine.fitted[1] = None
    machine.reboot()
    machine.report()
    assert unresolved(get) == [(MISSING.replace(SLOTS[0], SLOTS[1]), "drain_node")]


@pytest.mark.parametrize("is_reseated", [True, False])
def test_filling_the_slot_ends_it(machine, get, is_reseated):
    dead = break_and_reboot(machine)
    machine.report()
    assert unresolved(get) == [(MISSING, "drain_node")]
    machine.fitted[0] = dead if is_reseated else new_uuid()
    machine.reboot()
    machine.report()
    assert (unresolved(get), health_of(get("nodes/node-017"))) == ([], ["healthy"] * 5)


@pytest.mark.parametrize("witness", ["the agent", "the kernel"])
def test_a_gpu_that_is_there_and_stays_dead_keeps_its_fault(machine, get, witness):
    dead = break_and_reboot(machine)
    if witness == "the agent":
        machine.gpus[0]["on_bus"] = True
    else:
        machine.log(init_failed())
    machine.report()
    machine.report()

    assert blamed(get("incidents")) == [("open", dead)]
    assert health_of(get("nodes/node-017")) == ["faulty", "faulty", "healthy", "healthy", "healthy"]


def test_a_gpu_that_leaves_the_bus_with_no_reboot_is_lost_and_not_missing(machine, get):
    dead, machine.fitted[0] = machine.fitted[0], None
    machine.gpus[0]["on_bus"] = False
    machine.report()
    assert blamed(get("incidents")) == [("open", dead)]


def test_a_node_whose_only_gpus_are_gone_and_whose_driver_cannot_load(machine, get):
    machine.log(xid(79))
    machine.reboot()
    gone = [gpu | {"on_bus": False} for gpu in machine.gpus]
    machine.deliver(machine.batch(gpus=gone, sources={"nvml": {"state": "blind"}}))
    assert unresolved(get) == [(f"4 GPUs are missing on node-017 ({', '.join(SLOTS)}).", "drain_node")]


def test_gpus_that_get_new_addresses_are_not_missing(machine, get):
    machine.reboot()
    batch = machine.telemetry()
    machine.deliver(batch | {"gpus": [gpu | {"pci": f"0000:a{gpu['index']}:00.0"} for gpu in machine.gpus]})
    assert (get("incidents"), health_of(get("nodes/node-017"))) == ([], ["healthy"] * 5)


def test_a_gpu_that_was_moved_is_missing_in_one_node_and_healthy_in_the_other(machine, other, get):
    other.fitted[0], machine.fitted[0] = machine.fitted[0], None
    other.reboot()
    other.report()
    machine.reboot()
    machine.report()
    other.report()
    assert unresolved(get) == [(MISSING, "drain_node")]
    assert health_of(get("nodes/node-018")) == ["healthy"] * 5


def test_a_sender_with_a_batch_for_each_gpu_misses_none_after_a_reboot(machine, get):
    def report_each():
        batch = machine.telemetry()
        for gpu, reading in zip(batch["gpus"], batch["readings"], strict=True):
            machine.deliver(machine.batch(gpus=[gpu], readings=[reading]))

    machine.reboot()
    report_each()
    report_each()
    assert (get("incidents"), health_of(get("nodes/node-017"))) == ([], ["healthy"] * 5)

    del machine.gpus[0]
    machine.fitted[0] = None
    machine.reboot()
    report_each()
    report_each()
    assert unresolved(get) == [(MISSING, "drain_node")]


@pytest.mark.parametrize("is_logged_first", [True, False])
def test_a_replacement_in_another_slot_leaves_no_gpu_missing(machine, get, is_logged_first):
    machine.reboot()
    new = {"uuid": new_uuid(), "pci": "0000:9a:00.0"}
    if is_logged_first:
        machine.log(identity_line(new["uuid"], "0000:9a:00"))
    for _ in range(2):
        machine.clock.advance(10)
        machine.gpus[0] = new
        machine.deliver(machine.batch(readings=machine.readings()))
    assert (get("incidents"), health_of(get("nodes/node-017"))) == ([], ["healthy"] * 5)
