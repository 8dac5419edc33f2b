"""An attempt that got no nodes, and its removal."""

from dataclasses import replace

from gpuyard.cluster.operations.down import PlannedDown
from gpuyard.cluster.plan import Plan
from gpuyard.compiler import Compiled
from gpuyard.diagnostics import Code, listed
from gpuyard.engine import Change
from gpuyard.errors import CloudError
from gpuyard.spec import Reading

EARLIER_ATTEMPT = Code("earlier-attempt", "An `up` that got no nodes left parts, which go first.")


def before(down: PlannedDown, first: Compiled) -> Plan:
    """The removal, and then the first candidate. Only the graph tells of that, not the engine."""
    record, spec = down.site.record, first.blueprint.spec
    message = f"the last `up` got no nodes in {record.cloud} {record.region}"
    warning = EARLIER_ATTEMPT.warning(("name",), message, "what it left there is removed first")
    creates = [Change(one.address, "create") for one in first.graph() if not one.lookup]
    # Until an apply has finished, nothing can have been written to a file system.
    store = down.workspace.store
    unused = not store.outputs() or bool((mark := store.unsettled()) and mark.removing)
    return replace(
        down.plan,
        command="up",
        identity=first.blueprint.record.identity or "",
        changes=[*down.plan.changes, *creates],
        losses={} if unused else down.plan.losses,
        bill=first.bill,
        warnings=Reading(spec.document).with_findings([warning, *first.warnings]),
    )


def remove(down: PlannedDown) -> float:
    """With proof. Gives what the attempt has cost."""
    store = down.workspace.store
    store.mark_unsettled(removing=True)
    left = down.apply()
    if left.unverified:
        raise CloudError(
            f"cannot prove that the attempt is gone: {listed(left.unverified)} may not be listed",
            f"so no other place was tried; see `gpuyard down {store.name}`",
        )
    store.start_over()
    return left.spent.usd if left.spent else 0
