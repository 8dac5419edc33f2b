"""A config.json, read with suspicion: it is someone else's file."""

from collections.abc import Mapping
from typing import Any

from gpuyard.sizing.shape import ModelError

LARGEST = 10**8


class Config:
    def __init__(self, values: object, defaults: Mapping[str, Any] | None = None) -> None:
        if not isinstance(values, Mapping):
            raise ModelError("its config is not a JSON object")
        given = {key: value for key, value in values.items() if value is not None}
        self.values = {**(defaults or {}), **given}

    def size(self, *keys: str, default: int | None = None, least: int = 1) -> int:
        """The value of the first of `keys` that is present."""
        key = next((key for key in keys if key in self.values), None)
        if key is None:
            if default is None:
                raise ModelError(f"its config has no {keys[0]}")
            return default
        value = self.values[key]
        if type(value) is not int or not least <= value <= LARGEST:
            raise ModelError(f"{key} in its config is not a usable whole number")
        return value

    def text(self, *keys: str) -> str:
        return next((str(self.values[key]) for key in keys if key in self.values), "")

    def flag(self, key: str) -> bool:
        return bool(self.values.get(key))

    def items(self, key: str) -> list[Any]:
        value = self.values.get(key)
        return value if isinstance(value, list) else []

    def part(self, key: str) -> "Config":
        return Config(self.values.get(key, {}))
