"""How many bits a quantised checkpoint spends on a weight, its scales included."""

from dataclasses import dataclass

from gpuyard.diagnostics import quoted
from gpuyard.sizing.config import Config
from gpuyard.sizing.shape import ModelError

_MODELOPT = {"FP8": 8, "NVFP4": 4.5}


@dataclass(frozen=True)
class Packing:
    method: str
    bits: float
    spares_attention: bool


def of(config: Config) -> Packing | None:
    if not config.flag("quantization_config"):
        return None
    packing = config.part("quantization_config")
    method = packing.text("quant_method").lower()
    if (bits := _bits(method, packing)) is None:
        raise ModelError(f"unknown quantisation {quoted(method)}")
    spared = [
        name
        for key in ("modules_to_not_convert", "ignore")
        for name in map(str, packing.items(key))
    ]
    whole = any(name.rstrip("*.").endswith("self_attn") for name in spared)
    return Packing(method, bits, spares_attention=whole or method == "mxfp4")


def grouped(bits: int, group: int) -> float:
    """Each group has a 16-bit scale and a zero point. A whole row is no group worth counting."""
    return bits + (16 + bits) / group if group > 0 else bits


def _bits(method: str, packing: Config) -> float | None:
    match method:
        case "fp8" | "fbgemm_fp8":
            return 8
        case "mxfp4":
            return 4.25
        case "awq" | "gptq":
            group = packing.size("group_size", "q_group_size", default=128, least=-1)
            return grouped(packing.size("bits", "w_bit"), group)
        case "bitsandbytes":
            return 4.5 if packing.flag("load_in_4bit") else 8
        case "modelopt":
            return _MODELOPT.get(packing.text("quant_algo"))
        case "compressed-tensors":
            groups = packing.part("config_groups").values.values()
            schemes = [Config(group).part("weights") for group in groups]
            sizes = [
                (s.size("num_bits"), s.size("group_size", default=0, least=-1)) for s in schemes
            ]
            return max((grouped(*size) for size in sizes), default=None)
    return None
