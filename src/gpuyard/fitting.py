"""`fit`: a model's needs, and the cheapest machines of each cloud that meet them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from gpuyard import clouds
from gpuyard.catalog import Catalog, Machine, Price
from gpuyard.diagnostics import quoted, suggest
from gpuyard.errors import GpuyardError
from gpuyard.json_output import FitJson, FitMachineJson, TrainingJson
from gpuyard.sizing import hub, serving, training
from gpuyard.sizing.serving import Load
from gpuyard.sizing.shape import ModelError
from gpuyard.sizing.training import Training
from gpuyard.spec import serve_values, values

Sizing = Callable[[Machine], dict[str, int] | None]


@dataclass(frozen=True)
class Offer:
    cloud: str
    region: str
    machine: Machine
    price: Price
    sizes: dict[str, int]
    """`nodes`; for serving also `tensor_parallel`, `copies` and `room_tokens`."""

    @property
    def hourly(self) -> float | None:
        return self.price.hourly and round(self.price.hourly * self.sizes["nodes"], 6)

    def to_json(self) -> FitMachineJson:
        document: FitMachineJson = {
            "cloud": self.cloud,
            "region": self.region,
            "machine": self.machine.name,
            "gpu": self.machine.gpu,
            "gpus_per_node": self.machine.gpus,
            "nodes": self.sizes["nodes"],
            "hourly": self.hourly,
            "basis": self.price.basis,
        }
        if "copies" in self.sizes:
            document["tensor_parallel"] = self.sizes["tensor_parallel"]
            document["copies"] = self.sizes["copies"]
            document["room_tokens"] = self.sizes["room_tokens"]
        return document


@dataclass(frozen=True)
class Estimate:
    model: str
    load: Load
    assumptions: Sequence[str]
    machines: Sequence[Offer] = ()
    training: Sequence[tuple[Training, Sequence[Offer]]] = field(default=())

    def to_json(self) -> FitJson:
        load, shape = self.load, self.load.shape
        document: FitJson = {
            "model": self.model,
            "architecture": shape.architecture,
            "parameters": shape.parameters,
            "dtype": load.dtype or load.arithmetic,
            "quantization": shape.quantization,
            "gated": shape.gated,
            "context": load.context,
            "max_context": shape.context,
            "concurrency": load.concurrency,
            "weights_bytes": load.weights,
            "overhead_bytes_per_gpu": serving.OVERHEAD,
            "assumptions": list(self.assumptions),
        }
        if self.training:
            document["training"] = {t.method: _method(t, offers) for t, offers in self.training}
        else:
            document["kv_bytes_per_token"] = load.token_bytes()
            document["kv_cache_bytes"] = load.token_bytes() * load.tokens
            document["machines"] = [offer.to_json() for offer in self.machines]
        return document


def _method(method: Training, offers: Sequence[Offer]) -> TrainingJson:
    return {
        "trained_parameters": method.trained,
        "sharded_bytes": method.sharded,
        "activation_bytes_per_gpu": method.activations,
        "machines": [offer.to_json() for offer in offers],
    }


def fit(
    model: str,
    *,
    context: int | None = None,
    concurrency: int = 1,
    dtype: str | None = None,
    cloud: str | None = None,
    region: str | None = None,
    train: bool = False,
    fetch: bool = True,
) -> Estimate:
    """Size a hub id, a folder or a config.json. Offers come cheapest first."""
    markets = _markets(cloud and cloud.lower(), region and region.lower())
    try:
        model = serve_values.model(model)
    except values.Invalid as error:
        raise GpuyardError(error.message) from None
    try:
        shape = hub.shape(model, fetch=fetch)
    except ModelError as error:
        raise type(error)(f"cannot size {model}: {error.message}", error.hint) from error
    if context and context > shape.context:
        raise GpuyardError(f"{model} takes at most {shape.context:,} tokens, not {context:,}")
    if shape.quantization and dtype in serving.PACKED_BITS:
        raise GpuyardError(
            f"{model} is quantised already, with {shape.quantization}", "drop --dtype"
        )
    if dtype == "float16" and not train and not serving.takes_float16(shape):
        raise GpuyardError(f"vLLM refuses {model} in float16", "drop --dtype")
    if train:
        context = context or min(training.USUAL_SEQUENCE, shape.context)
    load = serving.load_of(shape, context, concurrency, dtype)
    assumptions = list(_assumptions(load, train))
    if not train:
        return Estimate(model, load, assumptions, _offers(markets, _serving(load)))
    methods = [Training(load, method) for method in training.METHODS]
    offers = [(method, _offers(markets, _training(method))) for method in methods]
    return Estimate(model, load, assumptions, training=offers)


def _assumptions(load: Load, train: bool) -> Iterator[str]:
    yield from training.assumptions(load) if train else ()
    yield f"{serving.UTILISATION:.0%} of a GPU's memory is usable, overhead included."
    if load.shape.windowed and not train:
        yield "Layers with a sliding window are counted in full, so long contexts may take less."
    if train and (load.dtype or load.shape.quantization):
        stored = load.shape.quantization or load.dtype
        yield f"Only LoRA's frozen weights are in {stored}; what is trained is not."
    if load.dtype in ("int4", "int8") and not train:
        yield f"You use a checkpoint that was quantised to {load.dtype}, not this one."


def _serving(load: Load) -> Sizing:
    def sizes(machine: Machine) -> dict[str, int] | None:
        for found in serving.fitting(load, [machine]):
            split = {"tensor_parallel": found.tensor_parallel, "copies": found.copies}
            return {"nodes": 1, **split, "room_tokens": found.room * found.copies}
        return None

    return sizes


def _training(method: Training) -> Sizing:
    return lambda machine: {"nodes": count} if (count := method.nodes(machine)) else None


def _markets(cloud: str | None, region: str | None) -> list[tuple[str, Catalog, str]]:
    """Each cloud to look in, with its catalog and the region whose prices count."""
    catalogs = {name: clouds.get(name).catalog for name in ([cloud] if cloud else clouds.names())}
    markets = [
        (name, catalog, region or catalog.main_region)
        for name, catalog in catalogs.items()
        if (region or catalog.main_region) in catalog.regions()
    ]
    regions = [name for catalog in catalogs.values() for name in catalog.regions()]
    if markets:
        return markets
    if regions and region:
        raise GpuyardError(f"the catalog has no region {quoted(region)}", suggest(region, regions))
    hint = "leave out --cloud to see which GPUs hold the model, and choose a machine that has them"
    raise GpuyardError(f"{cloud} has no catalog of machines", hint)


def _offers(markets: list[tuple[str, Catalog, str]], sizing: Sizing) -> list[Offer]:
    """Of a cloud's machines with the same GPUs, only the cheapest."""
    offers: dict[object, Offer] = {}
    for cloud, catalog, region in markets:
        for machine in serving.on_sale(catalog, region):
            if sizes := sizing(machine):
                offer = Offer(cloud, region, machine, catalog.price(machine, region), sizes)
                offers.setdefault((cloud, machine.accelerators), offer)
    return sorted(offers.values(), key=lambda offer: offer.hourly or float("inf"))
