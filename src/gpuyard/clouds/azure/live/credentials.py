"""Finds credentials where the provider does, and in its order, so that both act as one principal.

Like the provider, and unlike `DefaultAzureCredential`, it asks the metadata address of this machine
only if ARM_USE_MSI says so.
"""

import base64
import logging
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import requests
from azure.core.credentials import AccessToken, TokenCredential
from azure.core.exceptions import AzureError

from gpuyard.errors import CloudError

LOG_IN = "run `az login`, or set ARM_TENANT_ID, ARM_CLIENT_ID and ARM_CLIENT_SECRET"
SANDBOX_SUBSCRIPTION = "00000000-0000-0000-0000-000000000001"
_NAME_ONE = "set account: SUBSCRIPTION_ID in the spec, or ARM_SUBSCRIPTION_ID"
# Microsoft's own tools read these under AZURE_, and the provider only under ARM_.
_PRINCIPAL = ("TENANT_ID", "CLIENT_ID", "CLIENT_SECRET")
# The state's backend would sign in with these instead.
_STORAGE_KEYS = ("ARM_ACCESS_KEY", "ARM_SAS_TOKEN")
_RENEW_SECONDS = 120
_CLI_SECONDS = 60

# It would print each failure a second time.
logging.getLogger("azure.identity").addHandler(logging.NullHandler())


class Login:
    """A `TokenCredential` that keeps its tokens, since the Azure CLI takes a second for each."""

    def __init__(self, account: str | None, environment: Mapping[str, str] = os.environ) -> None:
        self._account = account
        self._variables = _in_providers_words(environment)
        self._tokens: dict[tuple[str, ...], AccessToken] = {}
        self._lock = threading.Lock()

    @cached_property
    def subscription(self) -> str:
        named = self._account or self._first("ARM_SUBSCRIPTION_ID", "AZURE_SUBSCRIPTION_ID")
        if not named and self._principal:
            raise CloudError("no Azure subscription is named", _NAME_ONE)
        return (named or _subscription_of_cli()).strip().lower()

    def get_token(self, *scopes: str, **_: Any) -> AccessToken:
        with self._lock:
            token = self._tokens.get(scopes)
            if not token or token.expires_on < time.time() + _RENEW_SECONDS:
                try:
                    token = self._tokens[scopes] = self.credential.get_token(*scopes)
                except AzureError as error:
                    reason = error.message.strip().partition("\n")[0]
                    raise CloudError(f"could not sign in to Azure: {reason}", LOG_IN) from error
            return token

    def for_provider(self, environment: Mapping[str, str]) -> dict[str, str]:
        found = _in_providers_words(environment) | {"ARM_SUBSCRIPTION_ID": self.subscription}
        # The CLI refuses to be given both, and a subscription tells its tenant.
        unused = (*_STORAGE_KEYS, *(() if self._principal else ("ARM_TENANT_ID",)))
        return {name: value for name, value in found.items() if name not in unused}

    @cached_property
    def credential(self) -> TokenCredential:
        from azure.identity import AzureCliCredential  # slow to import, and the sandbox needs none

        if self._principal:
            return self._principal
        _cli()
        return AzureCliCredential(subscription=self.subscription, process_timeout=_CLI_SECONDS)

    @cached_property
    def _principal(self) -> TokenCredential | None:
        """None leaves the Azure CLI's login."""
        cloud = self._first("ARM_METADATA_HOSTNAME", "ARM_ENVIRONMENT").lower()
        if cloud not in ("", "public", "global"):
            hint = "unset ARM_ENVIRONMENT and ARM_METADATA_HOSTNAME"
            raise CloudError(f"gpuyard works only with Azure's public cloud, not {cloud}", hint)
        try:
            found = self._from_variables()
        except (ValueError, TypeError) as error:  # without its words, which may quote the key
            hint = "check ARM_TENANT_ID, and the certificate and its password if there is one"
            raise CloudError("the Azure credentials in ARM_ variables are invalid", hint) from error
        if not found and not self._is_on("ARM_USE_CLI", "true"):
            raise CloudError("found no Azure credentials, and ARM_USE_CLI is off", LOG_IN)
        return found

    def _from_variables(self) -> TokenCredential | None:
        from azure import identity

        tenant, client = self._first("ARM_TENANT_ID"), self._text("ARM_CLIENT_ID")
        workload = self._is_on("ARM_USE_AKS_WORKLOAD_IDENTITY")
        if workload:
            tenant = tenant or self._first("AZURE_TENANT_ID")
            client = client or self._first("AZURE_CLIENT_ID")
        certificate = base64.b64decode(self._first("ARM_CLIENT_CERTIFICATE"))
        certificate = certificate or self._file("ARM_CLIENT_CERTIFICATE_PATH")
        secret = self._text("ARM_CLIENT_SECRET")
        federated = workload or self._is_on("ARM_USE_OIDC")
        if (certificate or secret or federated) and not (tenant and client):
            # The provider would go on to the CLI's login, which is likely someone else.
            missing = "ARM_CLIENT_ID" if tenant else "ARM_TENANT_ID"
            raise CloudError(f"the Azure credentials lack {missing}", LOG_IN)
        if certificate:
            password = self._first("ARM_CLIENT_CERTIFICATE_PASSWORD") or None
            return identity.CertificateCredential(
                tenant, client, certificate_data=certificate, password=password
            )
        if secret:
            return identity.ClientSecretCredential(tenant, client, secret)
        if federated:
            return identity.ClientAssertionCredential(tenant, client, self._assertion(workload))
        if self._is_on("ARM_USE_MSI"):
            return identity.ManagedIdentityCredential(client_id=client or None)
        return None

    def _assertion(self, workload: bool) -> Callable[[], str]:
        """Each expires within minutes, so it is read anew for each token."""
        if workload:
            return lambda: self._file("AZURE_FEDERATED_TOKEN_FILE").decode().strip()
        if self._text("ARM_OIDC_TOKEN"):
            return partial(self._text, "ARM_OIDC_TOKEN")
        url = self._first("ARM_OIDC_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_URL")
        token = self._first("ARM_OIDC_REQUEST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")
        if not (url and token):
            hint = "set ARM_OIDC_TOKEN_FILE_PATH; on GitHub, give the job `id-token: write`"
            raise CloudError("ARM_USE_OIDC is on, and there is no OIDC token", hint)
        return partial(_assertion_of_github, url, token)

    def _first(self, *names: str) -> str:
        return next(filter(None, map(self._variables.get, names)), "").strip()

    def _is_on(self, name: str, default: str = "") -> bool:
        return (self._first(name) or default).lower() in ("1", "t", "true")

    def _text(self, name: str) -> str:
        return self._first(name) or self._file(f"{name}_FILE_PATH").decode().strip()

    def _file(self, name: str) -> bytes:
        try:
            return Path(path).read_bytes() if (path := self._first(name)) else b""
        except OSError as error:
            raise CloudError(f"cannot read the file in {name}: {error.strerror}") from error


class SandboxLogin(Login):
    """Reads nothing from the environment."""

    def __init__(self, account: str | None) -> None:
        super().__init__(account or SANDBOX_SUBSCRIPTION, {})

    def get_token(self, *scopes: str, **_: Any) -> AccessToken:
        return AccessToken("sandbox", int(time.time()) + 3600)


def _in_providers_words(environment: Mapping[str, str]) -> dict[str, str]:
    """A principal is taken whole from one family of variables, and never mixed from both."""
    theirs = {f"ARM_{name}": environment.get(f"AZURE_{name}", "") for name in _PRINCIPAL}
    ours = any(environment.get(one) for one in ("ARM_CLIENT_ID", "ARM_CLIENT_ID_FILE_PATH"))
    return {**environment, **(theirs if all(theirs.values()) and not ours else {})}


def _assertion_of_github(url: str, token: str) -> str:
    query, headers = (
        {"audience": "api://AzureADTokenExchange"},
        {"Authorization": f"Bearer {token}"},
    )
    answer = requests.get(url, query, headers=headers, timeout=30)
    answer.raise_for_status()
    return str(answer.json()["value"])


def _cli() -> str:
    if not (found := shutil.which("az")):
        raise CloudError("found no Azure credentials, and no Azure CLI", LOG_IN)
    return found


def _subscription_of_cli() -> str:
    command = [_cli(), "account", "show", "--query", "id", "--output", "tsv"]
    try:
        done = subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, text=True, timeout=_CLI_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CloudError(f"could not run the Azure CLI: {error}", _NAME_ONE) from error
    if done.returncode or not done.stdout.strip():
        raise CloudError("the Azure CLI is not logged in", LOG_IN)
    return done.stdout
