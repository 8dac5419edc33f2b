"""`gpuyard fit`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from gpuyard import fitting
from gpuyard.cli import options, text
from gpuyard.fitting import Estimate, Offer
from gpuyard.sizing import serving, training
from gpuyard.sizing.gpus import GIB
from gpuyard.spec import serve_values, values

SHOWN = 6
_COLUMNS = {"nodes": "NODES", "tensor_parallel": "TP", "room_tokens": "ROOM, TOKENS"}


def _reading(read: Callable[[str], Any]) -> Any:
    def callback(_: click.Context, __: click.Parameter, word: str | None) -> Any:
        try:
            return None if word is None else read(word)
        except values.Invalid as error:
            raise click.BadParameter(error.message) from None

    return callback


@click.command()
@click.argument("model")
@click.option(
    "--context",
    metavar="N",
    callback=_reading(serve_values.tokens),
    help="Tokens in one request, as 8192 or 32k. Default: 8192, or 2048 with --train.",
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, 100_000),
    metavar="N",
    default=1,
    help="Requests of that length at once; with --train, sequences on each GPU.",
)
@click.option(
    "--dtype",
    metavar="D",
    callback=_reading(serve_values.dtype("int8", "int4")),
    help="bfloat16, float16, float32, fp8, int8 or int4. Default: the checkpoint's.",
)
@click.option("--cloud", help="Only this cloud's machines.")
@click.option("--region", help="Only what this region sells, at its prices.")
@click.option("--train", is_flag=True, help="Estimate full fine-tuning and LoRA instead.")
@options.json
@options.common
def fit(model: str, as_json: bool, **wishes: Any) -> None:
    """Show the memory that a model needs, and the cheapest machines that have it.

    MODEL is a hub id, a folder or a config.json.

    \b
    Example:
      gpuyard fit Qwen/Qwen3-32B --context 32k --concurrency 4
    """
    estimate = fitting.fit(model, fetch=options.online(), **wishes)
    if as_json:
        text.print_json(estimate.to_json())
    else:
        text.say("\n".join(_lines(estimate)))


def _lines(estimate: Estimate) -> Iterator[str]:
    load, shape = estimate.load, estimate.load.shape
    stored = shape.quantization or load.dtype or load.arithmetic
    gated = ", gated" if shape.gated else ""
    yield f"{estimate.model}: {shape.parameters / 1e9:,.2f} B parameters, {stored}{gated}"
    yield from _training(estimate) if estimate.training else _serving(estimate)
    yield "\nAn estimate, at on-demand list prices. It assumes:"
    yield from (f"  {assumption}" for assumption in estimate.assumptions)


def _serving(estimate: Estimate) -> Iterator[str]:
    load = estimate.load
    each = f"{load.concurrency:,} x {load.context:,} tokens at {load.token_bytes() / 1024:,.0f} KiB"
    yield _amount("weights", load.weights)
    yield _amount("KV cache", load.token_bytes() * load.tokens, f"for {each}")
    yield _amount("overhead", serving.OVERHEAD, "on each GPU")
    nothing = "No one machine holds that. Try a shorter context, or a quantised checkpoint."
    yield "\n" + (_table(estimate.machines, "tensor_parallel", "room_tokens") or nothing)


def _training(estimate: Estimate) -> Iterator[str]:
    for method, offers in estimate.training:
        yield f"\n{training.METHODS[method.method]}: {method.trained:,} trained parameters"
        yield _amount("model and Adam", method.sharded, "over all GPUs")
        yield _amount("activations", method.activations, "on each GPU")
        yield _amount("overhead", serving.OVERHEAD, "on each GPU")
        yield "\n" + (_table(offers, "nodes") or "No machine holds that. Try shorter sequences.")


def _amount(what: str, size: int, remark: str = "") -> str:
    return f"  {what:<14}{size / GIB:>9,.1f} GiB {remark}".rstrip()


def _table(offers: Sequence[Offer], *sizes: str) -> str:
    rows = [
        (
            *(offer.cloud, offer.region, offer.machine.name, offer.machine.accelerators),
            *(f"{offer.sizes[size]:,}" for size in sizes),
            text.money(offer.hourly),
        )
        for offer in offers[:SHOWN]
    ]
    header = ("CLOUD", "REGION", "MACHINE", "GPUS", *map(_COLUMNS.__getitem__, sizes), "PRICE/H")
    return text.table(header, rows, right=range(4, len(header))) if rows else ""
