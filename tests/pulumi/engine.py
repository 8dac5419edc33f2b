"""Runs a program under Pulumi's mocks, and notes all that it asks of the engine."""

import asyncio
import contextvars
import logging
import re
import zlib
from dataclasses import dataclass, field
from functools import cache

import pulumi
from google.protobuf.json_format import MessageToDict
from pulumi.runtime import mocks, rpc, settings
from pulumi.runtime.stack import run_pulumi_func

from gpuyard import clouds
from gpuyard.pulumi import sdks

UNKNOWN = rpc.UNKNOWN
STASH = "pulumi:index:Stash"


@cache
def stem(name):
    """What a Terraform name and its Pulumi name have in common."""
    return re.sub(r"(ies|ys?|[es]*)$", "", name.replace("_", "").lower())


@cache
def camel(name):
    return re.sub(r"_([a-z0-9])", lambda found: found[1].upper(), name)


@cache
def terraform_type(token):
    """None for what no Terraform provider has, such as a component."""
    package, module, name = token.split(":")
    path = f"{package}.{module.partition('/')[0]}.{name}".lower().replace(".index.", ".")
    for sdk in map(sdks.of, clouds.names()):
        for type, row in sdk.table.items():
            if type != "version" and f"{sdk.name}.{row['path']}".replace("_", "").lower() == path:
                return type, sdk.shape(type)
    return None, None


@dataclass
class Registered:
    request: object
    inputs: dict

    @property
    def needs(self):
        return set(self.request.dependencies)


@dataclass
class Run:
    resources: dict = field(default_factory=dict)
    """By URN."""
    lookups: list = field(default_factory=list)
    """(Terraform type, arguments, the name that its answers are under, provider)"""
    answers: dict = field(default_factory=dict)
    """The value made up for each (URN or look-up, path of stems)."""
    exports: dict = field(default_factory=dict)
    warnings: list = field(default_factory=list)
    result: object = None

    def of(self, token):
        return [one for one in self.resources.values() if one.request.type == token]

    def one(self, token):
        [found] = self.of(token)
        return found

    def by_address(self, prefix):
        """The cloud's resources whose names start with a cluster's."""
        return {
            f"{type}.{one.request.name.removeprefix(f'{prefix}-')}": urn
            for urn, one in self.resources.items()
            if (type := terraform_type(one.request.type)[0])
            and one.request.name.startswith(f"{prefix}-")
        }

    def answer(self, owner, kind, path=()):
        """A value for every output, each different, so that a wrong reference shows."""
        if isinstance(kind, list):
            return [self.answer(owner, kind[0], path)]
        if isinstance(kind, dict):
            fields = {key: inner for key, inner in kind.items() if key != "@"}
            return {camel(k): self.answer(owner, v, (*path, stem(k))) for k, v in fields.items()}
        text = "/".join([owner.rpartition(":")[2], *path, f"{zlib.crc32(owner.encode()):x}"])
        number = zlib.crc32(text.encode()) % 10_000
        value = {"str": text, "int": number, "float": number, "bool": True}.get(kind)
        return self.answers.setdefault((owner, path), value)


class _Engine(mocks.MockMonitor, pulumi.runtime.Mocks, logging.Handler):
    def __init__(self, run, preview, state, given):
        mocks.MockMonitor.__init__(self, self)
        logging.Handler.__init__(self, logging.WARNING)
        self.run, self.preview, self.state, self.given = run, preview, state, given

    def emit(self, record):
        self.run.warnings.append(record.getMessage())

    def make_urn(self, parent, type_, name):
        """The same in a component and out of one, so that their values compare."""
        return super().make_urn("", type_, name)

    def RegisterResource(self, request):
        urn = self.make_urn("", request.type, request.name)
        if request.type != "pulumi:pulumi:Stack":
            assert urn not in self.run.resources, f"{urn} is registered twice"
            self.run.resources[urn] = Registered(request, MessageToDict(request.object))
        return super().RegisterResource(request)

    def new_resource(self, args):
        urn = self.make_urn("", args.typ, args.name)
        if args.typ == STASH:
            return "stash", {"input": self._stashed(urn, args.inputs["input"])}
        shape = terraform_type(args.typ)[1]
        if not shape:
            return args.name, args.inputs | self.given.get(args.name, {})
        if self.preview:
            return None, {}
        state = self.run.answer(urn, shape.inputs | shape.outputs) | self.given.get(args.name, {})
        return state.pop("id"), state

    def _stashed(self, urn, value):
        """As Pulumi documents ignore_changes: the state's value, if the state has one."""
        if self.run.resources[urn].request.ignoreChanges:
            value = self.state.get(urn, value)
        if not self.preview:
            self.state[urn] = value
        return value

    def call(self, args):
        type, shape = terraform_type(args.token)
        owner = f"{args.args}:{type}"
        self.run.lookups.append((type, args.args, owner, args.provider))
        return self.run.answer(owner, shape.outputs)


def run(program, *, preview=False, stack="dev", state=None, given=None, config=None, secrets=()):
    """`state` lasts from run to run. `given` holds outputs of the program's own, by resource."""
    result = Run()

    async def main():
        engine = _Engine(result, preview, {} if state is None else state, given or {})
        # A failure is raised once. Each Output that it reached would report it again when freed.
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: None)
        logger = logging.Logger("engine")
        logger.addHandler(engine)
        # A program that failed leaves its tasks behind, in state that every context shares.
        settings.SETTINGS.rpc_manager.clear()
        settings.SETTINGS.outputs.clear()
        pulumi.runtime.set_mocks(engine, "infra", stack, preview, logger, engine)
        pulumi.runtime.set_all_config(config or {}, list(secrets))

        async def body():
            result.result = program()
            # The SDK waits for them one at a time, at a cost that grows with the square.
            if tasks := list(settings.SETTINGS.outputs):
                await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            for key, value in settings.get_root_resource().outputs.items():
                result.exports[key] = await pulumi.Output.from_input(value).future()

        await run_pulumi_func(body)

    try:
        contextvars.Context().run(asyncio.run, main())
    except Exception as error:
        error.run = result
        raise
    return result
