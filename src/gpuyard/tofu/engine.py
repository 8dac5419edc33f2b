"""OpenTofu as an `Engine`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from dataclasses import replace as changed
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuyard.engine import Change, Engine, StateEntry, Step
from gpuyard.graph import Graph, Value, without_none
from gpuyard.tofu import process, render, state
from gpuyard.tofu.runner import Tofu
from gpuyard.tofu.toolchain import Toolchain


@dataclass(frozen=True)
class Setup:
    """How OpenTofu reaches one account."""

    toolchain: Toolchain
    variables: Mapping[str, str]
    settings: Mapping[str, Value]
    """The provider's, to lay over the graph's. None removes one."""


class OpenTofu(Engine):
    """`setup` may download and sign in, so it is called only when OpenTofu must run."""

    def __init__(
        self, folder: Path, setup: Callable[[], Setup], note: Callable[[str], None]
    ) -> None:
        self._folder = folder
        self._find_setup = setup
        self._note = note
        self._goal: dict[str, Any] = {}
        self._configured: Mapping[str, Any] | None = None

    @cached_property
    def _setup(self) -> Setup:
        return self._find_setup()

    @cached_property
    def tofu(self) -> Tofu:
        return Tofu(self._setup.toolchain, self._folder, self._setup.variables)

    def wait_for_exit(self) -> None:
        process.wait_for_exit(self._folder, self._note)

    def open(self, graph: Graph) -> tuple[list[StateEntry], bool]:
        settings = without_none({**graph.settings, **self._setup.settings})
        self._goal = render.document(changed(graph, settings=settings))
        for of_a_type in self._goal.get("resource", {}).values():
            for body in of_a_type.values():
                # This is for exports. An operation refuses by itself, in the spec's terms.
                body.get("lifecycle", {}).pop("prevent_destroy", None)
        self.wait_for_exit()
        if moved := state.set_aside_if_damaged(self._folder):
            self._note(f"OpenTofu's state is damaged; it is now {moved}")
        self._configure(self._goal)
        entries = self.state()
        return entries or state.restore(self.tofu), not entries

    def state(self) -> list[StateEntry]:
        return state.read(self.tofu)

    def refresh(self) -> None:
        self._configure({key: self._goal[key] for key in ("terraform", "provider")})
        self.tofu.refresh()

    def untaint(self, address: str) -> None:
        self.tofu.plain("untaint", address)

    def plan(
        self,
        *,
        replace: Sequence[str] = (),
        imports: Mapping[str, str] | None = None,
        only: Sequence[str] = (),
        refresh: bool = True,
    ) -> list[Change]:
        blocks = [{"to": address, "id": id} for address, id in (imports or {}).items()]
        self._configure(self._goal | {"import": blocks} if blocks else self._goal)
        changes = self.tofu.plan(replace, refresh, only)
        self.pending = self.tofu.pending
        return changes

    def apply(self, on_step: Callable[[Step], None]) -> dict[str, Any]:
        return self.tofu.apply(on_step)

    def provider_version(self) -> str | None:
        return self.tofu.provider_version()

    def _configure(self, document: Mapping[str, Any]) -> None:
        if document is not self._configured:
            self.tofu.configure(document)
            self._configured = document
