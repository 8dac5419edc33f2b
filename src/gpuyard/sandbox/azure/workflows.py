"""Logic Apps. Only a recurrence, and a loop over calls to Resource Manager, can run."""

from datetime import datetime, timedelta
from urllib.parse import urlsplit

from gpuyard import log
from gpuyard.sandbox.azure import identities, machines, resources, roles, rolls
from gpuyard.sandbox.azure.api import (
    Json,
    Kind,
    Refusal,
    Store,
    dig,
    last,
    not_emulated,
    same,
    split,
    ticks,
)
from gpuyard.sandbox.conditions import CONDITIONS

WORKFLOWS = "Microsoft.Logic/workflows"
_ARM = "https://management.azure.com/"
_EACH_CALL = {"method": "@item().method", "uri": "@item().uri"}


class Workflows(Kind):
    type = WORKFLOWS
    model = "logic.Workflow"
    refers = False
    slow = False

    def write(self, store: Store, new: Json, old: Json | None) -> None:
        properties = new["properties"]
        properties.setdefault("state", "Enabled")
        identities.attach(store, new)
        for trigger in properties["definition"]["triggers"].values():
            if trigger["type"] != "Recurrence" or trigger["recurrence"]["frequency"] != "Minute":
                raise not_emulated("this trigger")
            trigger["evaluatedRecurrence"] = trigger["recurrence"]
        for loop in properties["definition"]["actions"].values():
            if not _principal(store, new, loop):
                message = f"The workflow '{new['name']}' does not have the identity that it uses."
                raise Refusal("WorkflowManagedIdentityNotSpecified", message)


def _principal(store: Store, workflow: Json, loop: Json) -> str | None:
    inner = list(loop.get("actions", {}).values())
    inputs = dig(inner[0], "inputs") if len(inner) == 1 else {}
    login = inputs.get("authentication", {})
    if loop["type"] != "Foreach" or inputs != {**_EACH_CALL, "authentication": login}:
        raise not_emulated("this action")
    if (login["type"], login["audience"]) != ("ManagedServiceIdentity", _ARM):
        raise not_emulated("this authentication")
    own = identities.of(store, workflow)
    return next((one["principalId"] for one in own if same(one["id"], login["identity"])), None)


@ticks
def run_due(store: Store) -> None:
    for workflow in store.of(WORKFLOWS):
        properties, now = workflow["properties"], CONDITIONS.now()
        definition = properties["definition"]
        for trigger in definition["triggers"].values() if properties["state"] == "Enabled" else ():
            start = datetime.fromisoformat(trigger["recurrence"]["startTime"])
            turn = (now - start) // timedelta(minutes=trigger["recurrence"]["interval"])
            if turn >= 0 and workflow.get("_ran") != (start, turn):
                workflow["_ran"] = (start, turn)
                for loop in definition["actions"].values():
                    _run(store, _principal(store, workflow, loop) or "", loop["foreach"])


def _run(store: Store, principal: str, calls: list[Json]) -> None:
    for call in calls:
        path, deletes = urlsplit(call["uri"]).path, call["method"] == "DELETE"
        id = path if deletes else path.rpartition("/")[0]
        action = f"{split(path)[1]}/{'delete' if deletes else 'action'}"
        if not (call["uri"].startswith(_ARM) and roles.allowed(store, principal, action, id)):
            continue
        with log.ignoring(Refusal, why="only that call of the run fails"):
            if deletes:
                resources.delete(store, id)
            elif last(path) == "cancel":
                rolls.cancel(store[path.rsplit("/", 2)[0]])
            else:
                machines.power(store, store[id], last(path))
