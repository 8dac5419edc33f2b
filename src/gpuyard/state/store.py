"""One cluster's record, outputs and OpenTofu state: on this machine, or in a team's bucket."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from gpuyard import files, keys
from gpuyard.errors import CloudError, GpuyardError
from gpuyard.planning.outputs import Outputs
from gpuyard.planning.record import Record
from gpuyard.sandbox import process as sandboxes
from gpuyard.spec import Spec
from gpuyard.state import formats, locks
from gpuyard.state.backends import Folder, StateBackend
from gpuyard.state.sharing import LINK, Location, Sharing

VERSION = 1
_DERIVED = "remove it, and run `gpuyard up SPEC`"


@dataclass(frozen=True)
class Applied:
    """What the last `up` was given, so that later commands do not need the spec's file."""

    spec: dict[str, Any]
    """With its public keys written out."""
    settings: dict[str, Any]
    """The provider's."""
    identity_files: list[str]
    hourly: dict[str, float]


def root(sandbox: bool) -> Path:
    return (sandboxes.root() if sandbox else files.home()) / "clusters"


def names(sandbox: bool) -> list[str]:
    marks = (path for kind in ("record", LINK) for path in root(sandbox).glob(f"*/{kind}.json"))
    return sorted({path.parent.name for path in marks})


class Store:
    """With no `spec`, the cluster is wherever this machine last saw it."""

    def __init__(
        self,
        name: str,
        sandbox: bool,
        spec: Spec | None = None,
        note: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.name = name
        self.folder = root(sandbox) / name
        self._spec = spec
        self._note = note
        self._local = Folder(self.folder)
        self._sharing = Sharing(self._local, sandbox, note)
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
        self._local.write({"attached": {"version": VERSION}})

    def require_own(self, action: str) -> None:
        if self.attached:
            raise GpuyardError(
                f"{self.name} is attached: Pulumi or OpenTofu holds its state, "
                f"so gpuyard cannot {action}",
                f"do it there; `gpuyard detach {self.name}` forgets the cluster",
            )

    def require_first(self) -> None:
        """Before a new record is made: nothing may show that the cluster has one already."""
        self._sharing.require_first(self._home())

    def locked_here(self, command: str) -> AbstractContextManager[locks.Holder]:
        """For a command that leaves the bucket alone."""
        return locks.on_this_machine(self.folder, command)

    @contextmanager
    def locked(self, command: str = "up") -> Iterator[None]:
        """One changing command at a time. An `up` ends by moving the cluster to its `state`."""
        with self.locked_here(command) as me, self._leaving_no_folder(), ExitStack() as stack:
            self.folder.parent.chmod(0o700)  # a store that was copied may have lost its modes
            if lock := self._bucket_lock(home := self._settled()):
                stack.enter_context(lock.held(me))
                home = self._settled()  # its last holder may have written in between
                stack.callback(self._sharing.leave_no_state, home)
            moving = home.moving and command == "up"
            if moving:
                self._sharing.require_room(home)
            self._sharing.configure(None if home.moving else home.shared)
            self._held = home
            try:
                yield
            finally:
                self._held = None
            if moving:
                self._sharing.move(home)

    def holder(self) -> str | None:
        """Who has the lock in the bucket."""
        lock = self._bucket_lock(self._home())
        return lock.holder() if lock else None

    def unlock(self, confirm: Callable[[str], None]) -> str | None:
        """Remove the lock in the bucket, and say whose it was. `confirm` may raise to keep it."""
        with self.locked_here("unlock"):
            lock = self._bucket_lock(self._settled())
            return lock.force(confirm) if lock else None

    def known_id(self) -> str | None:
        """It asks no bucket."""
        known = self._sharing.link() if self.linked else self._local.record()
        return known.id if known else None

    def record(self) -> Record | None:
        return self._shelf().record()

    def applied(self) -> Applied | None:
        shelf = self._shelf(home := self._home())
        if (document := shelf.read("applied", _DERIVED)) is None:
            return None
        applied = formats.APPLIED.load(Applied, document, shelf.origin("applied"))
        if home.link and shelf is home.shared:
            return replace(applied, identity_files=home.link.identity_files)
        return applied

    def outputs(self) -> Outputs | None:
        document = (shelf := self._shelf()).read("outputs", _DERIVED)
        return None if document is None else Outputs.from_json(document, shelf.origin("outputs"))

    def unfinished(self) -> str | None:
        """The command that began to change the cloud, and has not come to its end."""
        shelf, mark = self._shelf(), {}
        with suppress(GpuyardError):  # a mark that cannot be read is a mark all the same
            if (found := shelf.read("unfinished")) is None:
                return None
            mark = found
        return str(mark.get("command", "up"))

    def save(self, record: Record, applied: Applied) -> None:
        shelf = self._shelf(home := self._home())
        link = home.link if shelf is home.shared else None
        common = replace(applied, identity_files=[]) if link else applied
        shelf.write({"applied": {"version": VERSION, **asdict(common)}, "record": record.to_json()})
        if link:
            home.link = replace(link.to(record), identity_files=applied.identity_files)
            self._sharing.keep(home.link)

    def save_outputs(self, outputs: Outputs) -> None:
        self._shelf().write({"outputs": outputs.model_dump(mode="json")})

    def drop_outputs(self) -> None:
        self._shelf().write({"outputs": None})

    @contextmanager
    def changing(self, command: str) -> Iterator[None]:
        self._shelf().write({"unfinished": {"version": VERSION, "command": command}})
        yield
        self._shelf().write({"unfinished": None})

    def forget(self) -> None:
        home = self._home()
        if home.shared and not home.moving:
            home.shared.clear()
        self.forget_here()

    def forget_here(self) -> None:
        if id := self.known_id():
            keys.path_of(id).unlink(missing_ok=True)
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def _shelf(self, home: Location | None = None) -> StateBackend:
        home = home or self._home()
        return home.shared if home.shared and not home.moving else self._local

    def _home(self) -> Location:
        """Without the lock, the bucket is read anew each time: a colleague may have written."""
        home = self._held or self._sharing.find(self._spec)
        if home.chores:
            with suppress(locks.Locked), locks.on_this_machine(self.folder, "status", wait=0):
                return self._settled()
        return home

    def _settled(self) -> Location:
        home = self._sharing.find(self._spec)
        while home.chores:
            home.chores.pop(0)()
        return home

    def _bucket_lock(self, home: Location) -> locks.BucketLock | None:
        return locks.BucketLock(home.shared, self.folder, self._note) if home.shared else None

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
