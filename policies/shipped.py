"""What ships for each preset: a trained policy, and the baselines' tuned settings."""

import json
from importlib.resources import files
from pathlib import Path

from cflenv.policies.baselines import Baseline
from cflenv.scenario import Scenario

_FOLDER = Path(str(files("cflenv.policies") / "pretrained"))
# Of the policies that were trained among 12 devices, this one carries over best to a hundred.
_BORROWED = {"city": "vehicular"}


def pretrained_folder(scenario: Scenario) -> Path:
    """The checkpoint for the scenario's name. Any other name gets the one for ``small``."""
    names = {folder.name for folder in _FOLDER.iterdir() if (folder / "policy.json").exists()}
    name = _BORROWED.get(scenario.name, scenario.name)
    return _FOLDER / (name if name in names else "small")


def tuned_baseline(kind: str, scenario: Scenario) -> Baseline:
    """The baseline with the settings that were tuned for the scenario's name, or else ``small``."""
    tuned = json.loads((_FOLDER / "baselines.json").read_bytes())
    return Baseline.build({"kind": kind, **tuned.get(scenario.name, tuned["small"]).get(kind, {})})
