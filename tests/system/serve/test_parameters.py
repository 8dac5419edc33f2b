"""Our counts, against the models that transformers builds on the meta device."""

from copy import deepcopy

import pytest

from gpuyard import catalog
from gpuyard.sizing import hub
from gpuyard.sizing.architectures import FAMILIES, shape_of
from gpuyard.sizing.vision import WRAPPERS

BUILT_IN = {
    entry["ids"][0]: entry["config"] for entry in catalog.data(hub.__file__, "models")["models"]
}
# One of each kind that is built in; the rest differ only in their numbers.
CHOSEN = (
    "meta-llama/Llama-3.1-8B-Instruct",
    "meta-llama/Llama-3.2-1B-Instruct",
    "Qwen/Qwen2.5-7B-Instruct",
    "Qwen/Qwen3-0.6B",
    "Qwen/Qwen3-32B",
    "Qwen/Qwen3-30B-A3B",
    "Qwen/Qwen3-VL-8B-Instruct",
    "mistralai/Mistral-7B-Instruct-v0.3",
    "mistralai/Mixtral-8x7B-Instruct-v0.1",
    "google/gemma-2-9b-it",
    "microsoft/phi-4",
    "openai/gpt-oss-20b",
    "deepseek-ai/DeepSeek-V3",
)
# The others, at transformers' own default sizes.
OTHERS = {
    "gemma": {},
    "gemma3_text": {},
    "granite": {},
    "olmo2": {},
    "qwen2_moe": {"decoder_sparse_step": 2},
    "gemma3": {
        "vision_config": {"hidden_size": 1152, "num_hidden_layers": 27, "vision_use_head": False}
    },
    "mistral3": {},
    "qwen2_5_vl": {"vision_config": {"hidden_size": 1280, "out_hidden_size": 8192}},
    "qwen3_vl_moe": {"vision_config": {"out_hidden_size": 2048}},
}


@pytest.fixture(scope="module")
def transformers():
    """Not at the top, where every worker would spend many seconds on it while collecting."""
    import transformers

    return transformers


def counted(transformers, config):
    import torch

    wrapped = config.model_type in WRAPPERS
    auto = (
        transformers.AutoModelForImageTextToText if wrapped else transformers.AutoModelForCausalLM
    )
    with torch.device("meta"):
        return sum(tensor.numel() for tensor in auto.from_config(config).parameters())


@pytest.mark.parametrize("model", CHOSEN)
def test_a_built_in_model(model, transformers):
    document = {key: value for key, value in BUILT_IN[model].items() if "quantization" not in key}
    expected = counted(transformers, transformers.AutoConfig.for_model(**deepcopy(document)))
    assert shape_of(BUILT_IN[model]).parameters == pytest.approx(expected, rel=0.001)


@pytest.mark.parametrize("kind", OTHERS)
def test_another_architecture(kind, transformers):
    config = transformers.AutoConfig.for_model(kind, **deepcopy(OTHERS[kind]))
    assert shape_of(config.to_dict()).parameters == pytest.approx(
        counted(transformers, config), rel=0.001
    )


def test_every_architecture_is_compared():
    compared = {BUILT_IN[model]["model_type"] for model in CHOSEN} | set(OTHERS)
    compared |= {WRAPPERS[kind].decoder for kind in compared & set(WRAPPERS)}
    assert {*FAMILIES, *WRAPPERS} - compared == {"kimi_k2"}  # DeepSeek's, under another name
