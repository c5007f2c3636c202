"""A coordinate search over a baseline's settings."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy.stats import t as students_t

from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import Arrays, counted
from cflenv.experiments.evaluation.episodes import batch_size
from cflenv.experiments.evaluation.rollout import play
from cflenv.policies.baselines import Act, Baseline
from cflenv.policies.differences import flat_settings
from cflenv.policies.players import Player, as_player
from cflenv.policies.shipped import tuned_baseline
from cflenv.scenario import Scenario, ScenarioLike, load_scenario

_NUM_SEEDS = 16
# Together these take about as long as the 50 episodes that a benchmark plays.
_SEARCH_SEEDS, _TRIAL_SEEDS = range(3), range(3, 13)
_LEAST_GAIN = 0.003
_CONFIDENCE = 0.95

Score = Callable[[list[Baseline]], list[float]]


def tune(
    baseline: Baseline,
    scenarios: Sequence[ScenarioLike],
    seeds: Iterable[int] = range(16),
    torch_device: str = "cpu",
) -> Baseline:
    """Search the baseline's ``grid``, one setting at a time, until no change raises the return.

    The return is summed over ``scenarios``.
    """
    loaded = list(map(load_scenario, scenarios))
    score = _scorer(loaded, list(seeds), torch_device)
    while True:
        start, baseline = baseline, _try_each_setting(baseline, loaded[0], score, 0)
        before, after = score([start, baseline])
        # A gain this small is within the noise of the seeds.
        if after - before <= 0.01 * abs(before):
            return baseline


def adapt(start: Baseline, scenario: Scenario, torch_device: str = "cpu") -> Baseline:
    """One pass of the search on few episodes, whose winner must beat ``start`` on new ones."""
    score = _scorer([scenario], _SEARCH_SEEDS, torch_device)
    found = _try_each_setting(start, scenario, score, _LEAST_GAIN)
    if found == start:
        return start
    before, after = training_returns([start, found], scenario, _TRIAL_SEEDS, torch_device)
    gains = after - before
    doubt = students_t.ppf(_CONFIDENCE, len(gains) - 1) * gains.std(ddof=1) / len(gains) ** 0.5
    return found if gains.mean() > doubt else start


def tune_preset(
    name: str, kinds: Iterable[str] = Baseline.kinds, torch_device: str = "cpu"
) -> dict[str, Any]:
    """The preset's entry of ``baselines.json``. The search starts from the shipped settings.

    ``small`` is also what users vary, so it is tuned with and without a screening rule.
    """
    scenario = load_scenario(name)
    scenarios = [scenario]
    if name == "small":
        scenarios.append(scenario.override({"aggregation.kind": "balance"}))
    seeds, defaults = range(_NUM_SEEDS), flat_settings(Scenario()).items()
    suited = (kind for kind in kinds if Baseline.kinds[kind].suits(scenario))
    starts = (tuned_baseline(kind, scenario) for kind in suited)
    return {
        "tuned_for": [
            dict(item for item in flat_settings(each).items() if item not in defaults)
            for each in scenarios
        ],
        "settings": {
            start.kind: tune(start, scenarios, seeds, torch_device).model_dump(
                exclude_defaults=True
            )
            for start in starts
            if start.grid
        },
    }


def training_returns(
    baselines: Sequence[Baseline],
    scenario: Scenario,
    seeds: Sequence[int],
    torch_device: str = "cpu",
) -> np.ndarray:
    """``[baselines, seeds]``. Small batches are slow, so the baselines share large ones."""
    returns = np.zeros((len(baselines), len(seeds)))
    alike: dict[str, list[int]] = {}
    for index, baseline in enumerate(baselines):
        alike.setdefault(json.dumps(baseline.overrides(scenario)), []).append(index)
    for indices in alike.values():
        pairs, size = list(product(indices, range(len(seeds)))), batch_size(scenario, torch_device)
        for start in range(0, len(pairs), size):
            who, which = np.transpose(pairs[start : start + size])
            drivers = [baselines[index] for index in who]
            player = Player("rivals", partial(_side_by_side, drivers), drivers[0].overrides)
            batch = [seeds[i] for i in which]
            steps = play(player, scenario, batch, evaluation=False, torch_device=torch_device)
            for _, step in steps:
                returns[who, which] += (
                    counted(step.rewards, step).double().mean(-1).numpy(force=True)
                )
    return returns


def _side_by_side(drivers: list[Baseline], env: BatchedEnv) -> Act:
    """Each network takes the scores of its own baseline."""
    distinct = [each for index, each in enumerate(drivers) if each not in drivers[:index]]
    acts = [as_player(each).begin(env) for each in distinct]
    choice = np.repeat([distinct.index(each) for each in drivers], env.num_agents)

    def act(observations: Arrays) -> np.ndarray:
        return np.stack([each(observations) for each in acts])[choice, np.arange(len(choice))]

    return act


def _scorer(scenarios: Sequence[Scenario], seeds: Sequence[int], torch_device: str) -> Score:
    known: dict[str, float] = {}

    def score(baselines: list[Baseline]) -> list[float]:
        new = {repr(each): each for each in baselines if repr(each) not in known}
        means = [
            training_returns([*new.values()], each, seeds, torch_device).mean(1)
            for each in scenarios
        ]
        known.update(zip(new, np.nan_to_num(np.sum(means, 0), nan=-np.inf), strict=True))
        return [known[repr(each)] for each in baselines]

    return score


def _try_each_setting(
    baseline: Baseline, scenario: Scenario, score: Score, least_gain: float
) -> Baseline:
    for name, values in baseline.grid_for(scenario).items():
        rivals = [Baseline.build(baseline.table() | {name: value}) for value in values]
        held, *scores = score([baseline, *rivals])
        if max(scores) > held + least_gain * abs(held):
            baseline = rivals[np.argmax(scores)]
    return baseline
