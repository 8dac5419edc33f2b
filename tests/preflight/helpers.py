from datetime import UTC, datetime, timedelta
from functools import cache

from gpuyard import clouds
from gpuyard.planning.record import Record
from gpuyard.provider.account import Target
from tests.support import compiled

ID = "0123456789ab"


def account_of(url, spec):
    return _account(spec["cloud"], Target(spec["region"], spec.get("account"), url))


@cache
def _account(cloud, target):
    return clouds.get(cloud).account(target)


def preflight(url, spec):
    account = account_of(url, spec)
    return account.preflight(compiled(spec, Record(ID, identity=account.identity())).blueprint)


def brief(findings):
    return [(found.severity, found.code) for found in findings]


def hence(**span):
    return (datetime.now(UTC) + timedelta(**span)).replace(microsecond=0)
