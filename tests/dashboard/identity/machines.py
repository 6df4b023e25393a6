"""A machine that can be rebooted and have its GPUs changed, and that words its batches as the agent does."""

from uuid import uuid4

from tests.dashboard.batches import SLOTS, FakeNode, ago, run_triage

LOST = 1


class Machine(FakeNode):
    """`gpus` is what its agent lists. As with the agent's saved inventory, that changes only when a GPU answers."""

    def __init__(self, client, clock, name="node-017"):
        super().__init__(client, name)
        self.clock, self.boot_id, self.booted_at = clock, uuid4().hex, ago(86400)
        self.gpus = [gpu | {"uuid": new_uuid()} for gpu in self.gpus]
        self.fitted = [gpu["uuid"] for gpu in self.gpus]  # the GPU that answers from each slot, or None

    def reboot(self, down_s=600, up_s=30):
        self.clock.advance(down_s)
        self.boot_id, self.booted_at = uuid4().hex, ago(0)
        self.clock.advance(up_s)

    def batch(self, **more):
        return super().batch(**{"created_at": ago(0), "booted_at": self.booted_at} | more)

    def telemetry(self, **more):
        """A batch of readings, ten seconds on. A GPU that is listed and does not answer is lost."""
        self.clock.advance(10)
        answering = [
            {"uuid": uuid, "pci": f"{SLOTS[index]}.0", "index": index, "model": "H100"}
            for index, uuid in enumerate(self.fitted)
            if uuid
        ]
        taken = {gpu["pci"] for gpu in answering}
        lost = [gpu for gpu in self.gpus if gpu["uuid"] not in self.fitted and gpu["pci"] not in taken]
        self.gpus = sorted(answering + lost, key=lambda gpu: gpu["pci"])
        readings = [{"gpu": gpu["uuid"], "time": ago(0), "gpu_state": 0, "temperature_c": 60} for gpu in answering]
        readings += [{"gpu": gpu["uuid"], "time": ago(0), "gpu_state": LOST} for gpu in lost]
        return self.batch(readings=readings, **more)

    def deliver(self, *batches):
        for batch in batches:
            response = self.post(batch | {"sent_at": ago(0)})
            assert response.status_code == 200, response.content
            run_triage()

    def report(self, **more):
        self.deliver(self.telemetry(**more))

    def log(self, *lines):
        self.clock.advance(1)
        self.deliver(self.batch(logs=list(lines)))


def new_uuid():
    return f"GPU-{uuid4()}"


def identity_line(uuid, pci=SLOTS[0], **more):
    return {"time": ago(0), "text": f"NVRM: GPU at PCI:{pci}: {uuid}", **more}


def init_failed(pci=SLOTS[0]):
    return {"time": ago(0), "text": f"NVRM: GPU {pci}.0: RmInitAdapter failed! (0x24:0x72:1568)"}


def blamed(incidents):
    """The status of each incident, oldest first, and the UUIDs that it names."""
    oldest_first = sorted(incidents, key=lambda incident: incident["id"])
    return [(incident["status"], *(gpu["uuid"] for gpu in incident["culprit"]["gpus"])) for incident in oldest_first]


def health_of(node):
    """The node's health, and then that of each GPU."""
    return [node["health"], *(gpu["health"] for gpu in node["gpus"])]
