"""`--json` may gain keys, and never loses one. `test_upgrade` has the commands that need a cluster."""

import pytest

from tests.released import tour
from tests.released.release import pinned


def test_commands_that_need_no_cluster_print_their_released_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_PRICES", str(tmp_path / "prices"))
    assert tour.dropped(pinned("json-offline.json"), tour.offline(tmp_path)) == []


def test_each_released_command_with_json_has_its_keys_pinned():
    cases = [f"gpuyard {case} " for case in pinned("json-offline.json") | pinned("json-live.json")]
    commands = [name for name, one in pinned("cli.json").items() if "--json" in one["options"]]
    assert commands
    assert [name for name in commands if not any(x.startswith(f"{name} ") for x in cases)] == []


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ({"x": {"a": [{"b": 1.5, "new": 1}], "c": "anything"}}, []),
        ({"x": {"a": [{"b": 1}]}}, ["x: .c is gone"]),
        ({"x": {"a": [], "c": None}}, ["x: .a[].b is gone"]),
        ({"x": {"a": [{"b": "1"}], "c": None}}, ["x: .a[].b is no number"]),
        ({}, ["x was not run"]),
    ],
)
def test_keys_may_only_be_added(printed, expected):
    assert tour.dropped({"x": {".a[].b": "number", ".c": ""}}, printed) == expected
