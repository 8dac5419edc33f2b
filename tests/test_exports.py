"""The package's lazy names, and the stub that tells type checkers of them."""

import ast
from pathlib import Path

import gpuyard


def test_the_stub_and_the_package_export_the_same():
    body = ast.parse(Path(gpuyard.__file__).with_suffix(".pyi").read_text()).body
    imported = {
        name.asname or name.name: f"{line.module.removeprefix('gpuyard.')}:{name.name}"
        for line in body
        if isinstance(line, ast.ImportFrom)
        for name in line.names
    }
    assert imported == gpuyard._EXPORTS
    assert ast.literal_eval(body[-1].value) == gpuyard.__all__
