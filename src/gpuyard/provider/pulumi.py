"""What a cloud says of its Pulumi SDK, without importing it.

Each has a table with one line for each Terraform type, that `tools/pulumi_types.py` writes.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from gpuyard.errors import GpuyardError
from gpuyard.graph import Graph

Kind: TypeAlias = "str | list[Kind] | dict[str, Kind]"
"""`str`, `int`, `float`, `bool`, `map` or `any`; a list of one kind; or a block's fields."""
ARGS_CLASS = "@"
"""The field of a block that names its class."""
# The release that these tables were read with.
PULUMI = "pulumi>=3.272,<4"


class Shape(NamedTuple):
    path: str
    """Below the SDK's package: a resource's class, or a look-up's function."""
    inputs: dict[str, Kind]
    outputs: dict[str, Kind]
    """A resource's inputs are outputs too, and are not repeated here."""


@dataclass(frozen=True)
class Form:
    """The placeholder for a key's `Output`, and the parts of a real value that builders use."""

    what: str
    placeholder: str
    pattern: str
    parts: Mapping[str, str]
    """For each group of the pattern, its placeholder. Longer ones come first."""


def whole_value(what: str, placeholder: str, pattern: str = ".+") -> Form:
    return Form(what, placeholder, f"(?P<all>{pattern})", {"all": placeholder})


def bucket_url(scheme: str) -> Form:
    parts = {"location": "b{hex}/p{hex}", "bucket": "b{hex}", "prefix": "p{hex}"}
    pattern = rf"{scheme}://(?P<location>(?P<bucket>[^/]+)(?:/(?P<prefix>.*[^/]))?)/?"
    return Form(f"a {scheme}:// URL", f"{scheme}://{parts['location']}", pattern, parts)


@dataclass(frozen=True)
class Sdk:
    name: str
    provider: str
    """The Terraform provider that it is generated from."""
    account: str
    """The provider's setting that the spec's `account` goes into."""
    table_file: Path
    forms: Mapping[str, Form]
    """By the keys that may be `Output`s, with `*` for a name."""
    no_group_agents: str | None = None
    """Why a managed pool cannot have the agent."""
    adapted: Callable[[Graph], Graph] = lambda graph: graph
    """The same cluster, where this SDK must be asked for it in another way."""
    no_own_provider: str | None = None
    """Why a provider of the user's cannot be used."""

    @property
    def package(self) -> str:
        return f"pulumi_{self.name}"

    @property
    def requirement(self) -> str:
        major, minor, _ = self.table["version"].split(".")
        return f"pulumi-{self.name}>={major}.{minor},<{int(major) + 1}"

    @cached_property
    def table(self) -> dict[str, Any]:
        return dict(json.loads(self.table_file.read_bytes()))

    def shape(self, type: str) -> Shape:
        """`type` is Terraform's, with `data.` before a look-up's; or `provider`."""
        if type not in self.table:
            example = "get_function" if type.startswith("data.") else "Class"
            raise GpuyardError(
                f"the table of {self.package} has no line for {type}",
                f"add it with: python tools/pulumi_types.py {type}=module.{example}",
            )
        return Shape(**self.table[type])
