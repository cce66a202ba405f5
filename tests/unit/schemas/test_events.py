import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from pydantic import ValidationError

from shunter.bus.specs import documents
from shunter_schemas import EVENTS, Envelope, Event, UnknownEvent
from tests.support.system import ROOT

FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("*.json"))
GENERATED = ROOT / "schemas" / "json"


def contains(whole, part):
    """Whether `whole` has all of `part`, at any depth. It may have gained fields."""
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def test_every_version_of_every_event_has_a_stored_fixture():
    versions = {f"{e.type}.v{n + 1}" for e in EVENTS.values() for n in range(e.version)}
    assert {fixture.stem for fixture in FIXTURES} == versions


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_a_stored_event_loads_for_ever(fixture):
    """Fixtures are what users have in their logs. Add to them, but never edit one."""
    stored = json.loads(fixture.read_bytes())
    envelope = Envelope.model_validate(stored)
    assert type(envelope.data) is EVENTS[stored["type"]]
    assert Envelope.model_validate_json(fixture.read_bytes()) == envelope
    newer = json.dumps(stored | {"dataversion": 99})
    assert type(Envelope.model_validate_json(newer).data) is UnknownEvent

    again = json.loads(envelope.model_dump_json())
    schema = GENERATED / "events" / f"{envelope.type}.v{envelope.dataversion}.json"
    jsonschema.validate(again, json.loads(schema.read_bytes()))
    assert envelope.dataversion > stored["dataversion"] or contains(again, stored)


def test_the_generated_documents_are_current():
    stale = [name for name, text in documents().items() if (GENERATED / name).read_text() != text]
    assert stale == [], "Run scripts/schemas."


def stored(**changes):
    return json.loads(FIXTURES[0].read_bytes()) | changes


def test_an_old_version_is_upgraded_step_by_step_on_read(monkeypatch):
    class Moved(Event):
        version = 3
        metres: float

        @classmethod
        def upgrade(cls, version, data):
            return {"feet": data["distance"]} if version == 1 else {"metres": data["feet"] * 0.25}

    monkeypatch.setitem(EVENTS, "bee.moved", Moved)
    envelope = Envelope.model_validate(
        stored(type="bee.moved", dataversion=1, data={"distance": 8})
    )
    assert (envelope.dataversion, envelope.data) == (3, Moved(metres=2))


@pytest.mark.parametrize("changes", [{"type": "bee.moved"}, {"dataversion": 99}])
def test_an_event_from_a_newer_release_is_kept_as_it_came(changes):
    raw = stored(**changes, data={"deep": {"er": [1]}})
    envelope = Envelope.model_validate(raw)
    assert isinstance(envelope.data, UnknownEvent)
    assert json.loads(envelope.model_dump_json()) == raw


def test_a_broken_event_of_a_known_version_is_an_error():
    with pytest.raises(ValidationError, match="goal"):
        Envelope.model_validate(stored(type="goal.skipped", data={}))


def test_events_are_frozen():
    event = EVENTS["goal.skipped"](goal="c", because="a")
    with pytest.raises(ValidationError, match="frozen"):
        event.goal = "b"


def test_the_schemas_need_pydantic_alone():
    script = (
        "import sys, pydantic; pydantic.create_model('M', x=int); before = set(sys.modules);"
        "import shunter_schemas;"
        "print({m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names"
        " - {'pydantic'})"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert printed.stdout == "{'shunter_schemas'}\n"
