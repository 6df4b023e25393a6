"""Every reading that rankwatch knows by name. The names are stored, so they never change."""

from __future__ import annotations

from enum import Enum, IntEnum
from typing import NamedTuple

HOST = "host"
PORT_PREFIX = "port:"


def port_device(adapter: str, port: int | str) -> str:
    return f"{PORT_PREFIX}{adapter}/{port}"


class Kind(Enum):
    GAUGE = "gauge"
    COUNTER = "counter"  # only rises, until a reset
    STATE = "state"  # a flag or a code
    MASK = "mask"  # one meaning a bit


class Signal(NamedTuple):
    kind: Kind
    meaning: str
    decimals: int = 0  # the precision that the agent keeps


class GpuState(IntEnum):
    ANSWERS = 0
    LOST = 1
    HUNG = 2
    NEEDS_RESET = 3
    FAILS = 4


GPU_SIGNALS = {
    "gpu_state": Signal(Kind.STATE, "0 answers, 1 lost, 2 a call hangs, 3 needs a reset, 4 calls fail"),
    "temperature_c": Signal(Kind.GAUGE, "Core temperature"),
    "memory_temperature_c": Signal(Kind.GAUGE, "Memory temperature"),
    "power_w": Signal(Kind.GAUGE, "Power draw", decimals=1),
    "power_limit_w": Signal(Kind.GAUGE, "Enforced power limit"),
    "energy_j": Signal(Kind.COUNTER, "Energy since the driver loaded"),
    "sm_clock_mhz": Signal(Kind.GAUGE, "SM clock"),
    "memory_clock_mhz": Signal(Kind.GAUGE, "Memory clock"),
    "clock_reasons": Signal(Kind.MASK, "Why the clocks are held down: NVML's clock-event reasons"),
    "utilization_pct": Signal(Kind.GAUGE, "Share of time in which a kernel ran"),
    "memory_utilization_pct": Signal(Kind.GAUGE, "Share of time in which memory was read or written"),
    "memory_used_mib": Signal(Kind.GAUGE, "Memory in use"),
    "ecc_corrected": Signal(Kind.COUNTER, "Corrected ECC errors since the last reset"),
    "ecc_uncorrected": Signal(Kind.COUNTER, "Uncorrectable ECC errors since the last reset"),
    "ecc_corrected_lifetime": Signal(Kind.COUNTER, "Corrected ECC errors in the GPU's life"),
    "ecc_uncorrected_lifetime": Signal(Kind.COUNTER, "Uncorrectable ECC errors in the GPU's life"),
    "ecc_dram_corrected": Signal(Kind.COUNTER, "Corrected DRAM errors since the last reset"),
    "ecc_dram_uncorrected": Signal(Kind.COUNTER, "Uncorrectable DRAM errors since the last reset"),
    "ecc_sram_corrected": Signal(Kind.COUNTER, "Corrected SRAM errors since the last reset"),
    "ecc_sram_uncorrected": Signal(Kind.COUNTER, "Uncorrectable SRAM errors since the last reset"),
    "ecc_dram_uncorrected_lifetime": Signal(Kind.COUNTER, "Uncorrectable DRAM errors in the GPU's life"),
    "ecc_sram_uncorrected_lifetime": Signal(Kind.COUNTER, "Uncorrectable SRAM errors in the GPU's life"),
    "sram_threshold_exceeded": Signal(Kind.STATE, "1 once SRAM errors have passed NVIDIA's limit for replacement"),
    "remapped_rows_corrected": Signal(Kind.COUNTER, "Rows remapped for corrected errors"),
    "remapped_rows_uncorrected": Signal(Kind.COUNTER, "Rows remapped for uncorrectable errors"),
    "remap_pending": Signal(Kind.STATE, "1 while a remap waits for a reset"),
    "remap_failed": Signal(Kind.STATE, "1 once a remap has failed"),
    "retired_pages_corrected": Signal(Kind.COUNTER, "Pages retired for repeated single-bit errors"),
    "retired_pages_uncorrected": Signal(Kind.COUNTER, "Pages retired for double-bit errors"),
    "retirement_pending": Signal(Kind.STATE, "1 while a page retirement waits for a reset"),
    "recovery_action": Signal(Kind.STATE, "The recovery that the driver asks for, as NVML numbers it; 0 is none"),
    "nvlinks_up": Signal(Kind.MASK, "Bit N is set while NVLink N is active or asleep"),
    "nvlink_crc_errors": Signal(Kind.COUNTER, "NVLink CRC or symbol errors, over all links"),
    "nvlink_replays": Signal(Kind.COUNTER, "NVLink replays, over all links"),
    "nvlink_recoveries": Signal(Kind.COUNTER, "NVLink recoveries, over all links"),
    "pcie_generation": Signal(Kind.GAUGE, "PCIe generation; an idle GPU drops to 1"),
    "pcie_width": Signal(Kind.GAUGE, "PCIe lanes"),
    "pcie_replays": Signal(Kind.COUNTER, "PCIe replays"),
    "pcie_corrected_errors": Signal(Kind.COUNTER, "Corrected PCIe errors"),
    "pcie_nonfatal_errors": Signal(Kind.COUNTER, "Non-fatal PCIe errors"),
    "pcie_fatal_errors": Signal(Kind.COUNTER, "Fatal PCIe errors"),
}

PORT_SIGNALS = {
    "port_up": Signal(Kind.STATE, "1 while the port is active"),
    "port_rate_gbps": Signal(Kind.GAUGE, "Link rate", decimals=1),
    "port_link_downed": Signal(Kind.COUNTER, "Times that the link dropped"),
    "port_link_recoveries": Signal(Kind.COUNTER, "Times that the link retrained without dropping"),
    "port_symbol_errors": Signal(Kind.COUNTER, "Symbol errors"),
    "port_receive_errors": Signal(Kind.COUNTER, "Packets received with an error"),
    "port_integrity_errors": Signal(Kind.COUNTER, "Local link integrity errors"),
    "port_transmit_discards": Signal(Kind.COUNTER, "Packets dropped before sending"),
    "port_transmit_wait": Signal(Kind.COUNTER, "Ticks spent waiting for credit"),
    "port_transmitted_mib": Signal(Kind.COUNTER, "Data sent"),
    "port_received_mib": Signal(Kind.COUNTER, "Data received"),
    "port_ack_timeouts": Signal(Kind.COUNTER, "Acknowledgements that timed out"),
    "port_sequence_errors": Signal(Kind.COUNTER, "Packet sequence errors"),
}

HOST_SIGNALS = {
    "power_w": Signal(Kind.GAUGE, "Power draw of the whole node"),
    "cpu_pct": Signal(Kind.GAUGE, "CPU in use, over all cores"),
    "iowait_pct": Signal(Kind.GAUGE, "CPU time spent waiting for I/O"),
    "memory_used_mib": Signal(Kind.GAUGE, "Memory in use"),
    "memory_total_mib": Signal(Kind.GAUGE, "Memory installed"),
    "disk_used_pct": Signal(Kind.GAUGE, "How full the fullest local filesystem is"),
}


def signals_of(device: str) -> dict[str, Signal]:
    """A device is the host, a network port or a GPU's UUID."""
    if device == HOST:
        return HOST_SIGNALS
    return PORT_SIGNALS if device.startswith(PORT_PREFIX) else GPU_SIGNALS
