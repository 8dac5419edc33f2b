"""Takes what identifies a user out of a text: first what is known by value, then by its form."""

import ipaddress
import re
from collections.abc import Callable, Iterable

from gpuyard.diagnostics import TOKEN

# To hide these would tell nothing, and would garble messages.
_COMMON = {"root", "ubuntu", "admin", "user", "default", "public", "private", "localhost", "new"}
_SHORTEST = 3
_REST = r"[^\s'\"`<>]*[^\s'\"`<>.,;:)\]]"
"""Up to the end of a word, less the punctuation of the sentence around it."""
_OWNED = "account|bucket|host|hostname|instance|network|profile|project|role|secret|tenant|user"
_OWNED += "|group|subnet|subscription|vault"
_QUOTE = r"""\\?['"]"""
_CREDENTIAL = r"(?:password|passwd|secret|token|[_-]key)=|--(?:password|token) |\bBearer "
# NVIDIA's packages have versions of four numbers, as in cudnn==9.10.2.21 or a wheel's name.
_IPV4 = r"(?<![\d.])(?<!\w[=<>~!]=)(\d{1,3}(?:\.\d{1,3}){3})(?!\.?\d|-py3-)"
_DOMAINS = (
    "app|biz|cloud|com|corp|dev|edu|example|gov|home|info|internal|intra|intranet|invalid|lan"
    "|local|localdomain|mil|net|novalocal|openstacklocal|org|private|site|tech|test|xyz"
    r"|(?!(?:cc|cu|gz|js|ko|md|pt|py|rs|sh|so|tf|xz)\b)[a-z]{2}"  # a country, not a type of file
)


def _if_address(found: re.Match[str]) -> str:
    try:
        ipaddress.ip_address(found[1])
    except ValueError:
        return found[0]
    return "<address>"


# In order: a later one would take only a part of what an earlier one takes.
_FORMS: Iterable[tuple[str, str | Callable[[re.Match[str]], str]]] = (
    (r"(?s)-----BEGIN [A-Z ]*KEY-----.*?(-----END [A-Z ]*KEY-----|$)", "<key>"),
    (TOKEN.pattern, "<token>"),
    (rf"""(?i)({_CREDENTIAL})(?:'[^'\n]*'|"[^"\n]*"|[^\s'"]+)""", r"\1<hidden>"),
    (r"\b(ssh|ecdsa)-[\w-]+ AAAA\S+|SHA256:[\w+/]{20,}", "<key>"),
    (rf"\barn:[a-z-]+:{_REST}", "<arn>"),
    (rf"\b([a-z][a-z0-9+]*)://{_REST}", r"\1://<hidden>"),
    (rf"\b(projects|buckets|organizations|folders|billingAccounts)/{_REST}", r"\1/<hidden>"),
    (rf"(?i)/subscriptions/{_REST}", "/subscriptions/<hidden>"),
    (r"(/home|/Users|/run/user)/[^\s/'\"`:]+", "~"),
    (r"[\w.+-]+@(?!tcp\b)[\w.-]*\w", "<user>@<host>"),
    (r"\b(?:[0-9a-fA-F]{2}:){5}[0-9a-fA-F]{2}\b", "<address>"),
    (r"(?<![\w:])((?:[0-9a-fA-F]{0,4}:){2,7}[0-9a-fA-F]{1,4})(?![\w:])(/\d+)?", _if_address),
    (rf"{_IPV4}(/\d+)?", _if_address),
    (rf"(?i)(?<![\w.-])(?:[a-z0-9][a-z0-9-]*\.)+(?:{_DOMAINS})(?![\w-]|\.\w)", "<host>"),
    (r"\b(ip|ec2)(-\d{1,3}){4}\b", "<host>"),
    (r"(?i)\b(resolve host(?:name)?:?|connect to host|connection to) [\w.-]*\w", r"\1 <host>"),
    (
        rf"(?i)\b((?:{_OWNED})(?:[ _]?(?:name|id))?(?:{_QUOTE} ?[:=] *|[ :=]+))({_QUOTE}).+?\2",
        r"\1\2<hidden>\2",
    ),
    (r"(?i)\b(?:[a-z]+-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<id>"),
    (r"\b(?:gy|operation)-[\w-]*[0-9a-f]{8}\b", "<id>"),
    (r"\b(?!trial-)[a-z][a-z-]*-(?=[a-f]*\d)[0-9a-f]{8,}\b", "<id>"),
    (r"\b\d{4}-\d{4}-\d{4}\b|\b\d{10,}\b|\b[0-9a-f]{12,}\b", "<id>"),
    # Such as a request's id, or AWS's encoded reason for a denial, which names the caller.
    (r"(?<![\w+=-])(?=[\w+=-]*\d)(?=[\w+=-]*[A-Z])(?=[\w+=-]*[a-z])[\w+=-]{40,}", "<hidden>"),
    (r"\b(?=[A-Z]*\d)[A-Z0-9]{16,}\b", "<id>"),
)


class Redactor:
    def __init__(self) -> None:
        self._known: dict[str, str] = {}

    def learn(self, placeholder: str, *values: str | None) -> None:
        for value in filter(None, values):
            if len(value) >= _SHORTEST and value.lower() not in _COMMON:
                self._known.setdefault(value, placeholder)

    def __call__(self, text: str) -> str:
        paths = {value: shown for value, shown in self._known.items() if value.startswith("/")}
        # A form must see a whole ARN or URL, and a path must go before a form takes part of it.
        text = _replaced(text, paths)
        for form, shown in _FORMS:
            text = re.sub(form, shown, text)
        return _replaced(text, self._known)


def _replaced(text: str, known: dict[str, str]) -> str:
    """In one pass, longest first, and never inside a placeholder or a longer word."""
    present = {value.lower(): shown for value, shown in known.items()}
    if not (values := [value for value in present if value in text.lower()]):
        return text
    any_of = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    form = rf"(?<![a-z0-9])(?!(?<=<)\w+>)(?:{any_of})(?![a-z0-9])"
    return re.sub(form, lambda found: present.get(found[0].lower(), "<hidden>"), text, flags=re.I)
