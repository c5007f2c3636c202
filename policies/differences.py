"""How scenarios differ in content. A scenario's name is a label, and counts for nothing."""

import json
from typing import Any

import torch

from cflenv.scenario import Scenario, ScenarioError
from cflenv.simulation.bandwidth import sized_radio
from cflenv.simulation.devices import Devices

# Unset, these follow the data or the model. Older files spell them out.
_FOLLOWING = ("radio.bandwidth_hz", "data.validation_size", "partition.samples_per_device")


def differences(scenario: Scenario, other: Scenario) -> dict[str, Any]:
    """The values of ``scenario`` where ``other`` has different ones; None for one that is unset.

    Where the kinds differ, the settings that only one of them has are left out. An unset
    value equals the one that gives the same episodes. Of a number that varies, only what it
    draws counts.

    >>> differences(Scenario(name="mine", num_rounds=5), Scenario())
    {'num_rounds': 5}
    """
    ours, theirs = flat_settings(scenario), flat_settings(other)
    # Other data is a difference anyway, and is not worth loading.
    if all(ours.get(key) == theirs.get(key) for key in ("data.kind", "data.source")):
        ours, theirs = _filled_in(scenario, ours, theirs), _filled_in(other, theirs, ours)

    def counts(key: str) -> bool:
        # A kind counts even then, since it decides whose the section's other settings are.
        if key != _kind_key(key) and key in scenario.vary.training | other.vary.training:
            return False
        return _same_kind(key, ours, theirs) or (key in ours and key in theirs)

    keys = filter(counts, ours | theirs)
    return {key: ours.get(key) for key in keys if ours.get(key) != theirs.get(key)}


def _kind_key(key: str) -> str:
    return f"{key.partition('.')[0]}.kind"


def _same_kind(key: str, ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    return ours.get(_kind_key(key)) == theirs.get(_kind_key(key))


def _filled_in(scenario: Scenario, ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """``ours``, with each value of ``theirs`` that the scenario comes to by leaving it unset."""
    unset = [key for key in _FOLLOWING if ours.get(key) is None and theirs.get(key) is not None]
    if not unset:
        return ours
    devices = Devices(scenario, torch.device("cpu"))
    implied = {
        "radio.bandwidth_hz": sized_radio(scenario, devices.num_weights).bandwidth_hz,
        **devices.task.implied_settings(scenario.partition, scenario.network.num_devices),
    }
    same = [key for key in unset if implied.get(key) == theirs[key]]
    if "radio.bandwidth_hz" in same:
        same.append("radio.bandwidth_per_weight_hz")  # It counts for nothing beside a set one.
    return ours | {key: theirs[key] for key in same}


def spelled_out(settings: dict[str, Any]) -> str:
    """
    >>> spelled_out({"attack.kind": "alie", "model.hidden": [8], "power.battery_j": None})
    'attack.kind=alie, model.hidden=[8], power.battery_j unset'
    """
    return ", ".join(
        f"{key} unset"
        if value is None
        else f"{key}={value if isinstance(value, str) else json.dumps(value, default=repr)}"
        for key, value in settings.items()
    )


def flat_settings(scenario: Scenario) -> dict[str, Any]:
    """Every setting but the name, keyed as in :meth:`Scenario.override`."""
    flat: dict[str, Any] = {}
    for section, content in _table(scenario.fixed({})).items():
        if isinstance(content, dict):
            flat |= {f"{section}.{key}": value for key, value in content.items()}
        elif section not in ("name", "format_version"):
            flat[section] = content
    if listed := scenario.vary.scenarios:
        return flat | {"vary.scenarios": [_changes(flat, flat_settings(each)) for each in listed]}
    return flat | {f"vary.{key}": values for key, values in scenario.vary.written().items()}


def _changes(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """The overrides that make ``own`` of ``base``."""
    return {
        key: own.get(key)
        for key in base | own
        if (own.get(key) != base.get(key) if _same_kind(key, base, own) else key in own)
    }


def _table(scenario: Scenario) -> dict[str, Any]:
    """A part that holds a data set or a module has no plain form, and equals no stored one."""
    try:
        return scenario.to_dict()
    except ScenarioError:
        table = {}
        for section, part in scenario:
            if section == "vary":
                continue
            try:
                table[section] = Scenario().model_copy(update={section: part}).to_dict()[section]
            except ScenarioError:
                table[section] = {"kind": f"{part.kind} in memory"}
        return table
