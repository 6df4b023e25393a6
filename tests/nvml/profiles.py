"""What each kind of GPU answers, in the units of rankwatch's signals. Whatever a profile omits is not supported."""

GEFORCE = {
    "model": "NVIDIA GeForce RTX 4090",
    "serial": "",
    "memory_mib": 24564,
    "temperature_c": 46,
    "power_w": 84.2,
    "power_limit_w": 450,
    "energy_j": 5_000_000,
    "sm_clock_mhz": 2520,
    "memory_clock_mhz": 10501,
    "clock_reasons": 0,
    "utilization_pct": 97,
    "memory_utilization_pct": 41,
    "memory_used_mib": 20_000,
    "pcie_generation": 4,
    "pcie_width": 16,
    "pcie_replays": 0,
    "xid_events": 1,
    "pid": 2**22 + 1,  # of no real process
}

_CLEAN = """
    ecc_corrected ecc_uncorrected ecc_corrected_lifetime ecc_uncorrected_lifetime ecc_dram_corrected
    ecc_dram_uncorrected ecc_sram_corrected ecc_sram_uncorrected ecc_dram_uncorrected_lifetime
    ecc_sram_uncorrected_lifetime sram_threshold_exceeded remapped_rows_corrected remapped_rows_uncorrected
    remap_pending remap_failed recovery_action nvlink_crc_errors nvlink_replays nvlink_recoveries
    pcie_corrected_errors pcie_nonfatal_errors pcie_fatal_errors
"""

H100 = {
    **{name: value for name, value in GEFORCE.items() if name != "serial"},
    **dict.fromkeys(_CLEAN.split(), 0),
    "model": "NVIDIA H100 80GB HBM3",
    "memory_mib": 81559,
    "mig": 0,
    "temperature_c": 59,
    "memory_temperature_c": 66,
    "power_w": 631.9,
    "power_limit_w": 700,
    "sm_clock_mhz": 1980,
    "memory_clock_mhz": 2619,
    "memory_used_mib": 72_000,
    "pcie_generation": 5,
    "nvlink_count": 18,
    "nvlink_state_field": 1,
    "nvlinks_up": 2**18 - 1,
}

MIG = {
    **{
        name: value
        for name, value in H100.items()
        if not any(part in name for part in ("utilization", "remap", "ram_"))
    },
    "mig": 1,
}
