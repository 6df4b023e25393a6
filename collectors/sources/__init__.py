"""One source a file. To add one, subclass `Source` and list it here."""

from collectors.jobs.claims import Claims
from collectors.jobs.runs import Runs
from collectors.settings import Settings
from collectors.source import Sink, Source
from collectors.sources.bmc import Bmc
from collectors.sources.dcgm import Dcgm
from collectors.sources.fabric_manager import FabricManager
from collectors.sources.gpus import Gpus
from collectors.sources.host import Host
from collectors.sources.infiniband import InfiniBand
from collectors.sources.job_output import JobOutput
from collectors.sources.kernel import Kernel
from collectors.sources.power import Power
from collectors.sources.previous_boot import PreviousBoot
from collectors.sources.probes import Probes
from collectors.sources.ras import Ras


def all_sources(sink: Sink, settings: Settings, boot_id: str, runs: Runs, claims: Claims) -> list[Source]:
    """The source that knows the GPUs comes first."""
    return [
        Dcgm(sink, settings.dcgm_url, boot_id)
        if settings.dcgm_url
        else Gpus(sink, settings.state_dir, settings.sys_root, runs),
        Kernel(sink, boot_id, settings.kernel_log),
        PreviousBoot(sink, boot_id, [settings.sys_root / "fs/pstore", settings.pstore_archive]),
        FabricManager(sink, boot_id, settings.fabric_manager_log),
        InfiniBand(sink, settings.sys_root),
        Host(sink, settings.proc_root),
        Power(sink, settings.sys_root),
        Bmc(sink, settings.sys_root),
        Probes(sink, runs, settings.socket, settings.proc_root),
        JobOutput(sink, runs, claims, boot_id),
        Ras(sink, runs),
    ]
