"""The commands that need no account: beside the peers, on large specs, and past the limits."""

import re
import tempfile
from pathlib import Path

from benchmarks import peers, sandbox
from benchmarks.measure import SPEC, Row, gpuyard, interleaved, median, ratio
from tests.spec.test_hostile import HEAD, PAST_A_LIMIT

# The slowest files to refuse are those that have to be read to their end first.
LATE_LIMITS = {
    "5,000 values": "".join(f"key{n}: value\n" for n in range(5_001)),
    "20 levels": "a: " + "x " * 120_000 + "\nb: " + "[" * 10_000,
}


def dry_run(rounds):
    ours = {
        "check": gpuyard("check", SPEC, shows=r"2 x p4d\.24xlarge.*OK: 0 errors"),
        "cost": gpuyard("cost", SPEC, shows=r"p4d\.24xlarge.*\$43\.92"),
    }
    peers.extend_moto()
    with sandbox.fresh() as env:
        theirs = {
            f"{peer.NAME} {peer.VERSION}": peer.dry_run(peers.venv(peer), env)
            for peer in peers.PEERS
        }
        samples = interleaved(ours | theirs, rounds)
    fastest = min(theirs, key=lambda peer: median(samples[peer]))
    for peer in theirs:
        for name in ours:
            goal = 4 if peer == fastest else None
            yield ratio(f"{peer} / `{name}`", samples[peer], samples[name], at_least=goal)
    for name in ours:
        peaks = [sample.megabytes for sample in samples[name]]
        yield Row(f"Peak memory of `{name}`", peaks, "MB", at_most=60)


def size(rounds):
    shapes = {"2 nodes": (1, 2), "512 nodes": (1, 512), "5 pools": (5, 2), "50 pools": (50, 2)}
    works = {}
    for label, (pools, nodes) in shapes.items():
        pool = f"{{machine: p4d.24xlarge, nodes: {nodes}}}"
        spec = _file(HEAD + "pools:\n" + "".join(f"  p{n}: {pool}\n" for n in range(pools)))
        last = f"p{pools - 1}"
        works["check", label] = gpuyard("check", spec, shows=f"{last}: {nodes} x .*OK: 0 errors")
        works["cost", label] = gpuyard("cost", spec, shows=rf"{last}[^\n]* {nodes} ")
        works["export", label] = gpuyard("export", spec, "--out", f"{spec}.d", shows="main.tf.json")
    samples = interleaved(works, rounds)
    for large, small, goal in ("512 nodes", "2 nodes", 1.2), ("50 pools", "5 pools", 10):
        for name in "check", "cost", "export":
            what = f"`{name}`, {large} / {small}"
            yield ratio(what, samples[name, large], samples[name, small], at_most=goal)


def fit(rounds):
    runs = {
        "`fit`": ("Qwen/Qwen3-32B", "--concurrency", "16", "--sort", "cost"),
        "`fit --train --tokens`": ("Qwen/Qwen3-32B", "--train", "--tokens", "100B"),
    }
    works = {name: gpuyard("fit", *words, shows=r"\$[0-9]") for name, words in runs.items()}
    works["check"] = gpuyard("check", SPEC, shows="OK: 0 errors")
    samples = interleaved(works, rounds)
    for name in runs:
        yield ratio(f"{name} / `check`", samples[name], samples["check"], at_most=1.5)


def anywhere(rounds):
    text = (SPEC.parents[1] / "examples/anywhere.yaml").read_text()
    text = re.sub(r"(?m)^(cloud|region):.*", r"\1: any", text)
    works = {
        "any": gpuyard("check", _file(text), shows=r"\d{2,} candidates.*OK: 0 errors"),
        "plain": gpuyard("check", SPEC, shows="OK: 0 errors"),
    }
    samples = interleaved(works, rounds)
    yield ratio("`check`, any cloud and region / plain", *samples.values(), at_most=2)


def limits(rounds):
    works = {
        words: gpuyard("check", _file(text), shows=re.escape(words), code=1)
        for words, text in (PAST_A_LIMIT | LATE_LIMITS).items()
    }
    samples = interleaved(works, rounds)
    for kind, texts in {"past a limit": PAST_A_LIMIT, "built to be slow": LATE_LIMITS}.items():
        slowest = max((samples[words] for words in texts), key=median)
        what = f"Slowest refusal of a file {kind}"
        yield Row(what, [sample.seconds for sample in slowest], "s", at_most=1)


def _file(text):
    path = Path(tempfile.mkdtemp(), "cluster.yaml")
    path.write_text(text)
    return path
