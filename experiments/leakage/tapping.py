"""Recording links of real episodes, and attacking them afterwards in one batch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import pandas as pd
import torch
from torch import Tensor

from cflenv.common.tensors import map_tree
from cflenv.envs.batched import BatchedEnv
from cflenv.experiments.evaluation.rollout import play
from cflenv.experiments.leakage.membership import membership_auc
from cflenv.policies.players import PolicyLike
from cflenv.privacy import Privacy, Setup
from cflenv.privacy.dlg import mount, strongest
from cflenv.privacy.estimate import Estimate
from cflenv.privacy.inversion import Inversion, Reconstruction
from cflenv.privacy.tracking import Tracker
from cflenv.privacy.wiretap import Case, Tapped, Wiretap
from cflenv.scenario import ScenarioLike, load_scenario
from cflenv.simulation.calibration import calibrated

Pick = Callable[[Tapped], Tensor]
"""Chooses among an exchange's exposed links, with a mask ``[networks, devices, slots]``."""


@dataclass(frozen=True)
class Tap:
    """Recorded links. ``links`` has a row for each, with its place and its fast score."""

    setup: Setup
    case: Case
    links: pd.DataFrame

    @staticmethod
    def join(taps: Sequence[Tap]) -> Tap:
        """Of scenarios that share their model and learner."""
        case = map_tree(lambda *parts: torch.cat(parts), *(tap.case for tap in taps))
        return Tap(taps[0].setup, case, pd.concat([tap.links for tap in taps], ignore_index=True))

    def only(self, keep: pd.Series) -> Tap:
        mask = torch.tensor(keep.to_numpy())
        case = map_tree(lambda values: values[mask], self.case)
        return Tap(self.setup, case, self.links[keep].reset_index(drop=True))


def tap(
    policy: PolicyLike,
    scenario: ScenarioLike,
    seeds: Sequence[int],
    pick: Pick,
    *,
    informed: bool = True,
    evaluation: bool = True,
    num_rounds: int | None = None,
) -> Tap:
    """Play an episode per seed, or its first ``num_rounds``, and keep what ``pick`` chooses."""
    scenario = load_scenario(scenario)
    cases = scenario.cases()
    for section in ("data", "model", "learner", "privacy"):
        if any(getattr(each, section) != getattr(scenario, section) for each in cases):
            raise ValueError(
                f"links are attacked in one batch, so {section} cannot vary; "
                "set its keys to one value each"
            )
    # Evidence is of one simulation's networks.
    batches = [[seed] for seed in seeds] if len(cases) > 1 else [seeds]
    unscored = scenario.override({"privacy.kind": "none"})
    taps = []
    for batch in batches:
        steps = islice(play(policy, unscored, batch, evaluation=evaluation), num_rounds)
        taps += _tapped((env for env, _ in steps), batch, scenario.privacy, pick, informed)
    return Tap.join(taps)


def _tapped(
    rounds: Iterable[BatchedEnv], seeds: Sequence[int], privacy: Privacy, pick: Pick, informed: bool
) -> list[Tap]:
    collusion, taps = privacy.collusion, []
    estimate = privacy if isinstance(privacy, Estimate) else Estimate(collusion=collusion)
    for round, env in enumerate(rounds):
        evidence = env.evidence
        assert evidence is not None
        if not round:
            setup = env.simulation.protocol
            estimate.check(setup)
            if estimate.needs_calibration(setup):
                setup = calibrated(env.simulation)
            initial = evidence.update.start[:, 0]
            wiretap = Wiretap(Tracker(setup, collusion=collusion, informed=informed))
            recording = wiretap.start(initial)
            known = estimate.start(setup, initial, evidence.random)
        exchanges, recording = wiretap(recording, evidence)
        scores, known = estimate.scores(setup, known, evidence)
        for tapped, score in zip(exchanges, scores, strict=True):
            links = pick(tapped) & tapped.exposed
            network, receiver, _ = links.nonzero().T
            case = tapped.case(links)
            columns = {
                "seed": torch.tensor(seeds)[network],
                "round": case.intercept.round,
                "victim": tapped.view.sender[links],
                "receiver": receiver,
                "num_rounds": case.intercept.num_rounds,
                "true_clarity": tapped.view.clarity()[links],
                "clarity": score.clarity[links],
                "num_samples": score.num_samples[links],
                "estimate": score.leakage[links],
                "membership_auc": membership_auc(env, tapped, links),
            }
            taps.append(Tap(setup, case, _frame(columns)))
    return taps


def attack(
    tap: Tap, attacks: Sequence[Inversion]
) -> tuple[pd.DataFrame, dict[str, Reconstruction]]:
    """A row per link and attack, with the link's ``strongest`` leakage; and the guesses by kind."""
    results = {each.kind: mount(tap.setup, each, tap.case) for each in attacks}
    highest = strongest([measures["leakage"] for _, measures in results.values()])
    frames = [
        tap.links.join(_frame(measures | {"strongest": highest})).assign(attack=kind)
        for kind, (_, measures) in results.items()
    ]
    table = pd.concat(frames).rename_axis("link").reset_index()
    return table, {kind: found for kind, (found, _) in results.items()}


def some_links(rounds: Sequence[int], count: int) -> Pick:
    """In each of these rounds, ``count`` links at random from each network and exchange."""

    def pick(tapped: Tapped) -> Tensor:
        draws = tapped.random.uniform("attacked links", tapped.exposed[0].numel())
        draws = draws * tapped.exposed.flatten(1)
        chosen = draws >= draws.topk(min(count, draws.shape[1])).values[:, -1:]
        return chosen.view_as(tapped.exposed) & (int(tapped.random.round[0]) in rounds)

    return pick


def _frame(columns: dict[str, Tensor]) -> pd.DataFrame:
    return pd.DataFrame({name: value.numpy(force=True) for name, value in columns.items()})
