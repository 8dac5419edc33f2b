"""What each GPU can do, and how much memory it has where no catalog says."""

from gpuyard.catalog import Machine

MIB = 2**20
GIB = 2**30

# Compute capability of those that lack bfloat16, which came with 8.0.
_OLD = {"K80": 3.7, "M60": 5.2, "P100": 6.0, "P4": 6.1, "P40": 6.1, "V100": 7.0}
_OLD |= dict.fromkeys(("T4", "T4G"), 7.5)
# For a machine that the spec describes only by `gpus`. Of two sizes, the smaller.
_MEMORY_MIB = {
    **dict.fromkeys(("T4", "V100"), 16_384),
    **dict.fromkeys(("L4", "A10", "A10G"), 22_888),
    **dict.fromkeys(("L40", "L40S", "A40"), 45_776),
    **dict.fromkeys(("A100-80GB", "H100"), 81_920),
    "A100": 40_960,
    "RTX-PRO-6000": 98_304,
    "H200": 144_384,
    "B200": 183_359,
    "B300": 275_040,
}


def memory(machine: Machine) -> int:
    """Bytes in one GPU, or 0 where that is not known."""
    return (machine.gpu_memory_mib or _MEMORY_MIB.get(machine.gpu or "", 0)) * MIB


def has_bfloat16(machine: Machine) -> bool:
    return machine.gpu not in _OLD


def runs_cuda_13(machine: Machine) -> bool:
    return _OLD.get(machine.gpu or "", 8) >= 7.5
