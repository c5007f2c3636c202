"""How scenarios differ in content. A scenario's name is a label, and counts for nothing."""

import json
from typing import Any

import torch

from cflenv.scenario import Scenario, ScenarioError
from cflenv.simulation.bandwidth import sized_radio
from cflenv.simulation.devices import Devices


def differences(scenario: Scenario, other: Scenario) -> dict[str, Any]:
    """The values of ``scenario`` where ``other`` has different ones; None for one that is unset.

    Where the kinds differ, the settings that only one of them has are left out.

    >>> differences(Scenario(name="mine", num_rounds=5), Scenario())
    {'num_rounds': 5}
    """
    ours, theirs = flat_settings(scenario), flat_settings(other)

    def counts(key: str) -> bool:
        kind = f"{key.partition('.')[0]}.kind"
        return ours.get(kind) == theirs.get(kind) or (key in ours and key in theirs)

    keys = list(filter(counts, ours | theirs))
    if _same_bandwidth(scenario, other):
        keys = [key for key in keys if not key.startswith("radio.bandwidth")]
    return {key: ours.get(key) for key in keys if ours.get(key) != theirs.get(key)}


def _same_bandwidth(first: Scenario, second: Scenario) -> bool:
    """Whether one sets the very bandwidth that the other follows its model to, as old files do."""
    given, following = sorted([first, second], key=lambda each: each.radio.bandwidth_hz is None)
    if given.radio.bandwidth_hz is None or following.radio.bandwidth_hz is not None:
        return False
    if (first.data, first.model) != (second.data, second.model):
        return False
    num_weights = Devices(following, torch.device("cpu")).num_weights
    return sized_radio(following, num_weights).bandwidth_hz == given.radio.bandwidth_hz


def spelled_out(settings: dict[str, Any]) -> str:
    """
    >>> spelled_out({"attack.kind": "alie", "model.hidden": [8], "power.battery_j": None})
    'attack.kind=alie, model.hidden=[8], power.battery_j unset'
    """
    return ", ".join(
        f"{key} unset"
        if value is None
        else f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in settings.items()
    )


def flat_settings(scenario: Scenario) -> dict[str, Any]:
    """Every setting but the name, keyed as in :meth:`Scenario.override`."""
    flat: dict[str, Any] = {}
    for section, content in _table(scenario).items():
        if isinstance(content, dict):
            flat |= {f"{section}.{key}": value for key, value in content.items()}
        elif section not in ("name", "format_version"):
            flat[section] = content
    return flat


def _table(scenario: Scenario) -> dict[str, Any]:
    """A part that holds a data set or a module has no plain form, and equals no stored one."""
    try:
        return scenario.to_dict()
    except ScenarioError:
        table = {}
        for section, part in scenario:
            try:
                table[section] = Scenario().model_copy(update={section: part}).to_dict()[section]
            except ScenarioError:
                table[section] = {"kind": f"{part.kind} in memory"}
        return table
