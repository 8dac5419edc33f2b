"""A network with nothing but loopback, and processes that cannot outlive their owner."""

import ctypes
import os
import socket
import subprocess
import threading
import time
from contextlib import contextmanager

CLONE_NEWNET = 0x40000000
PATIENCE = 600
# oslo.service logs this and forks another worker, without end. One such failure may pass.
FAILED_WORKER, WORKER_TRIES = "Error starting thread.", 5


class Namespace:
    """The first process reads a pipe from us. When that closes, the kernel ends all the others."""

    def __init__(self, folder, env):
        self.folder, self.env, self.daemons = folder, env, {}
        hold = "ip link set lo up; echo up; read -r _"
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--pid", "--fork", "--mount-proc", "sh", "-ec", hold],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=env,
        )
        if not self.holder.stdout.readline():
            raise RuntimeError("could not make a network namespace: these tests need root")

    def close(self):
        self.holder.communicate()
        for daemon in self.daemons.values():
            daemon.wait()

    @contextmanager
    def entered(self):
        """Move this thread into the network, with the threads and programs that it starts."""
        outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        inside = os.open(f"/proc/{self.holder.pid}/ns/net", os.O_RDONLY)
        try:
            _join(inside)
            yield
        finally:
            _join(outside)
            os.close(inside)
            os.close(outside)

    @contextmanager
    def watched(self):
        """If a daemon fails, end them all, so that no call keeps waiting, and raise its error."""
        done, failures = threading.Event(), []

        def watch():
            last_look = False
            while not last_look:
                last_look = done.wait(0.5)
                if failure := self._failure():
                    failures.append(failure)
                    os.write(self.holder.stdin.fileno(), b"\n")
                    return

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
            if failures:
                raise RuntimeError(failures[0]) from None

    def start(self, name, command, **env):
        self.daemons[name] = self._spawn(name, command, env)

    def run(self, name, command):
        try:
            status = self._spawn(name, command, {}).wait(PATIENCE)
        except subprocess.TimeoutExpired:
            raise TimeoutError(self._report(name, f"did not finish in {PATIENCE} s")) from None
        if status:
            raise RuntimeError(self._report(name, f"failed with status {status}"))

    def wait_until(self, name, state, condition):
        """Wait for the daemon `name` to be in `state`."""
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if failure := self._failure():
                raise RuntimeError(failure)
            if time.monotonic() > deadline:
                raise TimeoutError(self._report(name, f"was not {state} after {PATIENCE} s"))
            time.sleep(0.3)

    def wait_for_port(self, name, port):
        def listening():
            with self.entered(), socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        self.wait_until(name, f"listening on port {port}", listening)

    def _failure(self):
        for name, daemon in self.daemons.copy().items():
            # A daemon is taken off the list before it is stopped on purpose.
            if daemon.poll() is not None and self.daemons.get(name) is daemon:
                return self._report(name, f"ended with status {daemon.returncode}")
            if self._log(name).count(FAILED_WORKER) >= WORKER_TRIES:
                return self._report(name, "cannot start its workers")
        return None

    def _spawn(self, name, command, env):
        spaces = f"/proc/{self.holder.pid}/ns"
        enter = [f"--net={spaces}/net", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children"]
        with (self.folder / f"{name}.log").open("a") as log:
            return subprocess.Popen(
                ["nsenter", *enter, f"--wd={self.folder}", *command],
                env=self.env | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _report(self, name, problem):
        tail = self._log(name)[-4000:]
        return f"{name} {problem}. The end of {self.folder}/{name}.log:\n{tail}"

    def _log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")


def _join(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace, CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")
