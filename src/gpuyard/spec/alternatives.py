"""Lists and patterns: the keys of a spec that say what would do, and not what it must be.

They are taken out before the models read the rest, so that a `Spec` has one value for each.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import ValidationError

from gpuyard.diagnostics import BAD_VALUE, MISSING_KEY, OVER_LIMIT, Diagnostic, KeyPath, quoted
from gpuyard.spec import values
from gpuyard.spec.document import Blank
from gpuyard.spec.faults import UNKNOWN_KEY, explain
from gpuyard.spec.models import Capacity
from gpuyard.spec.patterns import (
    ANY,
    Alternatives,
    GpuPattern,
    PoolAlternatives,
    has_wildcard,
    matches,
)
from gpuyard.spec.values import Gpus, Invalid

T = TypeVar("T")

MAX_ENTRIES = 100
MARKETS = ("spot", "on-demand")
"""What a pattern can stand for. Flex-start waits in a queue, so it must be named."""


@dataclass
class Split:
    data: Any
    """With one value in place of each list or pattern."""
    alternatives: Alternatives | None = None
    faults: list[Diagnostic] = field(default_factory=list)
    dropped: set[KeyPath] = field(default_factory=set)
    """The keys that have a fault."""


def split(data: Any) -> Split:
    if not isinstance(data, Mapping):
        return Split(data)
    result = Split(dict(data))
    reader = _Reader(result)
    clouds = reader.entries(result.data, ("cloud",), lambda value: [values.word(value).lower()])
    regions = reader.entries(result.data, ("region",), lambda value: [values.word(value)])
    for key, found in (("cloud", clouds), ("region", regions)):
        if found is not None:
            result.data[key] = found[0] if found else "unknown"
    accounts, pools = reader.accounts(), reader.pools()
    if clouds or regions or accounts or pools:
        result.alternatives = Alternatives(clouds or (), regions or (), accounts, pools)
    return result


@dataclass
class _Reader:
    result: Split

    def entries(
        self, section: dict[str, Any], at: KeyPath, read: Callable[[Any], list[T]]
    ) -> tuple[T, ...] | None:
        """Takes the key out of `section`. None if it has one plain value, which stays."""
        key = str(at[-1])
        value = section.get(key)
        if isinstance(value, list | tuple) and len(value) == 1:
            section[key] = value = value[0]
        is_list = isinstance(value, list | tuple)
        entries = list(value) if isinstance(value, list | tuple) else [value]
        if not is_list and not (_is_gpu_pattern if key == "gpus" else _is_pattern)(value):
            return None
        del section[key]
        if not 0 < len(entries) <= MAX_ENTRIES:
            code = OVER_LIMIT if entries else BAD_VALUE
            self._fault(at, code.error(at, f"{key} takes 1 to {MAX_ENTRIES} entries"))
            return ()
        found: list[T] = []
        for index, entry in enumerate(entries):
            here = (*at, index) if is_list else at
            try:
                if entry is None or isinstance(entry, Blank):
                    raise Invalid("this entry is empty", "remove it")
                found += read(entry)
            except Invalid as error:
                self._fault(at, BAD_VALUE.error(here, error.message, error.hint))
            except _BadKey as error:
                self._fault(at, error.at(here))
        return tuple(dict.fromkeys(found))

    def accounts(self) -> dict[str, str] | None:
        if not (given := self.result.data.get("account")) or not isinstance(given, Mapping):
            return None
        del self.result.data["account"]
        found = {}
        for cloud, account in given.items():
            try:
                if account:
                    found[values.lowered(cloud)] = values.word(account)
            except Invalid as error:
                at = ("account", str(cloud))
                self._fault(("account",), BAD_VALUE.error(at, error.message, error.hint))
        return found

    def pools(self) -> dict[str, PoolAlternatives]:
        if not isinstance(given := self.result.data.get("pools"), Mapping):
            return {}
        pools = self.result.data["pools"] = dict(given)
        found = {}
        for name in (name for name, pool in given.items() if isinstance(pool, Mapping)):
            pool = pools[name] = dict(given[name])
            own = PoolAlternatives(
                self.entries(pool, ("pools", name, "gpus"), _gpus) or (),
                self.entries(pool, ("pools", name, "machine"), lambda value: [values.word(value)])
                or (),
                self.entries(pool, ("pools", name, "capacity"), _capacities) or (),
            )
            if own != PoolAlternatives():
                found[str(name)] = own
        return found

    def _fault(self, key: KeyPath, fault: Diagnostic) -> None:
        self.result.faults.append(fault)
        self.result.dropped.add(key)


@dataclass
class _BadKey(Exception):
    """A fault inside an entry that is a mapping."""

    fault: Diagnostic

    def at(self, entry: KeyPath) -> Diagnostic:
        found = self.fault
        return Diagnostic("error", found.code, (*entry, *found.at), found.message, found.hint)


def _is_pattern(value: Any) -> bool:
    return isinstance(value, str) and has_wildcard(value.strip())


def _is_gpu_pattern(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(str(key).lower() == "memory" for key in value)
    word = value.strip().lower() if isinstance(value, str) else ""
    # `8*H100` and `H100*8` are counts.
    counted = re.fullmatch(r"[0-9]+ ?\* ?[^*?]+|[^*?]*[0-9][^*?]*\* ?[0-9]{1,2}", word[:80])
    return not counted and has_wildcard(word.partition(":")[0].strip())


def _gpus(value: Any) -> list[Gpus | GpuPattern]:
    if not _is_gpu_pattern(value):
        return [values.gpus(value)]
    if isinstance(value, Mapping):
        return [_by_memory({str(key).lower(): item for key, item in value.items()})]
    model, _, count = values.lowered(value).partition(":")
    if not count and (leading := re.fullmatch(r"([0-9]+) ?[x ] ?(.+)", model)):
        count, model = leading.groups()
    model = ANY if model.strip() == "any" else values.gpu_model(model)
    if not re.fullmatch(r"[A-Z0-9.*?-]{1,40}", model):
        raise Invalid(f"{quoted(value)} does not name GPUs", "write a pattern such as A100*:8")
    return [GpuPattern(model, values.whole(1, 64)(count or 1))]


def _by_memory(given: Mapping[str, Any]) -> GpuPattern:
    for key in given.keys() - {"memory", "count"}:
        hint = "the keys here are memory and count"
        raise _BadKey(UNKNOWN_KEY.error((key,), f"unknown key {quoted(key)}", hint))
    if not given["memory"]:
        raise _BadKey(MISSING_KEY.error(("memory",), "memory needs a size, such as 80 GiB"))
    memory = values.gibibytes(values.text(given["memory"]).strip().removesuffix("+"))
    return GpuPattern(ANY, values.whole(1, 64)(given.get("count", 1)), memory)


def _capacities(value: Any) -> list[Capacity]:
    if _is_pattern(value):
        if not (found := [market for market in MARKETS if matches(values.word(value), market)]):
            raise Invalid(f"{quoted(value)} matches neither spot nor on-demand")
        return [Capacity.model_validate(market) for market in found]
    try:
        return [Capacity.model_validate(value)]
    except ValidationError as failure:
        error = dict(failure.errors(include_url=False)[0])
        key = ("pools", "", "capacity")
        found_at = explain(error | {"loc": (*key, *error["loc"])})  # type: ignore[misc]
        inner = found_at.at[len(key) :] if isinstance(value, Mapping) else ()
        fault = Diagnostic("error", found_at.code, inner, found_at.message, found_at.hint)
        raise _BadKey(fault) from None
