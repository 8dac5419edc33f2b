"""Models that wrap a decoder, under `text_config`, with an image encoder."""

from collections.abc import Callable
from dataclasses import dataclass

from gpuyard.sizing.config import Config


@dataclass(frozen=True)
class Wrapper:
    decoder: str
    mlp_matrices: int
    projector: Callable[[Config, int], int]
    """From the encoder's config and the decoder's width, what joins the two."""
    patch_frames: int = 1


def _gemma(encoder: Config, hidden: int) -> int:
    patches = (encoder.size("image_size") // encoder.size("patch_size")) ** 2
    return encoder.size("hidden_size") * (hidden + patches)


def _mistral(encoder: Config, hidden: int) -> int:
    width = encoder.size("hidden_size")
    return 4 * width * width + hidden * (width + hidden)


def _qwen(encoder: Config, hidden: int) -> int:
    width = encoder.size("hidden_size")
    merged = width * encoder.size("spatial_merge_size", default=2) ** 2
    mergers = 1 + len(encoder.items("deepstack_visual_indexes"))
    positions = encoder.size("num_position_embeddings", default=0)
    return mergers * merged * (merged + hidden) + positions * width


WRAPPERS = {
    "gemma3": Wrapper("gemma3_text", 2, _gemma),
    "mistral3": Wrapper("mistral", 3, _mistral),
    "qwen2_5_vl": Wrapper("qwen2_5_vl_text", 3, _qwen, patch_frames=2),
    "qwen3_vl": Wrapper("qwen3_vl_text", 2, _qwen, patch_frames=2),
    "qwen3_vl_moe": Wrapper("qwen3_vl_moe_text", 2, _qwen, patch_frames=2),
}


def parameters(outer: Config, hidden: int) -> int:
    """Of the encoder and its projector, less their norms and biases."""
    wrapper = WRAPPERS.get(outer.text("model_type"))
    if not wrapper or not outer.flag("vision_config"):
        return 0
    encoder = outer.part("vision_config")
    width, inner = encoder.size("hidden_size"), encoder.size("intermediate_size")
    layer = width * (4 * width + wrapper.mlp_matrices * inner)
    patch = 3 * wrapper.patch_frames * encoder.size("patch_size") ** 2
    layers = encoder.size("num_hidden_layers", "depth")
    return layers * layer + patch * width + wrapper.projector(encoder, hidden)
