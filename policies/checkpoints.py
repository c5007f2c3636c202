"""Trained policies on disk: a folder with weights as safetensors and settings as JSON."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import torch
from gymnasium import spaces
from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from cflenv.common.files import check_format_version, read_limited, write_together
from cflenv.common.names import is_ours
from cflenv.common.settings import explain
from cflenv.policies.budget import cost_factors
from cflenv.policies.edge import EDGE_POLICIES, EdgeActorCritic
from cflenv.policies.edge.distributions import action_kind, action_space_for
from cflenv.policies.gnn import GNNPolicy
from cflenv.policies.graph_network import Layer
from cflenv.scenario import Scenario, ScenarioLike, load_scenario

FORMAT_VERSION = 1
SETTINGS_NAME = "policy.json"
WEIGHTS_NAME = "policy.safetensors"
MAX_FILE_BYTES = 1_000_000_000

GraphPolicy = GNNPolicy | EdgeActorCritic


class CheckpointError(ValueError):
    """A checkpoint cannot be read, or does not fit the scenario."""


class _Description(BaseModel):
    format_version: int
    layer: Layer | Literal["edge", "recurrent"]
    width: Annotated[int, Field(ge=1, le=4096)]
    observations: list[str]
    within_budget: bool = False
    origin: dict[str, Any] = {}
    # Of the edge policies alone.
    num_exchanges: Annotated[int, Field(ge=0, le=64)] = 0
    action: Literal["scores", "binary", "choice"] = "scores"
    num_levels: list[Annotated[int, Field(ge=2, le=1000)]] = []


def save_policy(
    model: Any, folder: str | os.PathLike[str], origin: dict[str, Any] | None = None
) -> None:
    """Save a graph policy, or an SB3 model's. ``origin`` is free JSON on how it was made."""
    policy = getattr(model, "policy", model)
    description = _Description(
        format_version=FORMAT_VERSION,
        **_own_fields(policy),
        width=policy.width,
        observations=policy.observations,
        origin=origin or {},
    )
    content = description.model_dump_json(indent=2, exclude_unset=True)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_together(
        {
            folder / WEIGHTS_NAME: save(policy.state_dict()),
            folder / SETTINGS_NAME: content.encode() + b"\n",
        }
    )


def load_policy(path: str | os.PathLike[str], scenario: ScenarioLike = "small") -> GraphPolicy:
    """The policy in a folder, or beside one of its two files, sized for the scenario's k."""
    folder, scenario = _folder(Path(path)), load_scenario(scenario)
    description, weights = _read(folder)
    offered = scenario.observation.space(scenario.network.num_neighbors)
    if missing := [key for key in description.observations if key not in offered]:
        raise CheckpointError(
            f"{folder} needs the observations {', '.join(missing)}, "
            f"which observation = {scenario.observation.table()} does not have"
        )
    space = spaces.Dict([(key, offered[key]) for key in description.observations])
    # Building a policy draws its first weights from torch's global generator.
    with torch.random.fork_rng(devices=[]):
        policy = _built(description, space, scenario)
    try:
        policy.load_state_dict(weights)
    except RuntimeError:
        raise CheckpointError(
            f"{folder / WEIGHTS_NAME} does not match its {SETTINGS_NAME}"
        ) from None
    return policy


def checkpoint_files(path: Path) -> dict[str, bytes]:
    """The content of a sound checkpoint's files, by name."""
    folder = _folder(path)
    _read(folder)
    return {name: (folder / name).read_bytes() for name in (SETTINGS_NAME, WEIGHTS_NAME)}


def _own_fields(policy: Any) -> dict[str, Any]:
    if type(policy) is GNNPolicy:
        return {"layer": policy.layer, "within_budget": bool(policy.cost_factors)}
    for layer, kind in EDGE_POLICIES.items():
        if isinstance(policy, kind) and is_ours(type(policy)):
            return {
                "layer": layer,
                "num_exchanges": policy.num_exchanges,
                "action": action_kind(policy.action_space),
                "num_levels": policy.num_levels,
            }
    raise TypeError(
        "only a GNNPolicy, an EdgePolicy or a RecurrentEdgePolicy is saved this way, "
        f"got {type(policy).__name__}"
    )


def _built(description: _Description, space: spaces.Dict, scenario: Scenario) -> GraphPolicy:
    k, width = scenario.network.num_neighbors, description.width
    actions = action_space_for(description.action, description.num_levels, k)
    if kind := EDGE_POLICIES.get(description.layer):
        return kind(space, actions, lambda _: 0.0, width, description.num_exchanges)
    factors = cost_factors(scenario) if description.within_budget else None
    layer = cast(Layer, description.layer)
    return GNNPolicy(space, actions, lambda _: 0.0, layer, width, cost_factors=factors)


def _folder(path: Path) -> Path:
    names = SETTINGS_NAME, WEIGHTS_NAME
    folder = path.parent if path.name in names else path
    if not all((folder / name).is_file() for name in names):
        raise CheckpointError(f"{folder} is not a checkpoint: a folder with {' and '.join(names)}")
    return folder


def _read(folder: Path) -> tuple[_Description, dict[str, Tensor]]:
    return _parse(folder / SETTINGS_NAME, _description), _parse(folder / WEIGHTS_NAME, _weights)


def _parse[T](path: Path, parser: Callable[[bytes], T]) -> T:
    try:
        return parser(read_limited(path, MAX_FILE_BYTES))
    except ValidationError as error:
        raise CheckpointError(f"{path}: {explain(error)}") from None
    except (json.JSONDecodeError, UnicodeError, RecursionError, SafetensorError) as error:
        raise CheckpointError(f"{path} is damaged: {error}") from None
    except ValueError as error:
        raise CheckpointError(f"{path}: {error}") from None


def _description(content: bytes) -> _Description:
    fields = json.loads(content)
    if not isinstance(fields, dict) or "format_version" not in fields:
        raise ValueError("it has no format_version, so cflenv did not write it")
    check_format_version(fields["format_version"], FORMAT_VERSION)
    return _Description.model_validate(fields)


def _weights(content: bytes) -> dict[str, Tensor]:
    weights = load(content)
    if broken := [name for name in sorted(weights) if not weights[name].float().isfinite().all()]:
        raise ValueError(f"{broken[0]} holds NaN or infinity")
    return weights
