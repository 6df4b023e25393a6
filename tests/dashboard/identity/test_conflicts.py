"""Two nodes that report one UUID, and two machines that report one name."""

import pytest
from django.conf import settings

from tests.dashboard.batches import SLOTS, ago, xid
from tests.dashboard.identity.machines import Machine, blamed, health_of, new_uuid
from tests.dashboard.pages.reading import text

HEALTHY = ["healthy"] * 5
FIRST_GPU_FAULTY = ["faulty", "faulty", "healthy", "healthy", "healthy"]


def conflicts(get):
    """The kinds of conflict of each node that has any."""
    found = {node["name"]: [conflict["kind"] for conflict in node.get("conflicts", [])] for node in get("nodes")}
    return {name: kinds for name, kinds in found.items() if kinds}


def take_turns(*machines, rounds=2):
    for _ in range(rounds):
        for machine in machines:
            machine.report()


def report_alone(machine):
    """Until every other machine counts as silent."""
    for _ in range(2):
        machine.clock.advance(settings.SILENT_AFTER.total_seconds() / 2)
        machine.report()


@pytest.fixture
def clone(machine, other):
    """Another node, whose first GPU has the UUID of the first node's."""
    other.gpus[0]["uuid"] = other.fitted[0] = machine.uuid()
    return other


@pytest.fixture
def namesake(machine, clock):
    """Another machine under the first one's name."""
    return Machine(machine.client, clock, machine.name)


def test_one_uuid_on_two_nodes_is_shown(machine, clone, get, viewer):
    take_turns(clone, machine, rounds=1)

    assert conflicts(get) == {"node-017": ["uuid"], "node-018": ["uuid"]}
    [conflict] = get("nodes/node-017")["conflicts"]
    assert (conflict["gpus"], conflict["nodes"]) == ([machine.uuid()], ["node-018"])
    assert [health_of(node) for node in get("nodes")] == [HEALTHY, HEALTHY]
    for page in ("/nodes/node-017/", f"/gpus/{machine.uuid()}/", f"/gpus/{machine.uuid()}/dossier/"):
        assert "at the same time" in text(viewer.get(page))
    assert "2 nodes have an identity conflict" in text(viewer.get("/"))
    assert text(viewer.get("/nodes/?q=identity+conflict")).count("node-01") == 2


@pytest.mark.parametrize("is_first_faulty", [True, False])
@pytest.mark.parametrize("is_fault_older", [True, False])
def test_a_fault_stays_on_its_own_node_whoever_shares_the_uuid(machine, clone, get, is_first_faulty, is_fault_older):
    faulty, sound = (machine, clone) if is_first_faulty else (clone, machine)
    if not is_fault_older:
        take_turns(clone, machine)
    faulty.report()
    faulty.log(xid(48))
    for _ in range(3):
        sound.report()
        assert health_of(get(f"nodes/{sound.name}")) == HEALTHY
        faulty.report()
    assert health_of(get(f"nodes/{faulty.name}")) == FIRST_GPU_FAULTY


def test_a_gpu_that_dies_under_a_shared_uuid_has_not_moved(machine, clone, get):
    take_turns(clone, machine)
    machine.log(xid(79))
    machine.fitted[0] = None
    take_turns(machine, clone)
    clone.reboot()
    take_turns(clone, machine)

    assert [health_of(node) for node in get("nodes")] == [FIRST_GPU_FAULTY, HEALTHY]
    assert [incident["status"] for incident in get("incidents")] == ["open"]


def test_a_node_that_was_cut_off_gets_its_gpu_back_from_the_clone(machine, clone, get, clock):
    clock.advance(300)
    clone.report()
    assert len(get("nodes/node-017")["gpus"]) == 3
    take_turns(machine, clone)
    assert conflicts(get) == {"node-017": ["uuid"], "node-018": ["uuid"]}
    assert ([health_of(node) for node in get("nodes")], get("incidents")) == ([HEALTHY, HEALTHY], [])


@pytest.mark.parametrize("ending", ["a new uuid", "silence"])
def test_a_shared_uuid_clears_by_itself(machine, clone, get, ending):
    take_turns(clone, machine)
    assert conflicts(get)
    if ending == "a new uuid":
        clone.fitted[0] = new_uuid()
        take_turns(clone, machine)
    else:
        report_alone(machine)
    assert (conflicts(get), health_of(get("nodes/node-017"))) == ({}, HEALTHY)


def test_a_saved_inventory_in_a_copied_disk_image_takes_no_gpu_away(machine, other, get):
    other.gpus = machine.gpus
    other.log(xid(13))
    other.report()
    machine.report()
    assert [[gpu["uuid"] for gpu in node["gpus"]] for node in get("nodes")] == [machine.fitted, other.fitted]


@pytest.mark.parametrize("down_s", [600, 5])
def test_a_gpu_that_really_moved_is_no_conflict_and_takes_its_fault_along(machine, clone, get, down_s):
    machine.log(xid(64))
    spooled = machine.telemetry()
    clone.reboot(down_s, up_s=5)
    clone.report()
    machine.deliver(spooled)
    clone.report()
    assert conflicts(get) == {}
    report_alone(clone)
    assert health_of(get("nodes/node-018")) == FIRST_GPU_FAULTY
    assert len(get("nodes/node-017")["gpus"]) == 3


def test_one_name_on_two_machines_is_shown(machine, namesake, get, viewer):
    take_turns(namesake, machine)

    node = get("nodes/node-017")
    assert [(conflict["kind"], conflict["gpus"]) for conflict in node["conflicts"]] == [("name", namesake.fitted)]
    assert (node["health"], [gpu["uuid"] for gpu in node["gpus"]]) == ("unknown", machine.fitted)
    assert namesake.boot_id in text(viewer.get("/nodes/node-017/"))
    assert "1 node has an identity conflict" in text(viewer.get("/"))


@pytest.mark.parametrize(("first_is_silent", "expected"), [(False, {"node-017": ["name"]}), (True, {})])
def test_a_namesake_that_is_refused_enrolment_is_shown(machine, get, clock, first_is_silent, expected):
    def enrol(secret):
        return machine.client.post("/api/v1/enrol", {"node": machine.name, "token": secret * 32}, "application/json")

    assert enrol("a").status_code == 200
    if first_is_silent:  # it was reimaged
        clock.advance(600)
    assert enrol("b").status_code == 409
    assert conflicts(get) == expected


@pytest.mark.parametrize("unsaid", [{}, {"booted_at": None}, {"booted_at": None, "boot_id": None, "created_at": None}])
def test_a_namesake_does_not_resolve_a_dead_gpus_incident(machine, namesake, get, unsaid):
    machine.log(xid(79))
    dead, machine.fitted[0] = machine.fitted[0], None
    machine.report()
    namesake.booted_at = ago(15)
    for _ in range(3):
        namesake.report(**unsaid)
        machine.report()
    assert blamed(get("incidents")) == [("open", dead)]
    assert health_of(get("nodes/node-017")) == FIRST_GPU_FAULTY


def test_a_namesake_does_not_take_the_name_while_the_faulty_machine_reboots(machine, namesake, get):
    machine.log(xid(64))
    take_turns(namesake, machine)
    report_alone(namesake)
    machine.reboot(down_s=0)
    take_turns(machine, namesake)
    assert blamed(get("incidents")) == [("open", machine.uuid())]


def test_a_namesakes_lines_are_kept_and_blame_nothing_until_the_name_is_its_own(machine, namesake, get):
    namesake.log(xid(79, SLOTS[1]))
    take_turns(machine, namesake)
    assert get("incidents") == []
    assert [event["gpu"] for event in get("events")] == [None]

    report_alone(namesake)
    assert (conflicts(get), blamed(get("incidents"))) == ({}, [("open", namesake.uuid(1))])


@pytest.mark.parametrize("says_goodbye", [True, False])
def test_a_shared_name_clears_when_the_namesake_goes(machine, namesake, get, says_goodbye):
    take_turns(namesake, machine)
    assert conflicts(get)
    namesake.report(stopping=says_goodbye)
    if not says_goodbye:
        report_alone(machine)
    assert (conflicts(get), health_of(get("nodes/node-017"))) == ({}, HEALTHY)


def test_a_full_clone_is_known_by_two_boots_that_both_go_on(machine, namesake, get):
    namesake.gpus, namesake.fitted = machine.gpus, machine.fitted
    take_turns(namesake, machine)
    assert conflicts(get) == {"node-017": ["name"]}


@pytest.mark.parametrize("old_clock_ahead_s", [0, 3600])
def test_a_reboot_whose_spool_comes_late_is_no_conflict(machine, get, old_clock_ahead_s):
    spool = [machine.telemetry(), machine.batch(logs=[xid(13)]), machine.telemetry()]
    machine.reboot(down_s=5, up_s=5)
    machine.report()
    for batch in spool:
        machine.deliver(batch | {"created_at": batch["created_at"] + old_clock_ahead_s})
        machine.report()
        assert conflicts(get) == {}
    node = get("nodes/node-017")
    assert (node["boot_id"], health_of(node), len(get("incidents"))) == (machine.boot_id, HEALTHY, 1)


def test_a_machine_that_replaces_another_is_no_conflict(machine, namesake, get):
    namesake.reboot(down_s=5, up_s=5)
    namesake.report()
    assert (conflicts(get), [gpu["uuid"] for gpu in get("nodes/node-017")["gpus"]]) == ({}, namesake.fitted)
