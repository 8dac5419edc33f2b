"""Whether a model and its cache fit a machine, and which machines they fit."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from gpuyard.catalog import Catalog, Machine
from gpuyard.sizing import gpus, quantization
from gpuyard.sizing.engine import LEAST_MARGIN, Engine
from gpuyard.sizing.shape import Cache, Shape

USUAL_CONTEXT = 8192
PACKED_BITS = {"fp8": 8, "int8": 8, "int4": quantization.grouped(4, 128)}
# With prefix caching a request has its last state and the one before, and a third in its prompt.
STATES, PROMPT_STATES = 2, 1
# A state is padded to a whole number of pages of tokens: by 21% in the worst log seen.
STATE_PADDING = 0.25
# vLLM pads gpt-oss's experts to sizes that its kernels take: 64.38 GiB for a checkpoint of 60.8.
MXFP4_PADDING = 0.065
_NO_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")


@dataclass(frozen=True)
class Load:
    """A model, and what is asked of it."""

    shape: Shape
    context: int
    concurrency: int = 1
    dtype: str | None = None
    engine: Engine = field(default_factory=Engine)

    @property
    def arithmetic(self) -> str:
        """The type of activations and of the cache. Servers run a float32 checkpoint in 16 bits."""
        if self.dtype and self.dtype not in PACKED_BITS:
            return self.dtype
        return "bfloat16" if self.shape.dtype == "float32" else self.shape.dtype

    @property
    def _width(self) -> int:
        return 4 if self.arithmetic == "float32" else 2

    @property
    def weights(self) -> int:
        shape = self.shape
        if self.dtype in PACKED_BITS and not shape.quantization:
            return _bytes(shape, shape.matrices, PACKED_BITS[self.dtype], self._width)
        return _bytes(shape, shape.packed, shape.bits, self._width)

    @property
    def tokens(self) -> int:
        return self.context * self.concurrency

    def weights_on(self, split: int) -> int:
        """Bytes on each of `split` GPUs, once vLLM has loaded them."""
        shape = self.shape
        padded = shape.packed * shape.bits / 8 if shape.quantization == "mxfp4" else 0
        copied = min(shape.copied, self.weights)
        return round((self.weights + padded * MXFP4_PADDING - copied) / split + copied)

    def token_bytes(self, split: int = 1) -> int:
        """On each of `split` GPUs, as the mean over one request. Not all layers keep each token."""
        return -(-self.cache_bytes(self.context, split) // self.context)

    def cache_bytes(self, tokens: int, split: int = 1, in_flight: int = 0) -> int:
        """What one request of that length keeps on each of `split` GPUs.

        While its prompt is read, `in_flight` tokens at a time, windows and states take more.
        """
        fp8 = self.shape.fp8_cache if self.engine.fp8_cache is None else self.engine.fp8_cache
        total = 0.0
        for cache, layers in _padded(self.shape):
            kept = min(tokens, cache.window + in_flight) if cache.window else tokens
            each = cache.token_fp8 if fp8 else cache.token * self._width / 2
            states = cache.state * (STATES + (PROMPT_STATES if in_flight else 0))
            total += layers * max(1, cache.heads // split) * (kept * each + states)
        return max(1, round(total))

    def state_block(self, split: int) -> int:
        """Bytes in one of the cache's blocks, on each GPU. 0 if no layer keeps a state."""
        states = (one.state * max(1, one.heads // split) for one in self.shape.caches)
        return max(states, default=0) * _group(_kinds(self.shape))


def _kinds(shape: Shape) -> Counter[str]:
    """Layers of each kind. What is compressed lies beside another kind, in pages of its own."""
    kinds = Counter[str]()
    for cache in shape.caches:
        kinds[cache.kind] += 0 if cache.kind == "compressed" else cache.layers
    return +kinds


def _group(kinds: Counter[str]) -> int:
    """vLLM puts each kind of layer into groups of one size, and pads the last."""
    least, most = min(kinds.values(), default=1), max(kinds.values(), default=1)
    return most if most < 1.5 * least else least


@lru_cache(maxsize=16)
def _padded(shape: Shape) -> list[tuple[Cache, float]]:
    """Each with the layers that it is charged for."""
    whole = Cache("full", shape.kv_heads, 2 * shape.kv_width, shape.kv_width, layers=shape.layers)
    group = _group(kinds := _kinds(shape))
    factors = {kind: -(-count // group) * group / count for kind, count in kinds.items()}
    return [(one, one.layers * factors.get(one.kind, 1)) for one in shape.caches or [whole]]


def load_of(shape: Shape, context: int | None, concurrency: int, dtype: str | None) -> Load:
    return Load(shape, context or min(USUAL_CONTEXT, shape.context), concurrency, dtype)


def takes_float16(shape: Shape) -> bool:
    """vLLM refuses some, whose activations overflow it or whose kernels lack it."""
    return shape.architecture not in _NO_FLOAT16 and shape.quantization != "mxfp4"


def download(shape: Shape) -> int:
    """Bytes of the checkpoint."""
    width = 4 if shape.dtype == "float32" else 2
    return shape.checkpoint_bytes or _bytes(shape, shape.packed, shape.bits, width)


def _bytes(shape: Shape, packed: int, bits: float, width: int) -> int:
    return round(packed * bits / 8) + (shape.parameters - packed) * width


@dataclass(frozen=True)
class Fit:
    load: Load
    machine: Machine
    tensor_parallel: int

    @property
    def copies(self) -> int:
        """Of the model, on one node."""
        return max(1, self.machine.gpus // self.tensor_parallel)

    @property
    def _share(self) -> int:
        """Of the load's requests, those that one copy runs."""
        return -(-self.load.concurrency // self.copies)

    @cached_property
    def engine(self) -> Engine:
        """The load's, with fewer sequences if vLLM would not start with its default.

        For layers that keep a state, it demands a block of the cache for each sequence. They are
        never fewer than the load asks for: a request takes several blocks, so where that many
        blocks do not fit, the load does not either.
        """
        engine, split = self.load.engine, self.tensor_parallel
        if engine.sequences or not (block := self.load.state_block(split)):
            return engine
        count = engine.most_sequences(self.machine)
        padded = block * (1 + STATE_PADDING)
        while count > self._share and count * padded > self._free(engine) - LEAST_MARGIN:
            count = max(self._share, count // 2)
            engine = replace(engine, sequences=count)
        return engine

    @property
    def overhead(self) -> int:
        """Bytes on each GPU that are neither weights nor cache."""
        return self.engine.overhead(self.load.shape, self.machine, self.tensor_parallel)

    @property
    def free(self) -> int:
        """Bytes on each GPU that are left for the cache. Below 0 if the weights do not fit."""
        return self._free(self.engine)

    def _free(self, engine: Engine) -> int:
        load, machine, split = self.load, self.machine, self.tensor_parallel
        usable = round(engine.utilisation * gpus.visible(machine))
        return usable - engine.overhead(load.shape, machine, split) - load.weights_on(split)

    @property
    def has_blocks(self) -> bool:
        """Whether the cache has a block for each sequence, where vLLM demands that."""
        block = self.load.state_block(self.tensor_parallel)
        return self.engine.most_sequences(self.machine) * block <= max(0, self.free)

    @property
    def _request_bytes(self) -> tuple[int, int]:
        """On each GPU: at the peak, while its prompt is read, and after that."""
        load, split = self.load, self.tensor_parallel
        peak = load.cache_bytes(load.context, split, load.engine.in_flight(self.machine))
        return peak, load.cache_bytes(load.context, split)

    @property
    def _requests(self) -> float:
        """Of one copy. Prompts are read in turn, so only one request at a time is at its peak."""
        peak, steady = self._request_bytes
        if (free := self.free) < peak:
            return max(0, free) / peak
        return 1 + (free - peak) / steady

    @property
    def room(self) -> int:
        """Tokens that the cache of one copy can hold, in requests of the load's context."""
        return int(self._requests * self.load.context)

    @property
    def most_requests(self) -> int:
        """Of the load's context, that one node holds at once, over all its copies."""
        return int(self._requests) * self.copies

    @property
    def holds(self) -> bool:
        return self.most_requests >= self.load.concurrency

    @property
    def spare(self) -> int:
        """Bytes on each GPU that the load leaves over. Below 0 if it does not fit."""
        peak, steady = self._request_bytes
        return self.free - peak - (self._share - 1) * steady

    @property
    def margin(self) -> int:
        return self.engine.margin(self.load.shape, self.machine)

    @property
    def marginal(self) -> bool:
        """It holds, but by less than the estimate may be wrong."""
        return self.holds and self.spare < self.margin

    def longest(self, spare: int = 0) -> int:
        """The longest context, in steps of 1,024 tokens, that leaves so many bytes. Or 0."""

        def is_short(context: int) -> bool:
            return replace(self, load=replace(self.load, context=context)).spare < spare

        return 1024 * bisect_right(range(1024, self.load.context + 1, 1024), False, key=is_short)

    @property
    def by_expert(self) -> bool:
        """An expert's groups or blocks cannot be cut, so whole experts go to each GPU instead."""
        shape, count = self.load.shape, max(self.tensor_parallel, self.machine.gpus)
        block = shape.expert_block or (128 if shape.quantization == "fp8" else 1)
        return count > 1 and shape.expert_width % (count * block) != 0


def obstacle(shape: Shape, split: int) -> str | None:
    """Why the model cannot be split that many ways."""
    kv_heads = [cache.heads for cache in shape.caches if cache.token] or [shape.kv_heads]
    if shape.heads % split or any(heads % split and split % heads for heads in kv_heads):
        return f"{shape.heads} heads and {shape.kv_heads} KV heads do not split {split} ways"
    if shape.layer_parts % split:
        return f"the sizes of its layers do not split {split} ways"
    if shape.block_parts % split:
        return f"a split {split} ways would cut the groups or blocks of its quantisation"
    return None


def splits(shape: Shape, count: int) -> list[int]:
    """The tensor-parallel sizes, up to `count`, that the model allows."""
    return [size for size in range(1, count + 1) if not obstacle(shape, size)]


def fit(load: Load, machine: Machine, tensor_parallel: int | None = None) -> Fit:
    """Unless told, the widest split that leaves no GPU idle."""
    count = max(1, machine.gpus)
    even = [size for size in splits(load.shape, count) if count % size == 0]
    return Fit(load, machine, tensor_parallel or even[-1])


def can_compute(load: Load, machine: Machine) -> bool:
    if not gpus.has_capability(machine, load.shape.capability):
        return False
    if load.arithmetic == "bfloat16" or load.shape.quantization == "mxfp4":
        return gpus.has_bfloat16(machine)
    return True


def lacks(load: Load, machine: Machine) -> str | None:
    """Why the pinned vLLM cannot run the load there, memory aside, in sentences for the user."""
    if machine.arch != "x86_64":
        return f"gpuyard serves only on x86 machines, and {machine.name} is not one."
    if not gpus.runs_cuda_13(machine):
        return f"vLLM is built on CUDA 13, which is said to drop the {machine.gpu}."
    if not gpus.has_capability(machine, least := load.shape.capability):
        return f"The model needs compute capability {least:.1f}, which the {machine.gpu} lacks."
    if not can_compute(load, machine):
        remedy = " Try --dtype float16." if takes_float16(load.shape) else ""
        return f"The {machine.gpu} has no bfloat16, which the model is to run in.{remedy}"
    return None


def fitting(load: Load, machines: Iterable[Machine], split: int | None = None) -> list[Fit]:
    """Those of `machines` that can serve the load with vLLM, in the same order."""
    usable = (
        machine
        for machine in machines
        if machine.gpus and machine.gpus % (split or 1) == 0 and not lacks(load, machine)
    )
    return [found for machine in usable if (found := fit(load, machine, split)).holds]


def on_sale(catalog: Catalog, region: str, capacity: str = "on-demand") -> list[Machine]:
    """Cheapest first."""
    sold = [m for m in catalog.usable() if capacity in m.capacity and catalog.sells(m, region)]
    return catalog.cheapest_first(sold, region, capacity)
