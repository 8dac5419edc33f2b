"""Fills in the files of `templates/`, and a cloud's own that extend them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gpuyard import clouds

_TEMPLATES = Path(__file__).parent / "templates"


def render(names: Sequence[str], escape: Callable[[Any], Any] | None = None, **values: Any) -> str:
    """The first of `names` that exists. Every value goes through `escape`, or else HTML's."""
    environment = Environment(
        loader=FileSystemLoader([_TEMPLATES, *clouds.__path__]),
        autoescape=escape is None,
        finalize=escape,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.select_template(names).render(values)
