"""The conditions of role assignments, as far as they test an action and a blob's path."""

import ast
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from gpuyard.sandbox.azure.api import Refusal

_TEST = re.compile(
    r"(?P<matches>Action|SubOperation)Matches\{'(?P<pattern>[^']*)'\}"
    r"|@(?:Resource|Request)\[[^\]]*/blobs:(?P<attribute>path|prefix)\]\s+"
    r"String(?P<operator>StartsWith|Equals|Like)\s+'(?P<text>[^']*)'"
)
_WORDS = {"AND": "and", "&&": "and", "OR": "or", "||": "or", "NOT": "not", "!": "not"}


def holds(condition: str, action: str, attributes: Mapping[str, str]) -> bool:
    """`attributes` may have `path`, `prefix` and `operation`. A test of a missing one fails."""

    def test(found: re.Match[str]) -> bool:
        if found["matches"]:
            subject = action if found["matches"] == "Action" else attributes.get("operation", "")
            return fnmatchcase(subject.lower(), found["pattern"].lower())
        if (value := attributes.get(found["attribute"])) is None:
            return False
        if found["operator"] == "Like":
            return fnmatchcase(value, found["text"])
        return (
            value == found["text"]
            if found["operator"] == "Equals"
            else value.startswith(found["text"])
        )

    text = _TEST.sub(lambda found: f" {test(found)} ", condition)
    text = re.sub(r"\b(AND|OR|NOT)\b|&&|\|\||!", lambda found: f" {_WORDS[found[0]]} ", text)
    try:
        return _value(ast.parse(f"({text})", mode="eval").body)
    except SyntaxError:
        message = f"The given role assignment condition is invalid in the sandbox: {condition}"
        raise Refusal("InvalidCreateOrUpdateRoleAssignmentRequest", message) from None


def _value(node: ast.expr) -> bool:
    match node:
        case ast.Constant(bool(value)):
            return value
        case ast.UnaryOp(ast.Not(), operand):
            return not _value(operand)
        case ast.BoolOp(operator, operands):
            values = [_value(one) for one in operands]
            return all(values) if isinstance(operator, ast.And) else any(values)
    raise SyntaxError
