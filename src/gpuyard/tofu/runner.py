"""Runs OpenTofu in one folder, and reads its machine-readable log."""

import json
import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from gpuyard import files
from gpuyard.engine import Change as Change
from gpuyard.engine import EngineError, Problem
from gpuyard.engine import Step as Step
from gpuyard.tofu import process
from gpuyard.tofu.render import MAIN_FILE
from gpuyard.tofu.toolchain import Toolchain

PLAN_FILE = "saved.tfplan"
LOG_FILE = "tofu.log"

# These would send a command to another state, or change what it does.
_OVERRIDES = ("TF_CLI_ARGS", "TF_WORKSPACE", "TF_DATA_DIR", "TF_PLUGIN_CACHE_DIR")
_STAGES = {"apply_start": "started", "apply_complete": "done", "apply_errored": "failed"}


class TofuError(EngineError):
    def __init__(self, problems: list[Problem], log: Path) -> None:
        super().__init__(problems, f"the full log is {log}")


class Tofu:
    def __init__(self, toolchain: Toolchain, folder: Path, env: Mapping[str, str]) -> None:
        self.toolchain = toolchain
        self.folder = folder
        self.pending = False
        """Whether applying the saved plan would do anything, if only to outputs or the state."""
        self.env = {
            "GOGC": "400",  # trades memory for a fifth less start-up time in the providers
            **{name: value for name, value in env.items() if not name.startswith(_OVERRIDES)},
            **toolchain.quick_env,
            "CHECKPOINT_DISABLE": "1",
            "TF_IN_AUTOMATION": "1",
        }

    def configure(self, document: Mapping[str, Any]) -> None:
        """Write the configuration, and initialise the folder unless that is done."""
        process.wait_for_exit(self.folder)
        files.write_json(self.folder / MAIN_FILE, document)
        (self.folder / LOG_FILE).write_text("")
        stamp = self.folder / ".terraform" / "gpuyard-init"
        wanted = json.dumps([document["terraform"], str(self.toolchain)])
        links = stamp.parent.glob("providers/*/*/*/*/*")
        if stamp.exists() and stamp.read_text() == wanted and any(path.exists() for path in links):
            return
        # The mirror's builds and the registry's hash differently.
        (self.folder / ".terraform.lock.hcl").unlink(missing_ok=True)
        self._finish("init", "-input=false")
        stamp.write_text(wanted)

    def provider_version(self) -> str | None:
        """The one that `configure` found, which from the registry may be any that is accepted."""
        return max(
            (path.name for path in self.folder.glob(".terraform/providers/*/*/*/*")), default=None
        )

    def plan(
        self, remake: Sequence[str] = (), refresh: bool = True, only: Sequence[str] = ()
    ) -> list[Change]:
        """Save a plan for `apply`, and say what is in it. `remake` has addresses to replace."""
        forced = [f"-replace={one}" for one in remake] + [f"-target={one}" for one in only]
        forced += [] if refresh else ["-refresh=false"]
        events = self._finish("plan", "-input=false", f"-out={PLAN_FILE}", *forced)
        planned = (event["change"] for event in events if event["type"] == "planned_change")
        changes = [
            Change(
                change["resource"]["addr"], change["action"], (), change.get("reason") == "tainted"
            )
            for change in planned
            if change["action"] in ("create", "update", "replace", "delete", "import")
        ]
        outputs = [o for event in events for o in event.get("outputs", {}).values()]
        self.pending = bool(changes) or any(output.get("action") != "noop" for output in outputs)
        # Reading the saved plan starts the provider again, so do it only for what it can add.
        if any(change.action in ("update", "replace") for change in changes):
            differing = self._differing()
            changes = [
                one if one.tainted else replace(one, attributes=differing.get(one.address, ()))
                for one in changes
            ]
        return sorted(changes, key=lambda change: change.address)

    def _differing(self) -> dict[str, tuple[str, ...]]:
        [plan] = self._finish("show", PLAN_FILE, private=True)
        found = {}
        for resource in plan.get("resource_changes", []):
            change = resource["change"]
            if not (change["before"] and change["after"]):
                continue
            before, after = change["before"], change["after"]
            forcing = {path[0] for path in change.get("replace_paths", [])}
            unequal = {key for key in before if before[key] != after.get(key)} - {"tags_all"}
            found[resource["address"]] = tuple(sorted(forcing or unequal))
        return found

    def apply(self, on_step: Callable[[Step], None]) -> dict[str, Any]:
        """Apply the saved plan, and give the outputs."""
        outputs: dict[str, Any] = {}
        with closing(self._run("apply", "-input=false", "-parallelism=30", PLAN_FILE)) as events:
            for event in events:
                if (stage := _STAGES.get(event["type"])) and event["hook"]["action"] != "read":
                    hook = event["hook"]
                    seconds = int(hook.get("elapsed_seconds", 0))
                    on_step(Step(hook["resource"]["addr"], hook["action"], stage, seconds))
                elif event["type"] == "outputs":
                    outputs = {name: one.get("value") for name, one in event["outputs"].items()}
        return outputs

    def refresh(self) -> None:
        """Drop from the state what no longer exists. Nothing in the cloud changes."""
        self._finish("apply", "-input=false", "-refresh-only", "-auto-approve", "-parallelism=30")

    def plain(self, *arguments: str, private: bool = False) -> str:
        """Run a command that has no machine-readable log, and give what it printed."""
        run = process.Run([self.toolchain.tofu, *arguments], self.folder, self.env)
        with self._output(private) as output:
            text = "".join(run.lines(output))
        if run.status:
            told = re.sub(r"\x1b\[[0-9;]*m|[\u2502\u2575\u2577]", "", text)
            raise TofuError([Problem(None, " ".join(told.split()))], self.folder / LOG_FILE)
        return text

    @contextmanager
    def _output(self, private: bool) -> Iterator[Path]:
        """Whole plans and states stay out of the log, which users pass around."""
        if not private:
            yield self.folder / LOG_FILE
            return
        with NamedTemporaryFile(dir=self.folder, prefix=".output-") as file:
            yield Path(file.name)

    def _finish(self, *arguments: str, private: bool = False) -> list[dict[str, Any]]:
        return list(self._run(*arguments, private=private))

    def _run(
        self, command: str, *arguments: str, private: bool = False
    ) -> Generator[dict[str, Any], None, None]:
        problems: list[Problem] = []
        other: list[str] = []
        words = [command, "-json", "-no-color", *arguments]
        run = process.Run([self.toolchain.tofu, *words], self.folder, self.env)
        with self._output(private) as output, closing(run.lines(output)) as lines:
            for line in lines:
                if (event := _event(line)) is None:
                    other.append(line.strip())
                elif event.get("diagnostic", {}).get("severity") == "error":
                    problems.append(_problem(event["diagnostic"]))
                else:
                    yield event
        if run.status:
            ended = "\n".join(filter(None, other)) or f"OpenTofu ended with {run.status}"
            raise TofuError(problems or [Problem(None, ended)], self.folder / LOG_FILE)


def _event(line: str) -> dict[str, Any] | None:
    try:
        event = json.loads(line)
    except ValueError:
        return None
    return {"type": "", **event} if isinstance(event, dict) else None


def _problem(diagnostic: Mapping[str, Any]) -> Problem:
    text = ": ".join(filter(None, (diagnostic["summary"], diagnostic.get("detail"))))
    return Problem(diagnostic.get("address"), " ".join(text.split()))
