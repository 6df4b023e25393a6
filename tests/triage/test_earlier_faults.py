"""In collected files too, a fault that only ends a process explains nothing that began, or went on, after it."""

from datetime import UTC, datetime

import pytest

from tests.triage.scenes import T0
from triage.api import diagnose

XID_31 = "NVRM: Xid (PCI:0000:1b:00): 31, pid=842, name=oob, MMU Fault: ENGINE GRAPHICS"
OOM_KILL = "Out of memory: Killed process 842 (oob) total-vm:301773920kB"
START = "using world size: 8, data-parallel-size: 8"
DEATH = "srun: error: n1: task 2: Segmentation fault (core dumped)"
each_process_fault = pytest.mark.parametrize(
    ("fault", "cause"), [(XID_31, "software.cuda"), (OOM_KILL, "software.host_oom")], ids=["Xid 31", "OOM kill"]
)


def stamp(seconds):
    return datetime.fromtimestamp(T0 + seconds, UTC).isoformat()


def steps(times):
    return {time: f"step {number} | loss 2.31 | 5.000 s/step" for number, time in enumerate(times)}


@pytest.fixture
def cause_of(tmp_path):
    def cause_of(fault, printed):
        """The kernel logs the fault at time 0."""
        (tmp_path / "n1.journal").write_text(f"{stamp(0)} n1 kernel: {fault}\n")
        (tmp_path / "train.log").write_text("".join(f"{stamp(time)} {text}\n" for time, text in printed.items()))
        return diagnose(tmp_path).cause

    return cause_of


@each_process_fault
@pytest.mark.parametrize(
    "printed",
    [{25: START, 45: DEATH}, {600: START, 660: DEATH}, steps(range(-20, 45, 5)) | {45: DEATH}],
    ids=["began just after", "began long after", "went on"],
)
def test_it_does_not_explain_a_later_failure(cause_of, fault, cause, printed):
    assert cause_of(fault, printed) == cause_of("clocksource: Switched to clocksource tsc", printed) != cause


@each_process_fault
@pytest.mark.parametrize(
    "printed",
    [{-25: START, 45: DEATH}, {45: DEATH}, steps(range(-20, 10, 5)) | {45: DEATH}],
    ids=["began before", "start unknown", "stopped with it"],
)
def test_it_explains_a_job_that_it_may_have_hit(cause_of, fault, cause, printed):
    assert cause_of(fault, printed) == cause


def test_a_fault_that_names_a_rank_allows_for_clocks_that_differ(cause_of):
    printed = {25: "[rank 2] host n1 local_rank 2 world_size 4 pid 842", 45: DEATH}
    assert cause_of(XID_31, printed) == "software.cuda"


def test_a_hardware_fault_from_before_the_job_still_explains_it(cause_of):
    fault = "NVRM: Xid (PCI:0000:1b:00): 79, GPU has fallen off the bus."
    assert cause_of(fault, {25: START, 45: DEATH}) == "gpu.fault"
