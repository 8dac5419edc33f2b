"""The emulator as a WSGI application.

Resource Manager and sign-in are at its root. A data plane is found by the request's host, or lies
under `/PLANE/NAME/`. `/inventory` names all that was made through the API.
"""

import pkgutil
import threading
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from wsgiref.types import StartResponse, WSGIEnvironment

from werkzeug.wrappers import Request, Response

from gpuyard.sandbox.azure import access, manager, prices, registry, signin
from gpuyard.sandbox.azure.api import PLANES, TICKS, DataCall, Refusal, Store
from gpuyard.sandbox.azure.fleet import AzureFleet

# Importing a service registers its kinds and handlers.
for _module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    import_module(f"{__package__}.{_module.name}")


class Emulator:
    def __init__(self) -> None:
        self.store = Store()
        self._fleet = AzureFleet(self.store)
        self._lock = threading.Lock()

    def __call__(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        request.get_data()  # read it before taking the lock
        with self._lock:
            try:
                for tick in TICKS:
                    tick(self.store)
                response = self._fleet.answer(request) or self._answer(request)
            except Refusal as refusal:
                headers = {"Retry-After": "1"} if refusal.status == 429 else {}
                response = manager.reply(refusal.body(), refusal.status, headers)
        return response(environ, start)

    def _answer(self, request: Request) -> Response:
        caller = access.Caller(self.store, request, self._fleet.caller)
        for name, plane in PLANES.items():
            label, _, suffix = request.host.lower().partition(".")
            path = request.path
            if suffix != plane.suffix:
                if not path.startswith(f"/{name}/") or not label.isdecimal():
                    continue
                label, _, path = path.removeprefix(f"/{name}/").partition("/")
                path = f"/{path}"
            permit = caller.for_data(plane.audience)
            return plane.handler(DataCall(self.store, request, label, path, permit, caller.is_node))
        if request.path == "/oauth2/exchange":
            return registry.exchange(self.store, request, None)
        if not caller.is_node:
            if request.path == "/inventory":
                return manager.reply({"resources": self._inventory()})
            if body := signin.answer(request) or prices.answer(request):
                return manager.reply(body)
        return manager.answer(self.store, request, caller)

    def _inventory(self) -> list[str]:
        return [one["id"] for one in self.store.resources.values() if "_owned" not in one]


def create_app() -> Emulator:
    return Emulator()
