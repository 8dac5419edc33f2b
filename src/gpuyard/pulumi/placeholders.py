"""Lets `Output`s through planning, as well-formed placeholders that are swapped back afterwards.

A placeholder depends only on its key in the spec, so a preview and an update plan the same graph.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pulumi import Output

from gpuyard import clouds
from gpuyard.diagnostics import BAD_VALUE, UNSUPPORTED, Diagnostic, KeyPath, SpecError, dotted
from gpuyard.provider.names import digest
from gpuyard.provider.pulumi import Form
from gpuyard.pulumi import sdks
from gpuyard.pulumi.errors import without_traceback


class Placeholders:
    """`check` must raise for a spec with an error. It sees each real value once that is known."""

    def __init__(self, source: Any, check: Callable[[Any], object]) -> None:
        self._source = source
        self._check = check
        self._real: dict[str, Output[str]] = {}
        self._prefixes: list[str] = []
        self._keys: dict[str, str] = {}
        self._faults: list[Diagnostic] = []
        cloud = source.get("cloud") if isinstance(source, Mapping) else None
        name = cloud.strip().lower() if isinstance(cloud, str) else None
        self._forms = sdks.of(name).forms if name and name in clouds.names() else None
        self.spec = _replaced(source, (), self._admit)
        """The source, with no `Output` left in it."""
        if self._faults:
            raise SpecError(self._faults)

    def swapped(self, text: str) -> str | Output[str]:
        pieces = self._split(text)
        if len(pieces) == 1:
            return text
        return Output.concat(*(self._real.get(piece, piece) for piece in pieces))

    def worded(self, found: Diagnostic) -> Diagnostic:
        """A finding that names the key where it would quote a placeholder."""
        pieces = self._split(found.message)
        return replace(found, message="".join(self._keys.get(piece, piece) for piece in pieces))

    def prefix_in(self, text: str) -> Output[str] | None:
        """The prefix of a bucket's URL that `text` mentions. It may turn out empty."""
        return next((self._real[prefix] for prefix in self._prefixes if prefix in text), None)

    def _split(self, text: str) -> list[str]:
        any_of = "|".join(map(re.escape, self._real))
        return re.split(f"({any_of})", text) if any_of else [text]

    def _form(self, at: KeyPath) -> Form | None:
        key = ".".join(step for step in at if isinstance(step, str))
        for keys, form in (self._forms or {}).items():
            if re.fullmatch(keys.replace("*", "[^.]+"), key):
                return form
        return None

    def _placeholder(self, at: KeyPath) -> str:
        form = self._form(at)
        return form.placeholder.format(hex=_hex(at)) if form else ""

    def _admit(self, at: KeyPath, output: Output[Any]) -> str:
        if not (form := self._form(at)):
            hint = f"give a plain value; on this cloud these may be: {', '.join(self._forms or ())}"
            message = "this decides what is built, so it cannot be an Output"
            self._faults.append(UNSUPPORTED.error(at, message, hint if self._forms else None))
            return ""
        groups = output.apply(lambda value: self._parts(at, form, value))
        for group, template in form.parts.items():
            placeholder = template.format(hex=_hex(at))
            self._real[placeholder] = groups[group]
            self._keys[placeholder] = f"<{dotted(at)}>"
            if group == "prefix":
                self._prefixes.append(placeholder)
        return self._placeholder(at)

    @without_traceback()
    def _parts(self, at: KeyPath, form: Form, value: Any) -> dict[str, str]:
        if isinstance(value, list) and len(value) == 1:
            [value] = value
        if isinstance(value, list):
            message = f"a preview could not know that this Output holds {len(value)} values"
            raise SpecError([BAD_VALUE.error(at, message, "list them: [ids[0], ids[1]]")])
        found = re.fullmatch(form.pattern, value.strip()) if isinstance(value, str) else None
        if not found:
            raise SpecError([BAD_VALUE.error(at, f"an Output here must give {form.what}")])
        real = {at: found[0]}
        self._check(_replaced(self._source, (), lambda k, _: real.get(k) or self._placeholder(k)))
        return found.groupdict("")


def _hex(at: KeyPath) -> str:
    """A lone value and the first of a list are the same."""
    return digest([step for step in at if step != 0], 12)


def _replaced(data: Any, at: KeyPath, change: Callable[[KeyPath, Output[Any]], str]) -> Any:
    if isinstance(data, Output):
        return change(at, data)
    if isinstance(data, Mapping):
        return {key: _replaced(item, (*at, key), change) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [_replaced(item, (*at, index), change) for index, item in enumerate(data)]
    return data
