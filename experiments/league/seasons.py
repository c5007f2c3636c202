"""The league: in each season the rule meets attackers, and then learns from all that it has met."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from cflenv.aggregation.learned import load_rule, save_rule
from cflenv.attacks.moves import SIGHTS, Level
from cflenv.common.files import write_atomically
from cflenv.experiments.common.output import claim, versions
from cflenv.experiments.evaluation.rollout import play
from cflenv.experiments.exploitation.duel import Duel
from cflenv.experiments.exploitation.search import best_response
from cflenv.experiments.league.examples import Notebook, fitted, untrained
from cflenv.experiments.league.fixtures import conditions, one_of, scripted_attack
from cflenv.scenario import Scenario, load_scenario

Season = dict[str, Tensor]
"""Its ``examples``, and the best response that it found under the name of its level."""


@dataclass(frozen=True)
class Schedule:
    """What a season holds."""

    # For each group of scripted attacks: so many matches, each of so many networks.
    scripted: tuple[tuple[str, int, int], ...] = (
        ("none", 5, 4),
        ("library", 6, 3),
        ("searching", 4, 3),
        ("implant", 3, 6),
        ("backdoor", 3, 3),
    )
    population: int = 12
    num_veterans: int = 5  # of earlier seasons, in the first generation
    num_generations: int = 9
    num_steps: int = 1500  # of the optimizer


def train_rule(
    out: str | os.PathLike[str],
    num_seasons: int = 21,
    *,
    seed: int = 0,
    overrides: Mapping[str, Any] | None = None,
    schedule: Schedule = Schedule(),
    report: Callable[[int, int], None] = lambda num_done, total: None,
) -> Path:
    """Train the network of the rule ``learned``, and give the folder for ``aggregation.weights``.

    The same ``out`` resumes after the last whole season, and gives what one run would have.

    Args:
        out: It also keeps each season's examples, about 6 MB.
        num_seasons: In all.
        seed: Of every draw. The league plays training episodes only.
        overrides: Settings that hold in all matches, such as a ``data.source`` of your own.
        schedule: What a season holds.
        report: Is given the numbers of seasons done and in all.
    """
    folder, overrides = Path(out).resolve(), dict(overrides or {})
    load_scenario(overrides)
    recipe = {"seed": seed, "overrides": repr(overrides), "schedule": repr(schedule)}
    with claim(folder, reuse=(folder / "rule.json").exists()):
        if not (folder / "rule.json").exists():
            network = untrained(torch.Generator().manual_seed(seed))
            save_rule(network, folder, recipe | {"losses": []})
        rule = load_rule(folder)
        if changed := [key for key in recipe if rule.origin.get(key) != recipe[key]]:
            raise FileExistsError(
                f"{folder} was begun with other {changed[0]}; choose another --out"
            )
        network, losses = rule.network, rule.origin["losses"]
        seasons = [_read(_season_file(folder, number)) for number in range(len(losses))]
        for number in range(len(losses), num_seasons):
            generator = np.random.default_rng([seed, number])
            seasons.append(_played(folder, overrides, schedule, seasons, generator))
            write_atomically(_season_file(folder, number), save(seasons[-1]))
            draws = torch.Generator().manual_seed(int(generator.integers(2**62)))
            examples = [each["examples"] for each in seasons]
            network, loss = fitted(network, examples, schedule.num_steps, draws)
            losses.append(round(loss, 4))
            save_rule(network, folder, recipe | {"losses": losses, "versions": versions()})
            report(number + 1, num_seasons)
    return folder


def _played(
    folder: Path,
    overrides: dict[str, Any],
    schedule: Schedule,
    earlier: list[Season],
    generator: np.random.Generator,
) -> Season:
    def scenario(drawn: dict[str, Any]) -> Scenario:
        # With one caution, the rule would never see what follows from other verdicts.
        rule = {"kind": "learned", "weights": folder, "caution": generator.uniform(0, 2)}
        return load_scenario({"aggregation": rule, **drawn}, overrides)

    notebook = Notebook(generator)
    for group, num_matches, num_networks in schedule.scripted:
        for _ in range(num_matches):
            policy, drawn = conditions(generator)
            seeds = generator.integers(2**62, size=num_networks).tolist()
            match = scenario(drawn | scripted_attack(group, generator))
            for env, _step in play(policy, match, seeds, evaluation=False):
                notebook.watch(env)

    policy, drawn = conditions(generator)
    levels: tuple[Level, ...] = (*SIGHTS, "all", "all", "all")
    level = one_of(levels, generator)
    known = [each[level] for each in earlier if level in each]
    veterans = [
        known[place] for place in generator.permutation(len(known))[: schedule.num_veterans]
    ]
    duel = Duel(scenario(drawn), policy, schedule.population, level)
    attacker = best_response(duel, schedule.num_generations, generator, veterans, notebook.watch)
    return {"examples": notebook.examples(), level: attacker}


def _season_file(folder: Path, number: int) -> Path:
    return folder / f"season_{number + 1:03}.safetensors"


def _read(path: Path) -> Season:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
