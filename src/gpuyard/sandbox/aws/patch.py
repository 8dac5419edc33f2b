"""Tools for changing moto in place."""

from collections.abc import Callable
from typing import Any

Method = Callable[..., Any]


def around(owner: type, name: str) -> Callable[[Method], None]:
    """Replace a method with one that is given the original as its first argument."""

    def install(patch: Method) -> None:
        original = getattr(owner, name)

        def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
            return patch(original, self, *arguments, **keywords)

        setattr(owner, name, method)

    return install


def action(owner: type) -> Callable[[Method], None]:
    """Add an API call that moto lacks."""
    return lambda method: setattr(owner, method.__name__, method)


def table(backend: Any, name: str) -> dict[str, Any]:
    """State of our own, which lives and is reset with one of moto's backends."""
    found: dict[str, Any] = vars(backend).setdefault(f"_gpuyard_{name}", {})
    return found


def tag_list(tags: dict[str, str]) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]
