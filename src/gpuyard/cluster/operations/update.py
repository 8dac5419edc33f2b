"""One pass from a spec to the cloud: decide, plan, and then apply that very plan."""

import time
from dataclasses import replace
from typing import Any

from gpuyard import compiler, keys
from gpuyard.cluster import failures, timing
from gpuyard.cluster.operations import protection
from gpuyard.cluster.plan import Plan, losses
from gpuyard.cluster.progress import Progress
from gpuyard.cluster.reconcile.recovery import Recovery
from gpuyard.cluster.site import Site
from gpuyard.cluster.status import Status, wait_for_nodes
from gpuyard.compiler import Compiled
from gpuyard.diagnostics import Diagnostic, SpecError, has_errors
from gpuyard.errors import GpuyardError
from gpuyard.graph import Graph
from gpuyard.planning.outputs import OUTPUT_NAME, Outputs
from gpuyard.planning.record import Record
from gpuyard.spec import Reading, SpecSource
from gpuyard.state.store import Applied, Store
from gpuyard.tofu import render
from gpuyard.tofu.runner import TofuError


class Update:
    """Making one plans it, and changes nothing. The store must be locked meanwhile."""

    def __init__(
        self,
        command: str,
        source: SpecSource,
        record: Record,
        store: Store,
        sandbox: bool,
        progress: Progress,
        remake: str | None = None,
    ) -> None:
        self.store = store
        self.progress = progress
        self.private_key: str | None = None
        draft = compiler.check(source, record, fetch=not sandbox).require()
        self.site = Site(draft.blueprint.record, sandbox)
        self.compiled = compiler.check(source, self._informed(draft), fetch=not sandbox).require()
        self.site.record = self.compiled.blueprint.record
        self.spec = self.compiled.blueprint.spec
        warnings = self._preflight()
        self.graph = self.compiled.graph()
        self.remade = remake and _address_of(self.graph, store.outputs(), remake)
        self.tofu = self.site.tofu(store.work)
        self.recovery = Recovery(self.site, store, self.tofu, progress)
        progress.note(f"Planning {self.spec.name}")
        try:
            settings = self.site.settings(self.graph.settings)
            document = render.document(replace(self.graph, settings=settings))
            remade = self._with_disks(self.remade) if self.remade else ()
            changes = self.recovery.plan(self.graph, document, remade)
        except TofuError as error:
            raise failures.translated(
                error, self.site.cloud, self.spec, "nothing was changed"
            ) from error
        protection.enforce(self.compiled.blueprint.record.protected, changes, self.site.cloud)
        self.plan = Plan(
            self.spec.name,
            command,
            self.compiled.blueprint.record.identity or "",
            changes,
            losses=losses(changes, self.site.cloud, self.compiled.blueprint.rolling)
            | self.recovery.losses,
            bill=self.compiled.bill,
            warnings=[*warnings, *self.recovery.warnings],
        )

    def _informed(self, draft: Compiled) -> Record:
        """The record, with what planning cannot find out by itself."""
        blueprint, site = draft.blueprint, self.site
        record, access = blueprint.record, blueprint.spec.access
        protected = protection.in_force(record, blueprint.spec)
        record = replace(record, identity=site.identity(), protected=protected, remains=None)
        if not access.ssh_key and not record.public_key:
            self.private_key, public_key = keys.generate()
            record = replace(record, public_key=public_key)
        admits_caller = access.ssh_from is None and access.via != "direct"
        record = timing.informed(record, blueprint, site.account)
        pins = {i.name: i.pinned or site.account.pin_image(i.name) for i in blueprint.images}
        return replace(
            record,
            caller=site.caller() if admits_caller else None,
            images={name: pin for name, pin in pins.items() if pin},
        )

    def _with_disks(self, machine: str) -> list[str]:
        parts = self.graph.resources[machine].dependencies
        disks = self.site.cloud.disk_types
        return [machine, *(part for part in parts if self.graph.resources[part].type in disks)]

    def _preflight(self) -> list[Diagnostic]:
        found = [*self.compiled.warnings, *self.site.account.preflight(self.compiled.blueprint)]
        found += timing.findings(self.compiled)
        found = Reading(self.spec.document).with_findings(found)
        if has_errors(found):
            raise SpecError(found)
        return found

    def apply(self) -> Status:
        began = time.time()
        timing.require_time(self.compiled.blueprint.record)  # consent may have taken long
        self._remember()
        with self.store.changing(self.plan.command), self.recovery.tidying():
            outputs = self.store.outputs()
            if self.tofu.pending or not outputs:
                outputs = self._apply()
                self.store.save_outputs(outputs)
        return wait_for_nodes(self.site, outputs, self.spec, began, self.progress)

    def _remember(self) -> None:
        """Before the first change, so that whatever gets created can be found again."""
        blueprint, earlier = self.compiled.blueprint, self.store.applied()
        if self.private_key:
            keys.keep(blueprint.id, self.private_key)
        spec = self.spec.to_json()
        if self.spec.access.ssh_key:
            spec["access"]["ssh_key"] = list(blueprint.public_keys)
        identities = [str(path) for path in keys.private_halves(self.spec)]
        identities = identities or (earlier.identity_files if earlier else [])
        record = replace(blueprint.record, provider_version=self.tofu.provider_version())
        hourly = self.compiled.bill.hourly if self.compiled.bill.complete else {}
        self.store.save(record, Applied(spec, self.graph.settings, identities, hourly))

    def _apply(self) -> Outputs:
        try:
            values = self.tofu.apply(self.progress.step)
        except TofuError as error:
            advice = (
                f"what was created is billed: run `gpuyard {self.plan.command}` again to go on, "
                f"or `gpuyard down {self.spec.name}`"
            )
            explained = failures.with_causes(error, self.site.account)
            raise failures.translated(explained, self.site.cloud, self.spec, advice) from error
        return Outputs.from_json(values.get(OUTPUT_NAME), "OpenTofu's output")


def _address_of(graph: Graph, known: Outputs | None, machine: str) -> str:
    """The resource behind the static machine with this id: the outputs list both in one order."""
    planned: Any = graph.outputs[OUTPUT_NAME]
    if known and known.jumphost and known.jumphost.id == machine:
        return str(planned["jumphost"]["id"].address)
    for name, pool in known.pools.items() if known else ():
        resources = planned["pools"].get(name, {}).get("nodes", ())
        for host, resource in zip(pool.nodes, resources, strict=False):
            if host.id == machine:
                return str(resource["id"].address)
    raise GpuyardError(f"the last `up` that finished did not make {machine}", "run it again first")
