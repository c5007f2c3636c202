"""Checks on the attacks themselves: that they break what must break, and how fast."""

import time
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cflenv.experiments.leakage.tapping import Tap, attack, some_links, tap
from cflenv.experiments.leakage.trials import learner
from cflenv.policies.baselines.trust import Oracle
from cflenv.privacy.dlg import choose_attacks, mount
from cflenv.privacy.inversion import first_guesses
from cflenv.privacy.quality import psnr_db
from cflenv.scenario import load_scenario

TARGET_PSNR_DB = 30.0
_LADDER = (10, 20, 25, 30, 35, 40, 45, 50, 55, 60, 70, 80, 90, 100, 150, 300)
_PLAIN_EVALUATIONS = 300


def exposed_links(kind: str, seeds: Sequence[int], rounds: Sequence[int], count: int) -> Tap:
    """Links at batch 1 whose receiver heard every input of the victim's last aggregation."""
    scenario = load_scenario("small", learner(kind, 1) | {"num_rounds": max(rounds) + 1})
    found = tap(Oracle(), scenario, seeds, some_links(rounds, count))
    found = found.only((found.links["true_clarity"] > 0.9999) & (found.links["num_rounds"] == 1))
    return found.only(~found.links.duplicated(["seed", "round", "victim"]))


def positive_control(
    seeds: Sequence[int], early: Sequence[int], late: Sequence[int], iterations: int
) -> pd.DataFrame:
    """Each attack's median PSNR on :func:`exposed_links`, per learner and stage of training."""
    tables = []
    for kind in ("sgd", "bayes"):
        found = exposed_links(kind, seeds, [*early, *late], 4)
        links, _ = attack(found, choose_attacks(found.setup, iterations=iterations))
        stage = np.where(links["round"].isin(early), "early", "late")
        tables.append(links.assign(learner=kind, stage=stage))
    links = pd.concat(tables)
    by_attack = links.pivot_table("psnr_db", ["learner", "stage"], "attack", "median", sort=False)
    groups = links.groupby(["learner", "stage"])
    extras = {"blind": groups["psnr_blind_db"].median(), "links": groups["link"].nunique()}
    return by_attack.assign(**extras).reset_index()


def speed(num_victims: int) -> pd.DataFrame:
    """CPU time per victim to reach ``TARGET_PSNR_DB``, in the first round of ``sgd`` at batch 1.

    The plain loop stops on each victim the moment that it gets there, and its failures cost it
    nothing. A batched attack runs the fewest iterations that get at least as many victims there.
    """
    found = exposed_links("sgd", range(num_victims // 4 + 1), [0], 100)
    found = found.only(found.links.index.to_series() < num_victims)
    victims = zip(
        found.case.intercept.start,
        found.case.intercept.change / -learner("sgd", 1)["learner.learning_rate"],
        found.case.truth.inputs[:, 0],
        first_guesses(found.setup, found.case.intercept, 1)[:, 0],
        strict=True,
    )
    plain_s = pd.Series([_plain_dlg_s(*victim) for victim in victims])
    reached = plain_s.notna().mean()
    rows: list[dict[str, object]] = [
        {"attack": "plain L-BFGS loop", "reached": reached, "ms": 1000 * plain_s.mean()}
    ]
    for kind in ("dlg", "idlg", "inverting_gradients", "factorization", "analytic"):
        for iterations in _LADDER:
            (chosen,) = choose_attacks(found.setup, [kind], iterations=iterations)
            began = time.process_time()
            _, measures = mount(found.setup, chosen, found.case)
            ms = 1000 * (time.process_time() - began) / len(plain_s)
            share = float((measures["psnr_db"] >= TARGET_PSNR_DB).float().mean())
            if share >= max(reached, 0.5):
                break
        rows.append({"attack": kind, "iterations": iterations, "reached": share, "ms": ms})
    table = pd.DataFrame(rows).assign(victims=len(plain_s))
    return table.assign(speedup=table["ms"][0] / table["ms"])


def _plain_dlg_s(weights: Tensor, gradient: Tensor, image: Tensor, guess: Tensor) -> float:
    """The textbook attack on one victim of ``small``'s model. NaN if it misses the target.

    It starts where our attacks do, and has no line search: either change made it fail more often.
    """
    guess = guess[None].clone().requires_grad_()
    logits = torch.zeros(1, 10, requires_grad=True)
    weights = weights.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([guess, logits])
    began, times_s = time.process_time(), []

    def closure() -> Tensor:
        optimizer.zero_grad()
        first, second = weights.split([(len(image) + 1) * 16, 17 * 10])
        first, second = first.view(-1, 16), second.view(-1, 10)
        outputs = (guess @ first[:-1] + first[-1]).relu() @ second[:-1] + second[-1]
        loss = cross_entropy(outputs, logits.softmax(-1))
        (dummy,) = torch.autograd.grad(loss, weights, create_graph=True)
        mismatch = (dummy - gradient).square().sum()
        mismatch.backward(inputs=[guess, logits])
        distance = (guess.detach().clamp(0, 1) - image).norm(dim=-1)
        if psnr_db(distance, len(image)) >= TARGET_PSNR_DB:
            times_s.append(time.process_time() - began)
        return mismatch

    for _ in range(_PLAIN_EVALUATIONS // 20):
        optimizer.step(closure)
        if times_s:
            return times_s[0]
    return float("nan")
