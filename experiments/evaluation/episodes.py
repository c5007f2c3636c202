"""A policy's results on unseen episodes."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import counted, team_means, to_arrays
from cflenv.experiments.common.labels import printable
from cflenv.experiments.common.seeds import distinct_seeds
from cflenv.experiments.evaluation.centralization import is_centralized
from cflenv.experiments.evaluation.marks import ROUND_SHARES, idle_marks, is_privileged
from cflenv.experiments.evaluation.recording import Recording
from cflenv.experiments.evaluation.rollout import play
from cflenv.experiments.evaluation.summary import DRAWN
from cflenv.policies.players import Player, PolicyLike, as_player, own_scenario
from cflenv.scenario import Scenario, ScenarioLike, load_scenario

# Batches of about this many devices are the fastest, and bound the memory.
_DEVICES_PER_BATCH, _DEVICES_PER_GPU_BATCH = 240, 2400
_CUMULATIVE = {"duration_s": "elapsed_s", "energy_j": "spent_j"}


@dataclass(frozen=True)
class Evaluation:
    episodes: pd.DataFrame  # a row per seed
    rounds: pd.DataFrame  # a row per seed and tested round


def evaluate(
    policy: PolicyLike,
    scenario: ScenarioLike | None = None,
    seeds: Iterable[int] = range(20),
    *,
    evaluation: bool = True,
    torch_device: str = "cpu",
) -> pd.DataFrame:
    """A row per seed. docs/training.md defines the columns.

    Args:
        policy: A baseline's name, a checkpoint's path, an SB3 model, or a callable from a dict of
            observations ``[rows, ...]`` to scores ``[rows, k]``, which may have a ``reset()``.
            After the episodes, it is called again to check that it reads each row alone.
        scenario: A scenario, a preset's name or a path. By default the one that a checkpoint or a
            model was trained on, and ``small`` for other policies.
        seeds: They name episodes that training never plays, the same for every policy.
        evaluation: False plays training episodes instead, for tuning.
        torch_device: Where the simulation runs, such as ``"cuda"``.
    """
    return evaluate_rounds(
        policy, scenario, seeds, num_tests=1, evaluation=evaluation, torch_device=torch_device
    ).episodes


def evaluate_rounds(
    policy: PolicyLike,
    scenario: ScenarioLike | None = None,
    seeds: Iterable[int] = range(20),
    *,
    num_tests: int = 10,
    evaluation: bool = True,
    torch_device: str = "cpu",
) -> Evaluation:
    """:func:`evaluate`, and learning curves from ``num_tests`` evenly spaced rounds."""
    scenario = chosen_scenario(policy, scenario)
    player, seeds = as_player(policy, scenario), distinct_seeds(seeds)
    return measure(
        player, scenario, seeds, num_tests, evaluation=evaluation, torch_device=torch_device
    )


def chosen_scenario(policy: PolicyLike, scenario: ScenarioLike | None) -> Scenario:
    return own_scenario({"the policy": policy}) if scenario is None else load_scenario(scenario)


def measure(
    player: Player,
    scenario: Scenario,
    seeds: Sequence[int],
    num_tests: int,
    *,
    evaluation: bool = True,
    torch_device: str = "cpu",
    checked: bool = True,
) -> Evaluation:
    """Unless ``checked``, another batch of the same policy has to tell if it is centralized."""
    recording = Recording(player) if checked and not player.is_built_in else None
    playing = recording.watched if recording else player
    frames = [
        frame
        for batch in seed_batches(scenario, seeds, torch_device)
        for frame in _tested_rounds(playing, scenario, batch, num_tests, evaluation, torch_device)
    ]
    rounds = pd.concat(frames, ignore_index=True)
    rounds.insert(0, "policy", printable(player.name))
    episodes = rounds[rounds["round"] == scenario.num_rounds].drop(columns="round")
    baseline = player.baseline(scenario)
    episodes = episodes.assign(
        overrides=json.dumps(player.overrides(scenario)),
        settings=json.dumps(dict(baseline or {}), default=repr),
        made_for=printable(player.made_for(scenario)),
        privileged=is_privileged(baseline),
        centralized=bool(recording and is_centralized(recording)),
        **idle_marks(episodes, baseline),
    )
    return Evaluation(episodes.reset_index(drop=True), rounds)


def seed_batches(
    scenario: Scenario, seeds: Sequence[int], torch_device: str = "cpu"
) -> list[list[int]]:
    """The seeds that play together. A result's last bits may depend on its batch."""
    size = batch_size(scenario, torch_device)
    return [list(seeds[start : start + size]) for start in range(0, len(seeds), size)]


def batch_size(scenario: Scenario, torch_device: str) -> int:
    num_devices = _DEVICES_PER_BATCH if torch_device == "cpu" else _DEVICES_PER_GPU_BATCH
    return max(num_devices // scenario.network.num_devices, 1)


def _tested_rounds(
    player: Player,
    scenario: Scenario,
    seeds: Sequence[int],
    num_tests: int,
    evaluation: bool,
    torch_device: str,
) -> Iterator[pd.DataFrame]:
    """At each tested round: the return so far, the test results, and the means per round so far."""
    tested = {-(-scenario.num_rounds * test // num_tests) for test in range(1, num_tests + 1)}
    totals: dict[str, Tensor] = {}
    steps = play(player, scenario, seeds, evaluation=evaluation, torch_device=torch_device)
    for round, (env, step) in enumerate(steps, 1):
        shares = {name: counted(step.info[count] > 0, step) for name, count in ROUND_SHARES.items()}
        for name, value in {"return": counted(step.rewards, step), **step.info, **shares}.items():
            totals[name] = totals.get(name, 0) + value.double()
        if round not in tested:
            continue
        results = env.test()
        if "accuracy" in results:
            results["worst_accuracy"] = (
                results["accuracy"].amin(-1, keepdim=True).expand_as(step.rewards)
            )
        means = {
            name: total / round
            for name, total in totals.items()
            if name not in {"return", *results}
        }
        sums = {label: totals[name] for name, label in _CUMULATIVE.items() if name in totals}
        columns = {"return": totals["return"], **results, **means, **sums}
        columns = {name: column.to(torch.float64) for name, column in columns.items()}
        yield pd.DataFrame(
            {
                "seed": seeds,
                "round": round,
                **to_arrays(team_means(columns)),
                "bandwidth_hz": env.bandwidth_hz,
            }
        ).join(_drawn_columns(env))


def _drawn_columns(env: BatchedEnv) -> pd.DataFrame:
    def cell(value: object) -> object:
        return value if isinstance(value, str | int | float) else json.dumps(value, default=repr)

    return pd.DataFrame(
        [{DRAWN + key: cell(value) for key, value in drawn.items()} for drawn in env.drawn()]
    )
