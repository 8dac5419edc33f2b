"""The one mechanism by which stored documents are read, migrated or refused."""

from dataclasses import dataclass

import pytest

from gpuyard import GpuyardError, Record
from gpuyard.state.formats import Format


@dataclass
class Note:
    text: str
    loud: bool


FORMAT = Format(
    [lambda old: {"text": old["words"]}, lambda old: old | {"loud": old["text"].isupper()}]
)


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"version": 1, "words": "HI"}, Note("HI", True)),
        ({"version": 2.0, "text": "hi"}, Note("hi", False)),
        (FORMAT.dump({"text": "hi", "loud": True}), Note("hi", True)),
    ],
)
def test_each_version_goes_through_the_migrations_after_it(document, expected):
    assert FORMAT.load(Note, document, "note.json") == expected


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"version": 4}, r"newer gpuyard \(format 4; this one reads 3\)"),
        ({"version": 1}, "does not follow format 1"),
        ({"version": 3, "text": "hi"}, "loud is missing or wrong"),
        *(({"version": bad}, "no format version") for bad in (0, 1.5, "1", None, float("nan"))),
        ([], "no format version"),
    ],
)
def test_what_cannot_be_read_is_named(document, words):
    with pytest.raises(GpuyardError, match=f"note.json .*{words}"):
        FORMAT.load(Note, document, "note.json")


@pytest.mark.parametrize(
    ("remains", "boots", "desired"),
    [(None, {"a": 1, "b": 1}, "running"), ("kept", {}, "down"), ("unverified", {}, "down")],
)
def test_the_pools_of_a_format_1_record_have_the_first_boot(remains, boots, desired):
    keys = ("pools.a.machine", "pools.a.zones", "pools.b.machine", "jumphost.machine", "zone")
    old = {"version": 1, "id": "0" * 12, "remains": remains, "choices": {key: {} for key in keys}}
    record = Record.from_json(old, "record.json")
    assert (record.boot_versions, record.desired_state) == (boots, desired)
    assert record.to_json()["version"] == 2, "the release must refuse it, and not drop those fields"
    assert Record.from_json(record.to_json(), "record.json") == record
