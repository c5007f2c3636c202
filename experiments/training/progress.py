"""What resuming a training run needs, in one file, so that its parts always belong together."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor

from cflenv.common.files import check_format_version, write_atomically
from cflenv.experiments.common.output import taken
from cflenv.experiments.training.provenance import Provenance
from cflenv.policies.checkpoints import CheckpointError
from cflenv.policies.differences import differences
from cflenv.scenario import Scenario, ScenarioError

PROGRESS_NAME = "progress.safetensors"
FORMAT_VERSION = 1
Curve = list[dict[str, float]]
Recipe = dict[str, Any]

# What a run that does not name these was trained with.
_IMPLIED = {"teacher": None, "team": False, "within_budget": False}
_UNREAD_UNLESS_NAMED = ("usual_loss", "acceptance", "familiarity")


@dataclass(frozen=True)
class Progress:
    recipe: Recipe
    provenance: Provenance | None  # which cflenv 0.2.0 did not record
    curve: Curve
    observations: list[str] | None  # that the policy reads
    weights: dict[str, Tensor]
    moments: dict[int, dict[str, Tensor]]  # of the optimizer

    def write(self, folder: Path) -> None:
        groups = {"policy": self.weights, **{str(i): each for i, each in self.moments.items()}}
        tensors = {f"{group}/{name}": t for group in groups for name, t in groups[group].items()}
        notes = {name: getattr(self, name) for name in ("recipe", "curve", "observations")}
        notes["provenance"] = self.provenance and self.provenance.to_dict()
        notes["format_version"] = FORMAT_VERSION
        content = save(tensors, {name: json.dumps(note) for name, note in notes.items()})
        write_atomically(folder / PROGRESS_NAME, content)

    @classmethod
    def read(cls, folder: Path, recipe: Recipe, provenance: Provenance) -> Progress:
        """The progress of a run, which must have been begun with the same recipe and files."""
        path = folder / PROGRESS_NAME
        groups: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(path, "pt") as file:
                notes = {name: json.loads(note) for name, note in file.metadata().items()}
                check_format_version(notes["format_version"], FORMAT_VERSION)
                for key in file.keys():  # noqa: SIM118
                    group, _, name = key.partition("/")
                    groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
            saved, curve, weights = _IMPLIED | notes["recipe"], notes["curve"], groups.pop("policy")
            if not all(each.isfinite().all() for each in weights.values()):
                raise ValueError("the weights hold NaN or infinity; add --overwrite to start anew")
            # A scenario saved before a setting existed gains that setting's default. One whose
            # kinds are no longer known is compared as it stands.
            with suppress(ScenarioError):
                then, now = (Scenario.from_dict(each["scenario"]) for each in (saved, recipe))
                saved["scenario"] = (then if differences(then, now) else now).to_dict()
            before = Provenance.from_dict(notes["provenance"]) if notes.get("provenance") else None
        except (
            SafetensorError,
            json.JSONDecodeError,
            AttributeError,
            KeyError,
            TypeError,
        ) as error:
            raise CheckpointError(
                f"{path} is damaged ({error}); add --overwrite to start anew"
            ) from None
        except ValueError as error:
            raise CheckpointError(f"{path}: {error}") from None
        # JSON has turned the saved tuples into lists.
        asked = json.loads(json.dumps(recipe))
        if changed := list(_differences({key: saved.get(key) for key in asked}, asked)):
            raise taken(f"{folder} holds a run with another {' and '.join(changed)}")
        if before and (change := provenance.change_since(before)):
            raise taken(f"{folder} holds a run from before {change}")
        moments = {int(index): values for index, values in groups.items()}
        return cls(recipe, before, curve, notes.get("observations"), weights, moments)

    def keys_among(self, offered: list[str]) -> list[str]:
        return self.observations or [key for key in offered if key not in _UNREAD_UNLESS_NAMED]

    def restore(self, policy: BasePolicy) -> None:
        policy.load_state_dict(self.weights)
        policy.optimizer.load_state_dict(policy.optimizer.state_dict() | {"state": self.moments})


def _differences(saved: Any, asked: Any, key: str = "") -> Iterator[str]:
    """
    >>> list(_differences({"a": {"b": 1, "c": 2}}, {"a": {"b": 1, "d": "x"}}))
    ['a.c (2 there, unset now)', "a.d (unset there, 'x' now)"]
    """
    if isinstance(saved, dict) and isinstance(asked, dict):
        # Another kind has other settings, which would bury the cause.
        for name in ["kind"] if saved.get("kind") != asked.get("kind") else saved | asked:
            yield from _differences(saved.get(name), asked.get(name), f"{key}.{name}")
    elif saved != asked:
        there, now = ("unset" if each is None else repr(each) for each in (saved, asked))
        yield f"{key[1:]} ({there} there, {now} now)"
