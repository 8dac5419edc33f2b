"""`fit`'s speeds and prices, its filters, and bare sizes."""

import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuyard as api
from gpuyard.sizing import hub, rates, serving, sizes
from gpuyard.spec.values import Invalid
from tests.support import gpuyard, gpuyard_json

QWEN = "Qwen/Qwen3-32B"


def rows(*arguments):
    return re.findall(r"^(?:aws|azure|gcp) .*", gpuyard("fit", *arguments).stdout, re.M)


def runs(*arguments):
    found = gpuyard_json("fit", "70B", "--train", "--tokens", "100B", *arguments)
    return {one["machine"]: one for one in found["training"]["full"]["machines"]}


def test_the_price_of_a_token_follows_from_the_hour_and_the_speed():
    found = gpuyard_json("fit", QWEN, "--concurrency", 8, "--output", 500)
    assert found == api.fit(QWEN, concurrency=8, output=500).to_json()
    assert found["output_tokens"] == 500
    assert f"median error is {found['speed_error']['median']:.0%}" in found["assumptions"][-1]
    priced = [one for one in found["machines"] if one["hourly"]]
    assert len(priced) > 10
    for one in priced:
        speed = one["tokens_per_second"]
        assert one["usd_per_million_tokens"] == pytest.approx(one["hourly"] / speed / 0.0036, 1e-4)
        assert one["tokens_per_second_per_request"] == pytest.approx(speed / 8, 1e-4)


@pytest.mark.parametrize(
    ("sort", "key", "sign"),
    [
        ("hourly", "hourly", 1),
        ("cost", "usd_per_million_tokens", 1),
        ("speed", "tokens_per_second", -1),
    ],
)
def test_rankings(sort, key, sign):
    found = gpuyard_json("fit", QWEN, "--concurrency", 8, "--sort", sort)["machines"]
    known = [one for one in found if one[key]]
    assert found[: len(known)] == sorted(known, key=lambda one: sign * one[key])
    assert found[0]["machine"] in rows(QWEN, "--concurrency", 8, "--sort", sort)[0]


def test_an_unknown_speed_is_unknown_and_last(monkeypatch):
    known = rates.of
    monkeypatch.setattr(rates, "of", lambda one: None if one.gpu == "L4" else known(one))
    flags = ("7B", "--gpus", "L4:1,A10G:1", "--cloud", "aws", "--sort", "cost")
    _, last = gpuyard_json("fit", *flags)["machines"]
    assert (last["gpu"], last["tokens_per_second"], last["usd_per_million_tokens"]) == (
        "L4",
        None,
        None,
    )
    assert rows(*flags)[1].count("unknown") == 2
    assert rows(*flags, "--train", "--tokens", "1B")[-1].count("unknown") == 3


def test_an_unknown_price_leaves_the_time_known():
    [offer] = api.fit("7B", train=True, tokens=10**9, gpus="p5.48xlarge").training[0][1]
    found = replace(offer, price=replace(offer.price, hourly=None)).to_json()
    assert (found["usd"], found["usd_per_million_tokens"]) == (None, None)
    assert found["hours"] == offer.hours > 0


def test_hidden_rows_are_counted():
    every = gpuyard_json("fit", QWEN)["machines"]
    assert len(rows(QWEN)) == 6
    assert f"{len(every) - 6} more machines not shown; --all" in gpuyard("fit", QWEN).stdout
    assert len(rows(QWEN, "--all")) == len(every)
    assert "not shown" not in gpuyard("fit", QWEN, "--all").stdout


def test_a_marginal_fit_says_so():
    flags = ("Qwen/Qwen3-8B", "--gpus", "g6e.xlarge", "--context", "1k", "--concurrency")
    most = gpuyard_json("fit", *flags, 1)["machines"][0]["room_tokens"] // 1024
    for requests, marginal in (1, False), (most - 1, True):
        assert gpuyard_json("fit", *flags, requests)["machines"][0]["marginal"] is marginal
        assert ("marginal" in rows(*flags, requests)[0]) is marginal


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        (["l4:4"], {("L4", 4)}),
        (["8xH100", "nvidia-l40s:1"], {("H100", 8), ("L40S", 1)}),
        (["A10G"], {("A10G", 1), ("A10G", 4), ("A10G", 8)}),
        (["16"], {("A100", 16)}),
        (["H100-MEGA, g2-standard-96"], {("H100", 8), ("L4", 8)}),
    ],
)
def test_only_some_gpus(words, kept):
    found = gpuyard_json("fit", "1B", *(f"--gpus={word}" for word in words))["machines"]
    assert {(one["gpu"], one["gpus_per_node"]) for one in found} == kept


def test_the_time_and_cost_of_a_run():
    found = runs()
    costs = [one["usd"] for one in found.values() if one["usd"]]
    assert costs == sorted(costs)
    run = found["p5.48xlarge"]
    assert (run["nodes"], run["fabric_gbps"]) == (3, 3200)
    assert run["gpu_hours"] == pytest.approx(6 * 70e9 * 100e9 / (0.4 * 989e12) / 3600, 0.15)
    assert run["hours"] == pytest.approx(run["gpu_hours"] / 24, 1e-4)
    assert run["usd"] == pytest.approx(run["hours"] * run["hourly"], 1e-4)


def test_more_nodes_and_their_fabric():
    found = runs("--nodes", 8)
    assert {one["nodes"] for one in found.values()} == {8}
    assert found["p5.48xlarge"]["hours"] < runs()["p5.48xlarge"]["hours"] / 2
    hours = [found[name]["hours"] for name in ("p5.48xlarge", "a3-megagpu-8g", "a3-highgpu-8g")]
    assert hours[0] < hours[1] < hours[2]
    assert "a2-ultragpu-8g" not in found  # it has no fabric
    assert "p5.48xlarge" not in runs("--nodes", 2)


def test_a_small_run_is_not_free():
    [row] = rows("1B", "--train", "--tokens", 1, "--gpus", "g6e.xlarge")[:1]
    assert row.split()[-4:] == ["0.01", "1", "min", "$0.01"]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (("7B", "--tokens", "1B"), 1, "add --train"),
        (("7B", "--nodes", 2), 1, "add --train"),
        (("7B", "--train", "--output", 9), 1, "is for serving"),
        (("7B", "--train", "--tokens", "lots"), 2, "such as 500M or 100B"),
        (("7B", "--train", "--nodes", 0), 2, "--nodes"),
        (("7B", "--output", "16k"), 1, "raise --context"),
        (("7B", "--gpus", "H100:3"), 1, "8 of them"),
        (("7B", "--gpus", "3"), 1, "a node has 1, 2, 4, 8 or 16"),
        (("7B", "--gpus", "H1000"), 1, "choose from A100"),
        (("7B", "--gpus", ""), 1, "does not name a GPU"),
        (("70B", "--gpus", "L4:1"), 0, "Leave out --gpus"),
        (("405B", "--train", "--nodes", 1), 0, "Leave out --nodes"),
        (("0B",), 1, "from 100M to 10T"),
        (("3B-A30B",), 1, "no larger"),
        (("7b",), 0, "A typical model"),
    ],
)
def test_what_fit_says_of(arguments, code, words):
    assert words in gpuyard("fit", *arguments, code=code).output


@pytest.mark.parametrize(
    "wishes",
    [
        {"sort": "price"},
        {"concurrency": 0},
        {"output": 0},
        {"train": True, "nodes": 0},
        {"train": True, "tokens": -1},
    ],
)
def test_python_is_refused_as_the_command_is(wishes):
    with pytest.raises(api.GpuyardError):
        api.fit("7B", **wishes)


@pytest.mark.parametrize(
    ("word", "number"),
    [
        ("100B", 10**11),
        ("1.5t", 15 * 10**11),
        ("500 M", 5 * 10**8),
        ("2e9", 2 * 10**9),
        (1e15, 10**15),
        ("1,000,000", 10**6),
        ("32k", 32_000),
    ],
)
def test_counts(word, number):
    assert sizes.count(word) == number


@pytest.mark.parametrize("word", ["", "0", "-1B", "1.5", "1,5B", "B", "nan", "1e99", "100GB"])
def test_what_is_no_count(word):
    with pytest.raises(Invalid):
        sizes.count(word)


@pytest.mark.parametrize(
    ("size", "model"),
    [("1.2B", "3.2-1B-Instruct"), ("8B", "3.1-8B"), ("70B", "3.1-70B"), ("405B", "3.1-405B")],
)
def test_a_bare_size_is_like_llama(size, model):
    typical, real = sizes.typical(size), hub.shape(f"meta-llama/Llama-{model}")
    assert typical.hidden == real.hidden
    assert typical.layers == pytest.approx(real.layers, rel=0.15)


@given(st.integers(100, 10**7), st.integers(1, 100))
def test_any_size_has_that_many_parameters(millions, sparsity):
    active = max(100, millions // sparsity)
    shape = sizes.typical(f"{millions}M-A{active}M")
    assert shape.parameters == millions * 10**6
    assert 8 in serving.splits(shape, 8)
    assert shape.active == pytest.approx(active * 10**6, rel=0.07)
    assert (
        0
        <= shape.parameters - shape.matrices
        < 2.1 * shape.hidden * shape.vocabulary + 0.01 * shape.parameters
    )


def test_a_folder_named_like_a_size_is_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "7B").mkdir()
    (tmp_path / "7B/config.json").write_text(json.dumps(hub.built_in()[QWEN.lower()]["config"]))
    assert gpuyard_json("fit", "7B")["architecture"] == "qwen3"


def test_a_gpu_that_cannot_run_the_model_is_not_called_too_small():
    said = gpuyard("fit", "Qwen/Qwen3-0.6B", "--gpus", "T4").stdout
    assert "The T4 has no bfloat16" in said
    assert "--dtype float16" in said
    assert "shorter context" not in said
