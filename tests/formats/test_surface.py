"""Programs, configs and studies written for a release keep working. More may be added."""

import json

import pytest

from nwsil.config import check_config, load_config
from nwsil.runs.checkpoints import current_name
from tests.formats import surface

RELEASED = json.loads((surface.HERE / "released.json").read_text())


def test_released_names_take_their_released_arguments():
    now = surface.names()
    # As CHANGELOG.md says, the default metrics have one more, which comes last.
    added_metric = ", 'Wasserstein-F')"
    assert now["score"][2].endswith(added_metric)
    now["score"][2] = now["score"][2].replace(added_metric, ")")
    for name, released in RELEASED["names"].items():
        added = [one for one in now[name] if one not in released]
        assert [one for one in now[name] if one not in added] == released, name
        # Anything else would break a call by position, or the unpacking of a result.
        assert all(one.startswith("keyword ") and "=" in one for one in added), name


def test_released_flags_keep_their_form_and_their_choices():
    now = surface.flags()
    for flag, (*form, choices) in RELEASED["flags"].items():
        assert now[flag][:3] == form, flag
        assert set(choices or ()) <= set(now[flag][3] or ()), flag


def test_released_config_fields_keep_their_defaults():
    now = surface.config_fields()
    for section, fields in RELEASED["config fields"].items():
        moved = surface.OLD_LIMITS.get(section, {})
        assert moved.items() <= fields.items()
        assert {x: now[section][x] for x in fields} == fields | dict.fromkeys(moved, 0), section


@pytest.mark.parametrize("name", RELEASED["configs"])
def test_released_configs_still_ship(name):
    assert check_config(load_config(name, {})).phases


def test_released_settings_keep_their_digests():
    now = surface.digests()
    assert {name: now[name] for name in RELEASED["digests"]} == RELEASED["digests"]


@pytest.mark.parametrize("name", RELEASED["checkpoint keys"])
def test_states_keep_their_stored_keys_and_shapes(name):
    released = RELEASED["checkpoint keys"][name]
    migrated = {current_name(key): released[key] for key in released if current_name(key)}
    assert surface.checkpoint_keys(name) == migrated
