"""Version 1's shell functions and unit files. Frozen."""

import json
import re
from functools import cache, lru_cache
from importlib import resources

FUNCTION = re.compile(r"^(\w+)\(\) \{\n.*?^\}$\n?", re.MULTILINE | re.DOTALL)
WORD = re.compile(r"\w+")


@cache
def _read(name: str) -> str:
    return (resources.files(__package__) / "data" / name).read_text(encoding="utf-8")


def file(name: str) -> str:
    return str(json.loads(_read("files.json"))[name])


def hooks(cloud: str) -> str:
    """Empty for a cloud that version 1 did not have."""
    return _read(f"{cloud}.txt") if cloud in ("aws", "gcp", "openstack") else ""


@lru_cache(maxsize=32)
def library(hooks: str, calls: frozenset[str]) -> str:
    """The functions in `calls`, and those they reach. A hook replaces its namesake."""
    source = _read("steps.txt") + hooks
    functions = {found[1]: found[0] for found in FUNCTION.finditer(source)}
    preamble = FUNCTION.sub("", source)
    used: set[str] = set()
    waiting = [*calls, *WORD.findall(preamble)]
    while waiting:
        name = waiting.pop()
        if name in functions and name not in used:
            used.add(name)
            waiting += WORD.findall(functions[name])
    return preamble + "".join(body for name, body in functions.items() if name in used)
