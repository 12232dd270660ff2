"""Programs written against a release keep working. release-1.json is of commit acb5a8f."""

import json
import runpy
from importlib import import_module
from pathlib import Path

import pytest

from rayx.moved import MOVED

HERE = Path(__file__).parent
NOW = runpy.run_path(str(HERE / "describe.py"))["surface"]()
# 'softmax' is another word for 'auto', and None is 1e-4 unless training stops early.
RENAMED_DEFAULTS = {"head='softmax'": "head='auto'", "weight_decay=0.0001": "weight_decay=None"}
# 'auto' is 'none' unless the model says that it was fitted with class weights.
RENAMED_DEFAULTS["class_weight='none'"] = "class_weight='auto'"


def accepts(now, then):
    """Whether every call that was right `then` is right `now`, and has the same defaults."""

    def by_position(parameters):
        return parameters[: next((n for n, p in enumerate(parameters) if p[0] == "*"), None)]

    def still(new, old):
        return new in (old, RENAMED_DEFAULTS.get(old)) or new.startswith(f"{old}=")

    in_place = all(map(still, by_position(now), by_position(then)))
    kept = all(any(still(new, old) for new in now) for old in then if old != "*")
    optional = all("=" in new or new[0] == "*" or new in then for new in now)
    return in_place and kept and optional and len(by_position(now)) >= len(by_position(then))


@pytest.mark.parametrize("release", sorted(HERE.glob("release-*.json")), ids=lambda file: file.stem)
def test_every_released_name_argument_and_flag_is_still_there(release):
    then = json.loads(release.read_text())
    assert sorted(then.keys() - NOW.keys()) == []
    assert {
        name: NOW[name] for name in then if then[name] and not accepts(NOW[name], then[name])
    } == {}


@pytest.mark.parametrize("now", [["b", "a=1"], ["a", "b=2"], ["a", "*", "b=1"], ["a", "b=1", "c"]])
def test_a_break_would_be_noticed(now):
    assert accepts(["a", "b=1", "*", "c=2"], ["a", "b=1"])
    assert not accepts(now, ["a", "b=1"])


@pytest.mark.parametrize("old", MOVED)
def test_a_module_that_moved_is_imported_by_its_old_name(old):
    assert import_module(f"rayx.{old}") is import_module(f"rayx.{MOVED[old]}")
