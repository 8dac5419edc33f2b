"""The speed estimates: against published measurements, and against what physics demands."""

import gzip
import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard import clouds
from gpuyard.catalog import Machine
from gpuyard.sizing import efficiency, gpus, hub, rates, serving_speed, training, training_speed
from gpuyard.sizing.serving import Fit, Load
from gpuyard.sizing.training import Training
from gpuyard.sizing.training_speed import Cluster
from tools import aws_catalog, speed

LLAMA_8B, LLAMA_70B = "meta-llama/Llama-3.1-8B", "meta-llama/Llama-3.1-70B"
each_kind = pytest.mark.parametrize("kind", ["serving", "training"])


def served(model, gpu="H100", count=1, context=2048, requests=1, output=1024, dtype=None):
    load = Load(hub.shape(model), context, requests, dtype)
    return serving_speed.of(Fit(load, speed.machine(gpu, count), count), output)


def trained(model=LLAMA_70B, nodes=8, gbps=3200, batch=2, method="full", gpu="H100"):
    cluster = Cluster(speed.machine(gpu, 8), nodes, gbps)
    return training_speed.of(Training(Load(hub.shape(model), 2048), method), cluster, batch)


@each_kind
def test_the_error_on_measurements_that_were_not_fitted(kind):
    stated = efficiency.of(kind)
    used, held = speed.halves(every := speed.measurements(kind))
    assert stated.held_out == len(held) >= len(used) >= 20
    error = speed.median_error(held, stated.constants)
    assert error <= 0.35
    assert error == pytest.approx(stated.median_error, abs=0.02), "run tools/speed.py"
    worst = abs(speed.worst(every, stated.constants).error(stated.constants))
    assert worst == pytest.approx(stated.worst_error, abs=0.1), "run tools/speed.py"
    assert f"**{stated.median_error:.0%}**" in speed.PAGE.read_text()


@each_kind
def test_the_constants_come_from_the_fitted_half(kind):
    used, held = speed.halves(speed.measurements(kind))
    again, stated = speed.fitted(kind, used), efficiency.of(kind).constants
    assert max(abs(one.estimate(again) / one.estimate(stated) - 1) for one in held) < 0.05


@each_kind
def test_every_measurement_has_its_source_in_the_docs(kind):
    cited = re.findall(r"^\| (\S+) \| \[.*\]\(https://", speed.PAGE.read_text(), re.M)
    assert {one.row["source"] for one in speed.measurements(kind)} <= set(cited)


def test_every_machine_that_fit_offers_has_its_rates():
    machines = [one for name in clouds.names() for one in clouds.get(name).catalog.usable()]
    usable = [one for one in machines if gpus.runs_cuda_13(one) and one.arch == "x86_64"]
    assert {one.gpu for one in usable if not rates.of(one)} == set()
    assert [
        one.name for one in usable if training.clusters(one) and not rates.fabric_gbps(one)
    ] == []


@pytest.mark.extra
def test_the_fabrics_are_those_that_aws_describes():
    records = json.loads(
        gzip.decompress((aws_catalog.MOTO / "instance_types.json.gz").read_bytes())
    )
    for machine in filter(training.clusters, clouds.get("aws").catalog.machines()):
        stated = records[machine.name]["NetworkInfo"]["NetworkPerformance"]
        cards, each = re.fullmatch(r"(?:(\d+)x )?(\d+) Gigabit", stated).groups(1)
        assert rates.fabric_gbps(machine) == int(cards) * int(each), machine.name


def test_what_has_no_rate_has_no_speed():
    new = Machine("new", gpu="X1", gpus=8, gpu_memory_mib=81_920)
    load = Load(hub.shape(LLAMA_8B), 2048)
    assert serving_speed.of(Fit(load, new, 8), 1024) is None
    assert training_speed.of(Training(load, "full"), Cluster(new, 1, None), 1) is None
    assert served(LLAMA_8B, dtype="float32") is None
    assert trained(gbps=None) is None
    assert trained(nodes=1, gbps=None) == trained(nodes=1)


@pytest.mark.parametrize(("gpu", "bandwidth"), [("L4", 300e9), ("A10G", 600e9), ("H100", 3350e9)])
def test_one_request_is_bound_by_reading_the_weights(gpu, bandwidth):
    assert 0.5 < served(LLAMA_8B, gpu, context=1100) / (bandwidth / 15e9) < 1


def test_what_makes_serving_faster():
    alone = served(LLAMA_8B)
    assert 10 * alone < served(LLAMA_8B, requests=32) < 32 * alone
    assert served(LLAMA_8B, context=65_536) < alone < served(LLAMA_8B, dtype="fp8")
    assert alone < served(LLAMA_8B, count=2) < 2 * alone
    assert served(LLAMA_8B, output=16) < alone
    assert served("Qwen/Qwen3-30B-A3B", "H200") > 2 * served("Qwen/Qwen3-32B", "H200")


def test_fp8_speeds_up_prompts_only_where_the_gpu_has_it():
    def gain(gpu):
        load = {"gpu": gpu, "context": 4096, "requests": 8, "output": 1}
        return served(LLAMA_8B, dtype="fp8", **load) / served(LLAMA_8B, **load)

    assert gain("A100") < 1.05 < 1.5 < gain("H100")


@pytest.mark.parametrize(("gpu", "limit"), [("A100-80GB", 256), ("H100", 1024)])
def test_requests_that_wait_add_no_speed(gpu, limit):
    def at(requests):
        return served("Qwen/Qwen3-0.6B", gpu, context=128, output=64, requests=requests)

    assert at(limit - 1) < at(limit) == at(2 * limit)


def test_an_idle_copy_adds_no_speed():
    load = Load(hub.shape(LLAMA_8B), 2048)

    def at(requests):
        return serving_speed.of(
            Fit(replace(load, concurrency=requests), speed.machine("L4", 4), 1), 9
        )

    one = served(LLAMA_8B, "L4", output=9)
    assert [at(1), at(4)] == pytest.approx([one, 4 * one])


def test_training_reaches_a_usual_share_of_the_peak():
    assert 0.35 < trained() / 64 * 6 * 70e9 / 989e12 < 0.5
    assert 1.3 < trained(method="lora") / trained() < 1.6


def test_a_slow_fabric_costs_most_with_a_small_batch():
    def kept(batch):
        return trained(gbps=400, batch=batch) / trained(batch=batch)

    assert kept(1) < 0.3 < 0.7 < kept(8) < 1


def test_experts_are_not_gathered():
    method = Training(Load(hub.shape("deepseek-ai/DeepSeek-V3"), 2048), "full")
    # 671B x 16 bytes over about 63 GiB on each GPU; gathering two layers would take 41 more.
    assert method.nodes(replace(speed.machine("H100", 8), fabric="efa")) == 20


def test_spare_memory_takes_more_sequences():
    method, h100 = Training(Load(hub.shape(LLAMA_70B), 2048), "full"), speed.machine("H100", 8)
    batches = [method.batch(h100, nodes) for nodes in (3, 4, 64)]
    assert batches[0] < batches[1] < batches[2] == 8
    for nodes, batch in zip((3, 4, 64), batches, strict=True):
        larger = Training(replace(method.load, concurrency=batch), "full")
        assert larger.nodes(replace(h100, fabric="efa")) <= nodes
    assert Training(replace(method.load, concurrency=9), "full").batch(h100, 64) == 9


@given(
    st.sampled_from(sorted(hub.built_in())),
    st.sampled_from(["L4", "A100", "RTX-PRO-6000", "B200"]),
    st.integers(1, 32_768),
    st.integers(1, 2000),
)
def test_more_load_or_more_nodes_never_gives_fewer_tokens(model, gpu, context, count):
    def at(requests):
        return served(model, gpu, 1, context, requests, serving_speed.usual_output(context))

    assert 0 < at(count) <= at(count + 1)
    one, many = (trained(model, nodes, gpu=gpu) for nodes in (2, 2 * count))
    assert 0 < one <= many <= count * one * (1 + 1e-9)
