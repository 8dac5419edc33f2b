"""A light client for Azure Resource Manager: versions, pages, operations and errors."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from azure.core import PipelineClient
from azure.core.exceptions import AzureError
from azure.core.pipeline.policies import RetryPolicy
from azure.core.pipeline.transport import RequestsTransport
from azure.core.rest import HttpRequest, HttpResponse

from gpuyard import log
from gpuyard.clouds.azure import errors
from gpuyard.clouds.azure.live.credentials import LOG_IN, Login, SandboxLogin
from gpuyard.errors import CloudError, Denied
from gpuyard.provider.account import Target
from gpuyard.provider.errors import advice

ENDPOINT = "https://management.azure.com"
TIMEOUT_SECONDS = 90
OPERATION_SECONDS = 20 * 60
LONGEST_PAUSE_SECONDS = 5
# The first that matches what follows the last `/providers/` of a path.
VERSIONS = {
    r"Microsoft\.Authorization/": "2022-04-01",
    r"Microsoft\.Compute/disks": "2024-03-02",
    r"Microsoft\.Compute/skus": "2021-07-01",
    r"Microsoft\.Compute/.*/placementScores/": "2025-06-05",
    r"Microsoft\.Compute/virtualMachineScaleSets/.*/(networkInterfaces|publicipa)": "2018-10-01",
    r"Microsoft\.Compute/": "2024-11-01",
    r"Microsoft\.Insights/": "2022-10-01",
    r"Microsoft\.KeyVault/": "2023-07-01",
    r"Microsoft\.Logic/": "2019-05-01",
    r"Microsoft\.ManagedIdentity/": "2023-01-31",
    r"Microsoft\.Network/": "2024-05-01",
    r"Microsoft\.Storage/": "2023-05-01",
    r"Microsoft\.StorageCache/": "2024-07-01",
    r"": "2021-04-01",
}


class Refused(CloudError):
    """Azure answered with an error, or an operation ended in one."""

    def __init__(self, status: int, error: Any) -> None:
        self.status, self.code = status, error.get("code")
        text = said(error) or f"HTTP {status}"
        super().__init__(f"Azure: {text}", LOG_IN if status == 401 else advice(errors.KNOWN, text))


class Forbidden(Refused, Denied):
    pass


def said(error: Any) -> str:
    """With the codes, which change less often than the wording. The cause may be in a detail."""
    own = f"{error.get('message', '')} ({error['code']})" if error.get("code") else ""
    details = (one for one in error.get("details") or () if isinstance(one, dict))
    return " ".join([own or error.get("message", ""), *map(said, details)]).strip()


def short(id: str) -> str:
    return id.rpartition("/")[2]


def same(one: str, other: str) -> bool:
    """Azure gives the ids of one thing in several letter cases."""
    return one.lower() == other.lower()


@contextmanager
def unless_gone() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        if refusal.status != 404 or refusal.code == "SubscriptionNotFound":
            raise


class Client:
    def __init__(self, target: Target) -> None:
        self.emulator, self.region = target.emulator, target.region
        self.login = SandboxLogin(target.account) if target.emulator else Login(target.account)

    @property
    def subscription(self) -> str:
        """Its path."""
        return f"/subscriptions/{self.login.subscription}"

    @property
    def location(self) -> str:
        """The path under which Compute tells of the region."""
        return f"{self.subscription}/providers/Microsoft.Compute/locations/{self.region}"

    def transport(self) -> RequestsTransport:
        """The sandbox is never reached through the user's proxy."""
        return RequestsTransport(
            use_env_settings=not self.emulator, connection_timeout=30, read_timeout=TIMEOUT_SECONDS
        )

    @cached_property
    def _http(self) -> "PipelineClient[HttpRequest, HttpResponse]":
        retries = RetryPolicy(retry_status=6, retry_connect=0 if self.emulator else 2)
        transport = self.transport()
        transport.open()  # not in each thread
        return PipelineClient(ENDPOINT, policies=[retries], transport=transport)

    def token(self) -> str:
        return self.login.get_token(f"{ENDPOINT}/.default").token

    def call(self, verb: str, path: str, body: Any = None, **query: str) -> Any:
        """Retried while Azure throttles or fails, so it must be safe to repeat. It does not wait.

        The names in `query` get the `$` that OData gives them.
        """
        return _document(self._managed(verb, _address(path, query), body))

    def find(self, path: str, **query: str) -> Any:
        with unless_gone():
            return self.call("GET", path, **query)
        return None

    def items(self, path: str, **query: str) -> list[Any]:
        """None where the parent is gone, or the subscription has never used the service."""
        try:
            page = self.find(path, **query) or {}
        except Refused as refusal:
            if refusal.code not in ("MissingSubscriptionRegistration", "SubscriptionNotRegistered"):
                raise
            return []
        found = list(page.get("value") or ())
        while link := page.get("nextLink"):
            page = _document(self._managed("GET", link))
            found += page.get("value") or ()
        return found

    def finish(self, verb: str, path: str, body: Any = None) -> None:
        """Make a change, and wait for its operation to end."""
        answer = self._managed(verb, _address(path, {}), body)
        status = answer.headers.get("Azure-AsyncOperation")
        link = status or (answer.status_code == 202 and answer.headers.get("Location"))
        deadline, pause = time.monotonic() + OPERATION_SECONDS, 0.1
        while link:
            answer = self._managed("GET", link)
            operation = _document(answer) if status else {}
            if operation.get("status") in ("Failed", "Canceled"):
                raise Refused(409, operation.get("error") or {"code": operation["status"]})
            if operation.get("status") == "Succeeded" if status else answer.status_code != 202:
                return
            if time.monotonic() > deadline:
                raise CloudError(f"Azure has not finished the change of {path}", "try again later")
            time.sleep(pause := min(pause * 2, LONGEST_PAUSE_SECONDS))

    def elsewhere(self, verb: str, url: str, **parts: Any) -> Any:
        """A call to another host of Azure's, which gets no token."""
        return _document(self._send(verb, self._on(self.emulator, url), **parts))

    def _managed(self, verb: str, link: str, body: Any = None) -> HttpResponse:
        url = self._on(self.emulator or ENDPOINT, link)
        return self._send(verb, url, headers={"Authorization": f"Bearer {self.token()}"}, json=body)

    @staticmethod
    def _on(host: str | None, link: str) -> str:
        parts = urlsplit(link)
        return f"{host}{parts.path}?{parts.query}" if host else link

    def _send(self, verb: str, url: str, **parts: Any) -> HttpResponse:
        log.debug(f"azure: {verb} {url}")
        try:
            answer = self._http.send_request(HttpRequest(verb, url, **parts))
        except AzureError as error:
            raise CloudError(f"could not reach Azure: {error}") from error
        if answer.status_code < 300:
            return answer
        log.debug(f"azure: {verb} {url} answered {answer.status_code}")
        raise (Forbidden if answer.status_code == 403 else Refused)(
            answer.status_code, _error(answer)
        )


def _address(path: str, query: dict[str, str]) -> str:
    type = path.rpartition("/providers/")[2]
    version = next(one for start, one in VERSIONS.items() if re.match(start, type, re.IGNORECASE))
    pairs = {"api-version": version, **{f"${name}": value for name, value in query.items()}}
    return f"{quote(path)}?{urlencode(pairs, safe='$', quote_via=quote)}"


def _document(answer: HttpResponse) -> Any:
    try:
        return answer.json() if answer.content else {}
    except ValueError as error:
        raise CloudError(f"could not reach Azure: its answer is not JSON: {error}") from error


def _error(answer: HttpResponse) -> Any:
    """Services differ in where they put it, and a proxy may answer for them."""
    try:
        whole = answer.json()
        found = whole.get("error") or whole.get("Error") or whole.get("errors", [whole])[0]
        return {key.lower(): value for key, value in found.items()}
    except (ValueError, AttributeError, LookupError, TypeError):
        return {}
