"""What ships for the presets: trained policies, and the baselines' tuned settings.

An entry of ``baselines.json`` has each baseline's ``settings``, and under ``tuned_for`` the
scenarios that they were tuned on. Those are written as overrides of the default scenario and not of
the preset, so that they stay true when the preset changes.
"""

import json
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from cflenv.policies.baselines import Baseline
from cflenv.policies.differences import differences, spelled_out
from cflenv.scenario import Scenario, load_scenario

_FOLDER = Path(str(files("cflenv.policies") / "pretrained"))
# Of the policies that were trained among 12 devices, this one carries over best to a hundred.
_BORROWED = {"city": "vehicular"}


def nearest_preset(scenario: Scenario) -> str:
    """Of the presets that something ships for, the first that differs in the fewest settings."""
    return min(_entries(), key=lambda name: len(differences(_preset(name), scenario)))


def pretrained_folder(scenario: Scenario) -> Path:
    name = nearest_preset(scenario)
    return _FOLDER / _BORROWED.get(name, name)


def tuned_baseline(kind: str, scenario: Scenario) -> Baseline:
    """The baseline with the settings of the nearest preset."""
    settings = _entries()[nearest_preset(scenario)]["settings"]
    return Baseline.build({"kind": kind, **settings.get(kind, {})})


def tuned_for(kind: str, scenario: Scenario) -> Scenario | None:
    """What :func:`tuned_baseline` was tuned on, if anything; of several scenarios, the nearest."""
    entry = _entries()[nearest_preset(scenario)]
    if kind not in entry["settings"]:
        return None
    origins = map(Scenario().override, entry["tuned_for"])
    return min(origins, key=lambda origin: len(differences(origin, scenario)))


def described(origin: Scenario, played: Scenario) -> str:
    """The scenario that a policy was made for, as seen from the one that it plays.

    >>> described(load_scenario("small"), load_scenario("small", {"num_rounds": 5}))
    'small, which has num_rounds=100'
    """
    if not (different := differences(origin, played)):
        return "this scenario"
    name = nearest_preset(origin)
    if differences(origin, _preset(name)):
        return f"a scenario that has {spelled_out(different)}"
    return f"{name}, which has {spelled_out(different)}"


@cache
def _entries() -> dict[str, dict[str, Any]]:
    return json.loads((_FOLDER / "baselines.json").read_bytes())


@cache
def _preset(name: str) -> Scenario:
    return load_scenario(name)
