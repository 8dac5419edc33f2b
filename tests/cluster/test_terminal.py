"""What a person sees on a terminal of 80 columns."""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from gpuyard import Change, Step, cli
from gpuyard.cli import progress, text
from tests.support import EXAMPLES, ROOT, gpuyard

COLUMNS = 80
ULTRA = str(EXAMPLES / "aws-ultracluster.yaml")
# All commands run in one process, since the fake cloud lives in its memory.
SCRIPT = """
import contextlib, json, sys
from gpuyard import cli, environment
from tests.fake import FakeEnvironment
from tests.fake.world import World
fake = FakeEnvironment(World())
environment.choose = lambda sandbox: fake
for words in json.loads(sys.argv[1]):
    print("$", flush=True)
    with contextlib.suppress(SystemExit):
        cli.main(words, prog_name="gpuyard")
"""


NOTING = """
from gpuyard.cli.progress import Parts
def step(self, one, original=Parts.step):
    original(self, one)
    if (one.address, one.stage) == ("aws_vpc.main", "done"):
        self.note("a note between steps")
Parts.step = step
"""


def on_a_terminal(*commands, prelude=""):
    """For each command, the lines that stay on the screen."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 50, COLUMNS, 0, 0))
    env = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES")}
    env |= {"TERM": "xterm", "PYTHONPATH": f"{ROOT / 'src'}{os.pathsep}{ROOT}"}
    arguments = [sys.executable, "-c", prelude + SCRIPT, json.dumps(commands)]
    with subprocess.Popen(
        arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=env
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux's word for the end
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0, shown.decode()
    lines = [""]
    for piece in re.split(r"(\n|\x1b\[[0-9;?]*[A-Za-z])", shown.decode().replace("\r", "")):
        if piece == "\n":
            lines.append("")
        elif piece == "\x1b[1A":
            lines.pop()
        elif piece == "\x1b[2K":
            lines[-1] = ""
        elif not piece.startswith("\x1b"):
            lines[-1] += piece
    return [part.splitlines() for part in "\n".join(lines).split("$\n")[1:]]


def test_up_and_down_show_the_parts_of_the_spec():
    up, verbose, down = on_a_terminal(
        ["up", ULTRA, "-y"], ["scale", "ultra", "train=2", "-yv"], ["down", "ultra", "-y"]
    )
    parts = ["network", "storage data", "jump host", "pool train"]
    assert re.findall(r"^  \+ (.*): \d+ to create$", "\n".join(up), re.M) == parts
    for screen, verb in ((up, "created"), (down, "deleted")):
        assert re.findall(rf"^  (\S.*?) +{verb} +(?:(\d+) of \2) ", "\n".join(screen), re.M) != []
        assert [line[2:14].strip() for line in screen if f"  {verb}  " in line] == parts
        assert not any("aws_" in line for line in screen)
    assert (
        "    ~ aws_autoscaling_group.pool_train (desired_capacity, max_size, min_size)" in verbose
    )
    assert "  updating aws_autoscaling_group.pool_train" in verbose


def test_no_word_is_broken(tmp_path):
    bad = tmp_path / "bad.yaml"
    bad.write_text(
        f"name: a\ncloud: aws\nregion: us-east-1\npools: {{p: {{machine: p3.2xlarge, setup: {'echo hello; ' * 9}}}}}\n"
    )
    specs = [str(EXAMPLES / f"{name}.yaml") for name in ("aws-inference", "gcp-training")]
    commands = [[command, spec] for spec in (*specs, str(bad)) for command in ("check", "cost")]
    commands += [
        ["up", specs[1], "-y"],
        ["doctor", specs[1], "--quick"],
        ["list"],
        ["down", specs[1], "-y"],
    ]
    commands += [
        ["gpus"],
        ["gpus", "A100", "--each-region"],
        ["fit", "Qwen/Qwen3-32B"],
        ["status", "ghost"],
    ]
    commands += [["--help"], *([name, "--help"] for name in cli.COMMANDS)]
    screens = on_a_terminal(*commands)
    assert len(screens) == len(commands)
    assert [line for screen in screens for line in screen if len(line) > COLUMNS] == []


def test_a_note_stays_on_the_screen_while_the_live_lines_are_drawn():
    [screen] = on_a_terminal(["up", ULTRA, "-y"], prelude=NOTING)
    assert screen.count("a note between steps") == 1
    assert sum(line.startswith("  network ") for line in screen) == 1


def test_a_command_stays_whole_and_a_long_path_breaks_after_a_slash(monkeypatch, capsys):
    monkeypatch.setattr(text, "width", lambda err=False: 40)
    text.say("the rest is billed until you run `gpuyard down lab`.")
    text.say(
        text.table(("KIND", "ID"), [("share", "projects/example/locations/a/instances/gy-lab")])
    )
    assert capsys.readouterr().out.splitlines() == [
        "the rest is billed until you run",
        "  `gpuyard down lab`.",
        "KIND   ID",
        "share  projects/example/locations/",
        "       a/instances/gy-lab",
    ]


def test_a_pipe_gets_whole_lines_and_a_line_for_each_resource(world):
    result = gpuyard("up", ULTRA, "--yes")
    assert "  created aws_vpc.main (0 s)" in result.stderr.splitlines()
    assert "aws_vpc.main" not in result.stdout
    assert max(map(len, gpuyard("gpus").stdout.splitlines())) > COLUMNS


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            ["a", "one two three four five six seven eight", "z"],
            ["A  B" + " " * 35 + "C", "a  one two three four five six seven   z", "   eight"],
        ),
        (["a", "b" * 30, "c" * 30], ["A  B", "a  " + "b" * 30, "", "A  C", "a  " + "c" * 30]),
    ],
)
def test_a_wide_table_wraps_its_prose_or_else_is_split(row, expected, monkeypatch):
    monkeypatch.setattr(text, "width", lambda err=False: 40)
    assert text.table("ABC", [row]).splitlines() == expected


def test_a_part_that_fails_says_so_and_the_others_say_how_far_they_came(capsys):
    parts = progress.Parts()
    changes = [
        Change("t.main", "replace"),
        Change("t.pool_a", "create"),
        Change("t.pool_b", "create"),
    ]
    with parts.applying(changes):
        parts.step(Step("t.main", "delete", "started"))
        parts.step(Step("t.main", "delete", "done"))
        parts.step(Step("t.main", "create", "started"))
        assert parts.rows().splitlines()[0].split()[:5] == ["network", "updating", "0", "of", "1"]
        parts.step(Step("t.main", "create", "done"))
        parts.step(Step("t.pool_a", "create", "started"))
        parts.step(Step("t.pool_a", "create", "failed"))
    rows = [
        re.split(" {2,}", line.strip())[:3] for line in capsys.readouterr().err.strip().splitlines()
    ]
    assert rows == [
        ["network", "updated", "1 of 1"],
        ["pool a", "FAILED", "0 of 1"],
        ["pool b", "not finished", "0 of 1"],
    ]
