"""One cluster's record, outputs and OpenTofu state: on this machine, or in a team's bucket."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from gpuyard import files, keys, log
from gpuyard.environment import Environment
from gpuyard.errors import CloudError, GpuyardError
from gpuyard.planning.outputs import Outputs
from gpuyard.planning.record import Record
from gpuyard.spec import Spec
from gpuyard.state import formats, locks, space
from gpuyard.state.backends import LocalBackend, StateBackend
from gpuyard.state.ledger import Ledger
from gpuyard.state.sharing import LINK, Location, Sharing


@dataclass(frozen=True)
class Applied:
    """What the last `up` was given, so that later commands do not need the spec's file."""

    spec: dict[str, Any]
    """With its public keys written out."""
    settings: dict[str, Any]
    """The provider's."""
    identity_files: list[str]
    hourly: dict[str, float]
    managed: list[str] | None = None
    """The ids in the engine's state after the last apply that finished, if they were kept."""
    strays: list[Any] = field(default_factory=list)
    """What else was billed when the last apply began, as `ResourceJson`. `list` shows them."""


@dataclass(frozen=True)
class Unsettled:
    """Until an update gets all its nodes, a later `up` may choose other candidates."""

    pools: list[str]
    """Those that are new, or have another machine, since the last update that did."""
    first: bool
    """Whether none has, so that the cluster may still go to another place."""
    missed: bool = False
    """Whether the last update ended in a shortage."""
    removing: bool = False
    """Whether a search has begun to remove the cluster, in order to go elsewhere."""


@dataclass(frozen=True)
class _Unfinished:
    command: str


@dataclass(frozen=True)
class _SpecFile:
    path: str


def root(env: Environment) -> Path:
    return env.home / "clusters"


def names(env: Environment) -> list[str]:
    marks = (path for kind in ("record", LINK) for path in root(env).glob(f"*/{kind}.json"))
    return sorted({path.parent.name for path in marks})


class Store:
    """Reading it changes nothing. With no `spec`, the cluster is where this machine last saw it."""

    def __init__(
        self,
        name: str,
        env: Environment,
        spec: Spec | None = None,
        note: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.name = name
        self.folder = root(env) / name
        self._spec = spec
        self._note = note
        self._local = LocalBackend(self.folder)
        self._sharing = Sharing(self._local, env, note)
        self._held: Location | None = None

    @property
    def work(self) -> Path:
        """Where OpenTofu runs, and keeps its state unless that is shared."""
        return files.private_folder(self._local.work)

    @property
    def attached(self) -> bool:
        """Whether Pulumi or an export owns the cluster, so that there is no state here."""
        return self._local.has("attached")

    @property
    def linked(self) -> bool:
        """Whether this machine has only the way to a team's bucket."""
        return self._local.has(LINK) and not self._local.has("record")

    def mark_attached(self) -> None:
        self._local.write({"attached": formats.MARK.dump({})})

    def require_own(self, action: str) -> None:
        if self.attached:
            raise GpuyardError(
                f"{self.name} is attached: Pulumi or OpenTofu holds its state, "
                f"so gpuyard cannot {action}",
                f"do it there; `gpuyard detach {self.name}` forgets the cluster",
            )

    def require_first(self) -> None:
        """Before a new record is made: nothing may show that the cluster has one already."""
        self._sharing.require_first(self._location())

    def locked_here(self, command: str) -> AbstractContextManager[locks.Holder]:
        """For a command that leaves the bucket alone."""
        return locks.on_this_machine(self.folder, command)

    @contextmanager
    def locked(self, command: str = "up") -> Iterator[None]:
        """One changing command at a time. An `up` ends by moving the cluster to its `state`."""
        with ExitStack() as stack:
            stack.enter_context(space.naming(self.folder))
            if command == "down":
                stack.enter_context(self._local.without_room(self._note))
            else:
                space.require(self.folder)
            me = stack.enter_context(self.locked_here(command))
            stack.enter_context(self._leaving_no_folder())
            self.folder.parent.chmod(0o700)  # a store that was copied may have lost its modes
            if lock := self._bucket_lock(location := self._repaired()):
                stack.enter_context(lock.held(me))
                location = self._repaired()  # its last holder may have written in between
                stack.callback(self._sharing.leave_no_state, location)
            moving = location.moving and command == "up"
            if moving:
                self._sharing.require_room(location)
            self._sharing.configure(None if location.moving else location.shared)
            self._held = location
            try:
                yield
            finally:
                self._held = None
            if moving and location.moving:
                self._sharing.move(location)

    def repair(self) -> None:
        """Bring this machine's folder up to date with the bucket, for a command with no lock."""
        if self._location().pending_repairs:
            busy = log.ignoring(locks.Locked, why="the command that has the lock repairs it")
            with busy, locks.on_this_machine(self.folder, "status", wait=0):
                self._repaired()

    def holder(self) -> str | None:
        """Who has the lock in the bucket."""
        lock = self._bucket_lock(self._location())
        return lock.holder() if lock else None

    def unlock(self, confirm: Callable[[str], None]) -> str | None:
        """Remove the lock in the bucket, and say whose it was. `confirm` may raise to keep it."""
        with self.locked_here("unlock"):
            lock = self._bucket_lock(self._repaired())
            return lock.force(confirm) if lock else None

    def known_id(self) -> str | None:
        """It asks no bucket."""
        known = self._sharing.link() if self.linked else self._local.record()
        return known.id if known else None

    def record(self) -> Record | None:
        return self._backend().record()

    def applied(self) -> Applied | None:
        backend = self._backend(location := self._location())
        if (document := backend.read("applied", formats.REBUILD)) is None:
            return None
        applied = formats.APPLIED.load(Applied, document, backend.origin("applied"))
        if location.link and backend is location.shared:
            return replace(applied, identity_files=location.link.identity_files)
        return applied

    def outputs(self) -> Outputs | None:
        document = (backend := self._backend()).read("outputs", formats.REBUILD)
        return None if document is None else Outputs.from_json(document, backend.origin("outputs"))

    def unfinished(self) -> str | None:
        """The command that began to change the cloud, and has not come to its end."""
        backend = self._backend()
        with log.ignoring(GpuyardError, why="a mark that cannot be read is a mark all the same"):
            if (found := backend.read("unfinished")) is None:
                return None
            return formats.MARK.load(_Unfinished, found, backend.origin("unfinished")).command
        return "up"

    def unsettled(self) -> Unsettled | None:
        backend = self._backend()
        with log.ignoring(GpuyardError, why="the cluster then stays as it is"):
            if found := backend.read("unsettled"):
                return formats.MARK.load(Unsettled, found, backend.origin("unsettled"))
        return None

    def mark_unsettled(self, **facts: Any) -> None:
        """Changes these fields of the mark, if there is one."""
        if unsettled := self.unsettled():
            mark = formats.MARK.dump(asdict(replace(unsettled, **facts)))
            self._backend().write({"unsettled": mark})

    def settle(self) -> None:
        if self._backend().read("unsettled"):
            self._backend().write({"unsettled": None})

    def save(self, record: Record, applied: Applied, unsettled: Unsettled | None = None) -> None:
        backend = self._backend(location := self._location())
        link = location.link if backend is location.shared else None
        common = replace(applied, identity_files=[]) if link else applied
        mark = {"unsettled": formats.MARK.dump(asdict(unsettled))} if unsettled else {}
        documents = {"applied": formats.APPLIED.dump(asdict(common)), "record": record.to_json()}
        backend.write(mark | documents)
        if link:
            location.link = replace(link.to(record), identity_files=applied.identity_files)
            self._sharing.keep(location.link)

    def ledger(self) -> Ledger | None:
        backend = self._backend()
        with log.ignoring(GpuyardError, why="a new ledger says that it lacks what came before"):
            if found := backend.read("ledger"):
                return formats.LEDGER.load(Ledger, found, backend.origin("ledger"))
        return None

    def save_ledger(self, ledger: Ledger) -> None:
        self._backend().write({"ledger": formats.LEDGER.dump(asdict(ledger))})

    def spec_file(self) -> Path | None:
        """The file that last applied the cluster from this machine."""
        with log.ignoring(GpuyardError, why="the file is named only in warnings"):
            if document := self._local.read("spec-file"):
                return Path(formats.MARK.load(_SpecFile, document, "spec-file").path)
        return None

    def save_spec_file(self, path: Path) -> None:
        # A name that is not UTF-8 cannot be written as it is, and then matches no file.
        text = os.fsencode(path).decode(errors="replace")
        self._local.write({"spec-file": formats.MARK.dump({"path": text})})

    def save_outputs(self, outputs: Outputs) -> None:
        self._backend().write({"outputs": outputs.model_dump(mode="json")})

    def drop_outputs(self) -> None:
        self._backend().write({"outputs": None, "unsettled": None})

    @contextmanager
    def changing(self, command: str) -> Iterator[None]:
        self._backend().write({"unfinished": formats.MARK.dump({"command": command})})
        yield
        self._backend().write({"unfinished": None})

    def forget(self) -> None:
        location = self._location()
        if location.shared and not location.moving:
            location.shared.clear()
        self.forget_here()

    def start_over(self) -> None:
        """Under the lock, once nothing is left in the cloud: as before the first `up`."""
        location = self._location()
        self.forget()
        location.moving = False
        self._sharing.configure(location.shared)

    def forget_here(self) -> None:
        if id := self.known_id():
            keys.path_of(id).unlink(missing_ok=True)
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def _backend(self, location: Location | None = None) -> StateBackend:
        location = location or self._location()
        return location.shared if location.shared and not location.moving else self._local

    def _location(self) -> Location:
        """Without the lock, the bucket is read anew each time: a colleague may have written."""
        return self._held or self._sharing.find(self._spec)

    def _repaired(self) -> Location:
        location = self._sharing.find(self._spec)
        self._sharing.repair(location)
        return location

    def _bucket_lock(self, location: Location) -> locks.BucketLock | None:
        return (
            locks.BucketLock(location.shared, self.folder, self._note) if location.shared else None
        )

    @contextmanager
    def _leaving_no_folder(self) -> Iterator[None]:
        """Of a cluster that was never created, unless an error points at its log."""
        keep_log = False
        try:
            yield
        except CloudError:
            keep_log = True
            raise
        finally:
            known = self._local.has("record") or self._local.has(LINK)
            if not (known or keep_log or any(self.folder.glob("tofu/*.tfstate*"))):
                shutil.rmtree(self.folder, ignore_errors=True)
