"""Ctrl-C, SIGTERM and a closed terminal all stop a command the same way."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from gpuyard.cli import text
from gpuyard.errors import GpuyardError
from gpuyard.state.store import Store

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def stoppable(advice: Callable[[], str]) -> Iterator[None]:
    # An ignored SIGHUP is nohup's doing, and stays. Only the main thread may set a handler.
    main = threading.current_thread() is threading.main_thread()
    ours = [one for one in SIGNALS if main and signal.getsignal(one) != signal.SIG_IGN]
    before = {one: signal.signal(one, _stop) for one in ours}
    try:
        yield
    except KeyboardInterrupt:
        raise GpuyardError("interrupted", advice()) from None
    finally:
        for one, handler in before.items():
            signal.signal(one, handler)


def _stop(number: int, frame: object) -> None:
    # The terminal may be gone, or being written to. The debug log goes there too.
    with suppress(OSError, RuntimeError):
        text.note("\nStopping; what is under way is being saved")
    raise KeyboardInterrupt


def what_next(store: Store) -> str:
    down = f"`gpuyard down {store.name}`"
    if (command := store.unfinished()) == "down":
        return f"what remains is billed: run {down} again"
    if command:
        return f"what was created is billed: run `gpuyard up {store.name}` to go on, or {down}"
    if store.outputs():
        return f"{store.name} is up, and billed until {down}"
    return "nothing was changed"
