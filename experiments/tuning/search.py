"""A coordinate search over a baseline's settings."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from cflenv.experiments.evaluation.episodes import evaluate
from cflenv.policies.baselines import Baseline
from cflenv.policies.shipped import tuned_baseline
from cflenv.scenario import ScenarioLike, load_scenario

# The presets whose episodes cost the most are tuned on fewer.
_NUM_SEEDS = {"city": 2, "meta": 6, "paper": 3, "stealth": 6}


def tune(
    baseline: Baseline, scenarios: Sequence[ScenarioLike], seeds: Iterable[int] = range(16)
) -> Baseline:
    """Search the baseline's ``grid``, one setting at a time, until no change raises the return.

    The return is summed over ``scenarios``.
    """
    seeds = list(seeds)

    @cache
    def score(candidate: Baseline) -> float:
        results = (evaluate(candidate, each, seeds, evaluation=False) for each in scenarios)
        return sum(float(each["return"].mean()) for each in results)

    while True:
        start = baseline
        for name, values in baseline.grid.items():
            rivals = [Baseline.build(baseline.table() | {name: value}) for value in values]
            baseline = max([baseline, *rivals], key=score)
        # A gain this small is within the noise of the seeds.
        if score(baseline) - score(start) <= 0.01 * abs(score(start)):
            return baseline


def tune_preset(name: str, kinds: Iterable[str] = Baseline.kinds) -> dict[str, dict[str, Any]]:
    """Each baseline's tuned settings, where they differ from its defaults.

    The search starts from the shipped ones.
    ``small`` is also what users vary, so it is tuned with and without a screening rule.
    """
    scenario = load_scenario(name)
    scenarios = [scenario]
    if name == "small":
        scenarios.append(scenario.override({"aggregation.kind": "balance"}))
    seeds = range(_NUM_SEEDS.get(name, 12))
    tuned = {kind: tune(tuned_baseline(kind, scenario), scenarios, seeds) for kind in kinds}
    changes = {kind: each.model_dump(exclude_defaults=True) for kind, each in tuned.items()}
    return {kind: settings for kind, settings in changes.items() if settings}
