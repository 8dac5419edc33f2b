import re
import shlex
import shutil
import subprocess
import sys

import click
import pytest
from click.shell_completion import ShellComplete

from gpuyard import cli, environment
from gpuyard.state import store
from tests.support import ROOT, gpuyard


def commands(group=cli.main, path=()):
    yield path, group
    context = click.Context(group)
    for name in group.list_commands(context) if isinstance(group, click.Group) else ():
        yield from commands(group.get_command(context, name), (*path, name))


COMMANDS = dict(commands())


def parse(words):
    """Fails as a run would on wrong usage, and runs nothing."""
    path = max((path for path in COMMANDS if tuple(words[: len(path)]) == path), key=len)
    assert not isinstance(COMMANDS[path], click.Group), f"no such command: {words}"
    COMMANDS[path].make_context("gpuyard", words[len(path) :], **cli.main.context_settings)
    return path


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_help_explains_every_option_and_has_an_example_that_parses(path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "for the example of run")
    options = [param for param in COMMANDS[path].params if isinstance(param, click.Option)]
    assert [option.name for option in options if not option.help] == []
    examples = re.search(r"Examples?:\n((?:.+\n)+)", gpuyard(*path, "--help").stdout)[1]
    lines = re.findall(r"gpuyard (.*?)(?:\)| [|>&#]|$)", examples, re.MULTILINE)
    assert path in [parse(shlex.split(line))[: len(path)] for line in lines]


def test_the_first_page_lists_every_command_in_full():
    listing = gpuyard("--help").stdout.partition("Options:")[2]
    assert re.findall(r"(?m)^  ([a-z][a-z-]+) ", listing) == list(cli.COMMANDS)
    assert set(cli.HEADINGS) <= set(cli.COMMANDS)
    assert "..." not in listing


def completions(line):
    *words, typed = line.split(" ")
    found = ShellComplete(cli.main, {}, "gpuyard", "_GPUYARD_COMPLETE").get_completions(
        words, typed
    )
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in found]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("gr", ["graph"]),
        ("catalog ", ["refresh"]),
        ("gpus --min", ["--min-memory"]),
        ("gpus h", ["H100", "H200"]),
        ("gpus --cloud g", ["gcp"]),
        ("gpus --cloud gcp --region us-e", ["us-east1", "us-east4", "us-east5"]),
        ("init --gpus L4", ["L4", "L40S"]),
        ("check ", ["<file>"]),
        ("status b", ["bert"]),
        ("status --sandbox b", ["box"]),
        ("status ./", ["<file>"]),
    ],
)
def test_completions(line, expected):
    for name, sandbox in (("bert", False), ("box", True)):
        (store.root(environment.choose(sandbox)) / name).mkdir(parents=True)
        (store.root(environment.choose(sandbox)) / name / "record.json").touch()
    assert completions(line) == expected


def test_bash_completes_with_the_printed_script(workplace, monkeypatch):
    program = workplace / "gpuyard"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m gpuyard "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    monkeypatch.setenv("SHELL", shutil.which("bash"))
    script = gpuyard("completion").stdout
    typing = 'COMP_WORDS=(gpuyard gpus b3); COMP_CWORD=2; _gpuyard_completion ./gpuyard; echo "$COMPREPLY"'
    done = subprocess.run(
        ["bash", "-c", f"{script}\n{typing}"], capture_output=True, text=True, check=True
    )
    assert done.stdout == "B300\n"


def test_another_shell_is_refused(monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/tcsh")
    assert "bash, zsh or fish" in gpuyard("completion", code=2).stderr
    assert "compdef" in gpuyard("completion", "zsh").stdout
