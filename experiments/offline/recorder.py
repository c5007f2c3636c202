"""Playing a policy, and keeping all that it saw, did and earned."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from cflenv.action import num_options
from cflenv.envs.batched import BatchedEnv, Observations
from cflenv.envs.conversion import Arrays, to_arrays, to_rows
from cflenv.experiments.common.generators import seeded_generators
from cflenv.experiments.common.output import claim, versions
from cflenv.experiments.common.seeds import distinct_seeds
from cflenv.experiments.evaluation.episodes import chosen_scenario, seed_batches
from cflenv.experiments.offline import storage
from cflenv.experiments.offline.exploration import Exploration
from cflenv.policies.acting import Actor, Levels
from cflenv.policies.players import PolicyLike, as_player
from cflenv.scenario import Scenario, ScenarioError, ScenarioLike, load_scenario


def record(
    policy: PolicyLike,
    scenario: ScenarioLike | None,
    seeds: Iterable[int],
    out: str | os.PathLike[str],
    *,
    epsilon: float = 0.0,
    state: bool = False,
    levels: Levels | None = None,
    evaluation: bool = False,
    overwrite: bool = False,
    report: Callable[[int, int], None] | None = None,
) -> storage.Recorded:
    """Save an episode per seed. The stored actions are those that ``step`` was given.

    Args:
        policy: Anything that :func:`evaluate` takes. A baseline's overrides apply.
        scenario: A scenario, a preset's name or a path; None for a checkpoint's own.
        seeds: Of the episodes.
        out: A folder.
        epsilon: The probability that an agent acts at random in a round.
        state: Also store the central state.
        levels: For a policy that gives link scores, each control's level from 0 to 1. By default
            controls do as the scenario's settings, which no level of ``power`` does.
        evaluation: Play the episodes of ``evaluate``. A policy that learns from them can no
            longer be evaluated fairly.
        overwrite: Replace a recording in ``out``, once the new one is complete.
        report: Called with the numbers of saved and of all episodes.
    """
    if not 0 <= epsilon <= 1:
        raise ValueError(f"epsilon must be from 0 to 1, got {epsilon}")
    scenario, seeds = chosen_scenario(policy, scenario), distinct_seeds(seeds)
    if max(seeds) >= 2**64:
        raise ValueError(f"a recording's seeds must be below 2**64, got {max(seeds)}")
    player = as_player(policy, scenario)
    scenario = load_scenario(scenario, player.overrides(scenario))
    with claim(Path(out), reuse=overwrite) as folder, storage.tidied(folder):
        batches: list[storage.Batch] = []
        for batch in seed_batches(scenario, seeds):
            env = BatchedEnv(scenario, len(batch), evaluation=evaluation)
            with seeded_generators(batch[0]):
                played = _play(Actor(player, env, levels), batch, epsilon, state)
            batches.append(storage.save_batch(folder, batch, played))
            del played  # Or two batches would be in memory.
            if report:
                report(sum(len(each.seeds) for each in batches), len(seeds))
        about = storage.Index(
            format_version=storage.FORMAT_VERSION,
            policy=player.name,
            scenario=_table(scenario),
            evaluation=evaluation,
            epsilon=epsilon,
            levels=dict(levels or {}),
            versions=versions(),
            batches=batches,
        )
        storage.save_index(folder, about)
    return storage.Recorded(folder, about)


def _play(actor: Actor, seeds: list[int], epsilon: float, with_state: bool) -> Arrays:
    env, arrays = actor.env, {}
    num_rounds, explore = env.scenario.num_rounds, Exploration(env, seeds, epsilon)

    def store(round: int, length: int, tensors: dict[str, Tensor]) -> None:
        for key, values in to_arrays(tensors).items():
            if key not in arrays:
                # Test results exist only after the last round.
                blank = np.nan if values.dtype.kind == "f" else 0
                arrays[key] = np.full((len(seeds), length, *values.shape[1:]), blank, values.dtype)
            arrays[key][:, round] = values

    def store_situation(round: int, observations: Observations) -> None:
        seen = {f"observations/{key}": each for key, each in observations.items()}
        if num_options(env.action_space) is not None:
            seen["action_masks"] = env.action_masks()
        if with_state:
            seen["state"] = env.state()
        store(round, num_rounds + 1, seen)

    observations = env.reset(seeds)
    store_situation(0, observations)
    for round in range(num_rounds):
        done = {"actions": actor.actions(to_rows(observations))}
        if epsilon:
            done["actions"], done["explored"] = explore(done["actions"])
        observations, done["rewards"], done["truncated"], info = env.step(done["actions"])
        store(round, num_rounds, done | {f"info/{key}": each for key, each in info.items()})
        store_situation(round + 1, observations)
    return arrays


def _table(scenario: Scenario) -> dict[str, Any] | None:
    try:
        return scenario.to_dict()
    except ScenarioError:
        return None
