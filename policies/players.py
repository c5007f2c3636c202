"""One interface over everything that can stand for a policy."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cflenv.common.names import unknown
from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import Arrays
from cflenv.policies.baselines import Act, Baseline
from cflenv.policies.baselines.baseline import with_full_observations
from cflenv.policies.shipped import pretrained_folder, tuned_baseline
from cflenv.scenario import Scenario

PRETRAINED = "pretrained"

PolicyLike = Any
"""A baseline or its name, ``"pretrained"``, a checkpoint's path, an SB3 model, or a callable."""


@dataclass(frozen=True)
class Player:
    name: str
    begin: Callable[[BatchedEnv], Act]  # called before each batch of episodes
    overrides: Callable[[Scenario], dict[str, Any]] = lambda scenario: {}
    # Changes whenever the policy's behavior may have. Empty where that cannot be told.
    fingerprint: Callable[[Scenario], str] = lambda scenario: ""


def as_player(policy: PolicyLike) -> Player:
    if isinstance(policy, Player):
        return policy
    if isinstance(policy, str) and policy in Baseline.kinds:
        return _from_baseline(policy, partial(tuned_baseline, policy))
    if isinstance(policy, Baseline):
        return _from_baseline(policy.kind, lambda scenario: policy)
    if isinstance(policy, str) and policy == PRETRAINED:
        shipped = _from_checkpoint(policy, pretrained_folder)
        return replace(shipped, overrides=with_full_observations)
    if isinstance(policy, str | os.PathLike):
        path = _existing(Path(policy))
        return _from_checkpoint(str(path), lambda scenario: path)
    if hasattr(policy, "predict"):
        name, begin = type(policy).__name__, partial(_predictor, policy)
        return Player(name, begin, fingerprint=lambda scenario: _hash_weights(policy))
    if callable(policy):
        name = getattr(policy, "__name__", type(policy).__name__)
        return Player(name, lambda env: _after_reset(policy))
    raise TypeError(
        "a policy is a baseline's name, a checkpoint's path, an SB3 model or a callable, "
        f"got {type(policy).__name__}"
    )


def _from_baseline(name: str, baseline_for: Callable[[Scenario], Baseline]) -> Player:
    return Player(
        name,
        begin=lambda env: baseline_for(env.scenario).begin(env),
        overrides=lambda scenario: baseline_for(scenario).overrides(scenario),
        fingerprint=lambda scenario: repr(baseline_for(scenario)),
    )


def _existing(path: Path) -> Path:
    if path.exists():
        return path
    if path.suffix or len(path.parts) > 1:
        raise FileNotFoundError(f"there is no checkpoint at {path}")
    raise ValueError(unknown("policy", str(path), [*Baseline.kinds, PRETRAINED]))


def _from_checkpoint(name: str, folder_for: Callable[[Scenario], Path]) -> Player:
    # PyG takes seconds to import, which baselines should not wait for.
    from cflenv.policies.checkpoints import load_policy

    return Player(
        name,
        begin=lambda env: _predictor(load_policy(folder_for(env.scenario), env.scenario), env),
        fingerprint=lambda scenario: _hash_weights(load_policy(folder_for(scenario), scenario)),
    )


def _hash_weights(model: Any) -> str:
    return hashlib.sha256(getattr(model, "policy", model).parameters_to_vector()).hexdigest()


def _after_reset(act: Any) -> Act:
    if hasattr(act, "reset"):
        act.reset()
    return act


def _predictor(model: Any, env: BatchedEnv) -> Act:
    """The deterministic actions of an SB3 model, recurrent or not, per device or per team."""
    keys = list(model.observation_space)
    if missing := sorted(set(keys) - set(env.observation_space)):
        raise ValueError(
            f"the policy needs the observations {', '.join(missing)}, "
            f"which observation.kind = {env.scenario.observation.kind!r} does not have"
        )
    team = model.action_space.shape[:-1]
    memory = None

    def act(observations: Arrays) -> np.ndarray:
        nonlocal memory
        given = {
            key: observations[key].reshape(-1, *team, *observations[key].shape[1:]) for key in keys
        }
        actions, memory = model.predict(given, state=memory, deterministic=True)
        return actions.reshape(-1, actions.shape[-1])

    return act
