"""Reads credentials as the `openstack` command does, and hands the result to the provider.

The provider has a reader of its own, which knows fewer places, profiles and ways to sign in.
Left to itself, it could also end up in another project than the one that gpuyard checked.
"""

import getpass
import logging
import os
import sys
from collections.abc import Mapping
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from openstack.config import OpenStackConfig
from openstack.connection import Connection
from urllib3 import Retry

from gpuyard import log
from gpuyard.clouds.openstack.errors import SIGN_IN
from gpuyard.diagnostics import quoted, suggest
from gpuyard.errors import CloudError
from gpuyard.provider.account import Target

RETRIES = 6
TIMEOUT_SECONDS = 120
_SKIPPING = "Skipping config file"
_PASSWORD = ("password", "v3password")
_APPLICATION = "v3applicationcredential"


def connect(target: Target) -> Any:
    try:
        connection = Connection(config=_configuration(target))
    # The SDK takes the shape of its files on trust.
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        hint = "each entry under clouds: needs auth: with auth_url and the credentials"
        raise CloudError(f"could not read clouds.yaml: {error}", hint) from error
    # The SDK gives up at a 429. Nothing was done for such a request, so any verb may be repeated.
    throttled = Retry(
        RETRIES,
        connect=0,
        read=False,
        other=0,
        allowed_methods=None,
        status_forcelist=[429],
        backoff_factor=0.5,
        raise_on_status=False,
    )
    for adapter in connection.session.session.adapters.values():
        adapter.max_retries = throttled  # type: ignore[attr-defined]
    connection.session.session.hooks["response"].append(_log_call)
    return connection


def _log_call(response: Any, **_: Any) -> None:
    url = urlsplit(response.url)
    place = f"{url.netloc.rpartition('@')[2]}{url.path}"
    log.debug(f"openstack: {response.request.method} {place} answered {response.status_code}")


def _configuration(target: Target) -> Any:
    files = _read_files()
    name = target.account or files.default_cloud
    known = [entry for entry in files.get_cloud_names() if entry not in ("defaults", "envvars")]
    if name not in files.get_cloud_names() and known:
        problem = f"has no entry {quoted(name)}" if name else "has several entries"
        hint = suggest(name or "", known) + ("" if name else " in `account` or OS_CLOUD")
        raise CloudError(f"{files.config_filename} {problem}", hint)
    if name not in files.get_cloud_names():
        hint = f"{SIGN_IN} and leave `account` out"
        raise CloudError(f"found no clouds.yaml with an entry {quoted(name)}", hint)
    options: dict[str, Any] = {"region_name": target.region} if target.region else {}
    draft = files.get_one(name, validate=False, **options).config
    auth = draft.get("auth") or {}
    if not (auth.get("auth_url") or draft.get("auth_url")):
        raise CloudError("found no OpenStack credentials", SIGN_IN)
    if _lacks_password(draft):
        options["auth"] = {"password": _password(name)}
    if not draft.get("api_timeout"):
        options["api_timeout"] = TIMEOUT_SECONDS
    return files.get_one(name, **options)


def _read_files() -> Any:
    """The SDK only logs a file that it cannot parse, and goes on to other credentials."""
    log, skipped = logging.getLogger("openstack.config"), BufferingHandler(capacity=1000)
    log.addHandler(skipped)
    try:
        files = OpenStackConfig(app_name="gpuyard")
    finally:
        log.removeHandler(skipped)
    for record in skipped.buffer:
        if record.levelno >= logging.WARNING and record.getMessage().startswith(_SKIPPING):
            reason = " ".join(record.getMessage().removeprefix(_SKIPPING).split())
            raise CloudError(f"could not read {reason}")
    return files


def _lacks_password(config: Mapping[str, Any]) -> bool:
    """As in the clouds.yaml that Horizon hands out."""
    given = {**config, **config.get("auth", {})}
    return given.get("auth_type") in _PASSWORD and not (given.get("password") or given.get("token"))


def _password(entry: str) -> str:
    if password := os.environ.get("OS_PASSWORD"):
        return password
    if not sys.stdin.isatty():
        hint = f"set OS_PASSWORD; an application credential needs auth_type: {_APPLICATION}"
        raise CloudError("the OpenStack credentials have no password", hint)
    return getpass.getpass(f"OpenStack password for {entry}: ")


def provider_environment(connection: Any, environment: Mapping[str, str]) -> dict[str, str]:
    """`environment`, with its OS_ variables replaced by those for `connection`."""
    config = connection.config.config
    files = {"OS_CACERT": "cacert", "OS_CERT": "cert", "OS_KEY": "key"}
    ours = {
        "OS_AUTH_URL": connection.session.auth.auth_url,
        "OS_ENDPOINT_TYPE": connection.config.get_interface() or "public",
        "OS_INSECURE": str(connection.session.verify is False).lower(),
        **{
            name: str(Path(config[key]).expanduser().absolute())
            for name, key in files.items()
            if config.get(key)
        },
        **_sign_in(connection, config["auth_type"], config["auth"]),
    }
    return {name: value for name, value in environment.items() if name[:3] != "OS_"} | ours


def _sign_in(connection: Any, method: str, auth: Mapping[str, Any]) -> dict[str, str]:
    """Only a secret lets the provider renew its token. It refuses a password with a user's id."""
    access = connection.session.auth.get_access(connection.session)
    if method in _PASSWORD:
        return {
            "OS_USERNAME": access.username,
            "OS_USER_DOMAIN_ID": access.user_domain_id,
            "OS_PASSWORD": str(auth["password"]),
            "OS_PROJECT_ID": connection.current_project_id,
        }
    if method == _APPLICATION:
        return {
            "OS_APPLICATION_CREDENTIAL_ID": access.application_credential_id,
            "OS_APPLICATION_CREDENTIAL_SECRET": str(auth["application_credential_secret"]),
        }
    return {"OS_TOKEN": connection.auth_token, "OS_ALLOW_REAUTH": "false"}
