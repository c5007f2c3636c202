"""One interface over everything that can stand for a policy."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cflenv.action import Decision, as_scores
from cflenv.common.names import is_ours, unknown
from cflenv.common.torch_settings import standard_settings
from cflenv.envs.batched import BatchedEnv
from cflenv.policies.baselines import Act, Baseline
from cflenv.policies.baselines.baseline import with_full_observations
from cflenv.policies.differences import differences, spelled_out
from cflenv.policies.shipped import described, pretrained_folder, tuned_baseline, tuned_for
from cflenv.scenario import Scenario, ScenarioError, load_scenario

PRETRAINED = "pretrained"
_NOT_STATED = "tuning or training not stated"

PolicyLike = Any
"""A baseline or its name, ``"pretrained"``, a checkpoint's path, an SB3 model, or a callable."""


@dataclass(frozen=True)
class Player:
    name: str
    begin: Callable[[BatchedEnv], Act]  # called before each batch of episodes
    overrides: Callable[[Scenario], dict[str, Any]] = lambda scenario: {}
    # In words, what it was tuned or trained for, as seen from the scenario that it plays.
    made_for: Callable[[Scenario], str] = lambda scenario: _NOT_STATED
    baseline: Callable[[Scenario], Baseline | None] = lambda scenario: None
    # The scenario that a user's run was trained on.
    origin: Callable[[], Scenario | None] = lambda: None
    # cflenv's own code chooses its actions, each from one row.
    is_built_in: bool = False


def as_player(policy: PolicyLike, scenario: Scenario | None = None) -> Player:
    """What ships under a name is chosen for ``scenario``, or else for each that the player meets.

    The two differ where the player's overrides bring a scenario nearer to another preset.
    """
    if isinstance(policy, Player):
        return policy
    if isinstance(policy, str) and policy in Baseline.kinds:
        return _from_baseline(
            Baseline.kinds[policy],
            lambda met: tuned_baseline(policy, scenario or met),
            partial(_shipped_tuning, policy),
        )
    if isinstance(policy, Baseline):
        return _from_baseline(type(policy), lambda met: policy, lambda met: "settings as given")
    if isinstance(policy, str) and policy == PRETRAINED:
        return _from_checkpoint(
            policy,
            lambda met: pretrained_folder(scenario or met),
            partial(_what_pretrained_observes, scenario),
        )
    if isinstance(policy, str | os.PathLike):
        path = _existing(Path(policy))
        player = _from_checkpoint(str(path), lambda met: path, partial(_without_history, path))
        return replace(player, origin=partial(_trained_on, path))
    if hasattr(policy, "predict"):
        return _from_model(policy)
    if callable(policy):
        name = getattr(policy, "__name__", type(policy).__name__)
        return Player(name, lambda env: _after_reset(policy))
    raise TypeError(
        "a policy is a baseline's name, a checkpoint's path, an SB3 model or a callable, "
        f"got {type(policy).__name__}"
    )


def checked_output(output: Any, env: BatchedEnv, num_rows: int) -> Tensor:
    """A policy gives link scores ``[rows, k]``, or else actions of the environment's own."""
    k = env.scenario.network.num_neighbors
    return as_scores(output, (num_rows, k), (num_rows, *(env.action_space.shape or ())))


def as_step(output: Any, env: BatchedEnv) -> Decision | Tensor:
    """What ``env.step`` takes, from a policy's output for all rows."""
    checked = checked_output(output, env, env.num_networks * env.num_agents)
    checked = checked.unflatten(0, (env.num_networks, -1))
    is_scores = checked.shape[2:] == (env.scenario.network.num_neighbors,)
    if env.scenario.action.controls and checked.shape[2:] == env.action_space.shape:
        # A choice and its controls may happen to be k entries too.
        is_scores = is_scores and torch.as_tensor(output).is_floating_point()
    return env.from_scores(checked) if is_scores else checked


def own_scenario(policies: Mapping[str, PolicyLike]) -> Scenario:
    """The scenario that the runs among the policies were trained on, or ``small`` without any."""
    origins = {name: as_player(policy).origin() for name, policy in policies.items()}
    if not (runs := [(name, origin) for name, origin in origins.items() if origin]):
        return load_scenario()
    (name, scenario), *others = runs
    for other_name, other in others:
        if different := differences(scenario, other):
            raise ValueError(
                f"{name} was trained with {spelled_out(different)}, and {other_name} with "
                f"{spelled_out(differences(other, scenario))}; name the scenario to play"
            )
    return scenario


def _from_baseline(
    kind: type[Baseline],
    baseline_for: Callable[[Scenario], Baseline],
    made_for: Callable[[Scenario], str],
) -> Player:
    is_built_in = is_ours(kind)

    def begin(env: BatchedEnv) -> Act:
        if not is_built_in:
            return baseline_for(env.scenario).begin(env)
        with standard_settings():
            return standard_settings()(baseline_for(env.scenario).begin(env))

    return Player(
        kind.kind,
        begin,
        overrides=lambda scenario: baseline_for(scenario).overrides(scenario),
        made_for=made_for if kind.grid else lambda scenario: "nothing to tune",
        baseline=baseline_for,
        is_built_in=is_built_in,
    )


def _what_pretrained_observes(chosen_for: Scenario | None, met: Scenario) -> dict[str, Any]:
    origin = _trained_on(pretrained_folder(chosen_for or met))
    return {} if origin and origin.observation.kind == "yang" else with_full_observations(met)


def _without_history(checkpoint: Path, met: Scenario) -> dict[str, Any]:
    with suppress(ScenarioError):
        return _observing_as(_trained_on(checkpoint), met)
    return {}


def _observing_as(origin: Scenario | None, met: Scenario) -> dict[str, Any]:
    """``full`` has all of ``bare``'s keys, but keeps what ``bare`` forgets in them."""
    needs_bare = origin and (origin.observation.kind, met.observation.kind) == ("bare", "full")
    return {"observation.kind": "bare"} if needs_bare else {}


def _shipped_tuning(kind: str, scenario: Scenario) -> str:
    origin = tuned_for(kind, scenario)
    return f"tuned for {described(origin, scenario)}" if origin else "default settings"


def _existing(path: Path) -> Path:
    if path.exists():
        return path
    if path.suffix or len(path.parts) > 1:
        raise FileNotFoundError(f"there is no checkpoint at {path}")
    raise ValueError(unknown("policy", str(path), [*Baseline.kinds, PRETRAINED]))


def _from_checkpoint(
    name: str,
    folder_for: Callable[[Scenario], Path],
    overrides: Callable[[Scenario], dict[str, Any]],
) -> Player:
    # PyG takes seconds to import, which baselines should not wait for.
    from cflenv.policies.checkpoints import load_policy
    from cflenv.policies.edge import EdgeActorCritic
    from cflenv.policies.predictors import Predictor

    @standard_settings()
    def begin(env: BatchedEnv) -> Act:
        policy = load_policy(folder := folder_for(env.scenario), env.scenario)
        # What a level of a control means is in the scenario that the policy was trained on.
        has_controls = isinstance(policy, EdgeActorCritic) and policy.num_levels
        return Predictor(policy, origin=_trained_on(folder) if has_controls else None)(env)

    def made_for(scenario: Scenario) -> str:
        try:
            origin = _trained_on(folder_for(scenario))
        except ScenarioError as error:
            return f"trained for another scenario ({error.__cause__})"
        return _training(origin, load_scenario(scenario, overrides(scenario)))

    return Player(name, begin, overrides, made_for, is_built_in=True)


def _trained_on(checkpoint: Path) -> Scenario | None:
    from cflenv.policies.checkpoints import SETTINGS_NAME, checkpoint_files

    origin = json.loads(checkpoint_files(checkpoint)[SETTINGS_NAME]).get("origin", {})
    # An origin is free JSON, so a user's may hold anything.
    table = origin.get("scenario")
    if not isinstance(table, dict):
        return None
    try:
        return Scenario.from_dict(table)
    except ScenarioError as error:
        raise ScenarioError(
            f"the scenario of {checkpoint} does not load ({error}); "
            "load the plugin that it needs, or name the scenario to play"
        ) from error


def _training(origin: Scenario | None, played: Scenario) -> str:
    return f"trained for {described(origin, played)}" if origin else _NOT_STATED


def _from_model(model: Any) -> Player:
    from cflenv.policies.edge import EDGE_POLICIES
    from cflenv.policies.gnn import GNNPolicy
    from cflenv.policies.predictors import Predictor

    predictor = Predictor.of(model)
    return Player(
        type(model).__name__,
        predictor,
        overrides=partial(_observing_as, predictor.origin),
        made_for=lambda scenario: _training(predictor.origin, scenario),
        origin=lambda: predictor.origin,
        is_built_in=type(predictor.model) in (GNNPolicy, *EDGE_POLICIES.values()),
    )


def _after_reset(act: Any) -> Act:
    if hasattr(act, "reset"):
        act.reset()
    return act
