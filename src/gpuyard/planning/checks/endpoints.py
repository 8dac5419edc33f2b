"""Rules about how a serving pool is run and reached."""

from collections.abc import Iterator

from gpuyard.diagnostics import BAD_VALUE, CONFLICT, MISSING_KEY, UNSUPPORTED, Code, Diagnostic
from gpuyard.node.server import KEY_VARIABLE
from gpuyard.planning.blueprint import Blueprint, PoolPlan
from gpuyard.planning.checks.network import OPEN_TO_WORLD
from gpuyard.provider.capabilities import Feature, balancer_keys
from gpuyard.provider.cloud import Cloud
from gpuyard.spec import Serve

PLAIN_HTTP = Code("plain-http", "The API key and every prompt cross the internet unencrypted.")

# Flags that gpuyard sets itself, or that must not be on a command line, and what to use instead.
_OURS = {
    "--api-key": "set serve.api_key",
    "--data-parallel-size": "GPUs that tensor_parallel leaves run more copies",
    "--dtype": "set serve.dtype",
    "--hf-token": "name HF_TOKEN under secrets",
    "--host": "the server listens on every address",
    "--max-model-len": "set serve.context",
    "--model": "set serve.model",
    "--port": "the port is always 8000",
    "--revision": "set serve.revision",
    "--served-model-name": "set serve.name",
    "--tensor-parallel-size": "set serve.tensor_parallel",
    "-dp": "GPUs that tensor_parallel leaves run more copies",
    "-tp": "set serve.tensor_parallel",
}
REMOVED_FLAGS = ("--swap-space", "--disable-log-requests")


def server_keys_agree(blueprint: Blueprint, cloud: Cloud) -> Iterator[Diagnostic]:
    for pool, plan in blueprint.serving():
        serve, at = plan.spec, pool.at("serve", "args")
        if serve.api_key and KEY_VARIABLE in (*pool.spec.secrets, *pool.spec.env):
            yield CONFLICT.error(pool.at("serve", "api_key"), f"{KEY_VARIABLE} is also set by name")
        if serve.command:
            for key in filter(serve.given, ("args", "image")):
                yield CONFLICT.error(pool.at("serve", key), f"{key} is for vLLM, not for command")
            continue
        for word in serve.args:
            flag = word.partition("=")[0].replace("_", "-")
            if flag in _OURS:
                yield CONFLICT.error(at, f"{flag} cannot be among args", _OURS[flag])
            elif flag in REMOVED_FLAGS and not serve.image:
                yield UNSUPPORTED.error(at, f"this vLLM no longer has {flag}", "remove it")
            elif flag.startswith("--") and " " in flag:
                hint = "write --flag=value, or give all of args as one line"
                yield BAD_VALUE.error(at, "each item of args is one word", hint)


def exposure_is_deliberate(blueprint: Blueprint, cloud: Cloud) -> Iterator[Diagnostic]:
    for pool, plan in blueprint.serving():
        serve = plan.spec
        if pool.static:
            hint = "use group: managed, or reach it with `gpuyard endpoint --tunnel`"
            for key in balancer_keys(serve) if Feature.LOAD_BALANCERS in cloud.supports else ():
                yield CONFLICT.error(pool.at("serve", key), "a static pool has no balancer", hint)
            continue
        if serve.insecure and (serve.certificate or not serve.public):
            message = "insecure is for a public endpoint that has no certificate"
            yield CONFLICT.error(pool.at("serve", "insecure"), message, reads=[pool.at("serve")])
        if serve.public:
            yield from _public(pool, serve)


def _public(pool: PoolPlan, serve: Serve) -> Iterator[Diagnostic]:
    needs = {
        "allow_from": "list who may connect, such as [203.0.113.0/24]",
        "api_key": "keep a key in the cloud's secret store, and give its reference",
        "certificate": "name one that the cloud holds, or accept plain HTTP with insecure: true",
    }
    for key, hint in needs.items():
        if not getattr(serve, key) and not (key == "certificate" and serve.insecure):
            at, message = pool.at("serve", "expose"), f"a public endpoint needs {key}"
            yield MISSING_KEY.error(at, message, hint, [pool.at("serve", key)])
    if "0.0.0.0/0" in serve.allow_from:
        message = "only the API key stands between the internet and the model"
        yield OPEN_TO_WORLD.warning(pool.at("serve", "allow_from"), message)
    if serve.insecure and not serve.certificate:
        message = "the API key and every prompt will travel unencrypted"
        yield PLAIN_HTTP.warning(pool.at("serve", "insecure"), message, "give a certificate")
