"""Turns the log of a round into what attackers work on, and the truth to judge them by."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cflenv.common.randomness import Random
from cflenv.common.tensors import choose, map_tree, pair_key
from cflenv.common.types import Batch
from cflenv.privacy.score import Evidence
from cflenv.privacy.setup import Setup
from cflenv.privacy.tracking import Beliefs, Tracker, View

# τ reaches back over this many of a victim's samples, and over two rounds at least.
_REMEMBERED_SAMPLES = 64


@dataclass(frozen=True)
class Intercept:
    """All that an attack is given. Each tensor has one row per attacked link."""

    start: Tensor  # [links, values], the attacker's belief of the model before the batches
    change: Tensor  # [links, values], from there to the message
    round: Tensor
    num_rounds: Tensor  # how many rounds' batches the change holds
    key: Tensor  # seeds the attacker's first guesses


@dataclass(frozen=True)
class Case:
    """Attacked links, with the victims' samples ``[links, samples, ...]``, latest round first."""

    intercept: Intercept
    truth: Batch

    def num_samples(self, setup: Setup) -> Tensor:
        """How many of the samples each link's τ covers."""
        covered = self.intercept.num_rounds * setup.samples_per_round
        return covered.clamp(max=self.truth.inputs.shape[1])


@dataclass(frozen=True)
class Recording:
    beliefs: Beliefs
    history: Batch  # [networks, honest, samples, ...], latest round first


@dataclass(frozen=True)
class Tapped:
    """One exchange, as its receivers see it."""

    view: View
    own: Tensor  # [networks, learners, values], the messages
    random: Random
    history: Batch
    exposed: Tensor  # [networks, devices, slots], where an honest device's message arrived

    def case(self, links: Tensor) -> Case:
        """The links that a mask like ``exposed`` selects."""
        view, (network, receiver, _) = self.view, links.nonzero().T
        victim = network, view.sender[links]
        difference = view.difference[links]
        intercept = Intercept(
            start=self.own[victim] - difference,
            # An aggregate holds the victim's update at a weight that the protocol makes public.
            change=difference / view.weight[links].clamp(min=1e-3),
            round=self.random.round[network],
            num_rounds=view.num_rounds[links][:, 0].long().clamp(min=1),
            key=self.random.key[network] ^ (pair_key(receiver, victim[1]) << 20),
        )
        return Case(intercept, map_tree(lambda samples: samples[victim], self.history))


@dataclass(frozen=True)
class Wiretap:
    """Follows whole messages, and keeps the samples behind them."""

    tracker: Tracker

    def start(self, initial: Tensor) -> Recording:
        setup = self.tracker.setup
        num_rounds = max(_REMEMBERED_SAMPLES // setup.samples_per_round, 2)
        shape = len(initial), setup.num_honest, num_rounds * setup.samples_per_round
        history = Batch(
            initial.new_zeros(*shape, setup.num_features),
            initial.new_zeros(*shape, setup.num_outputs),
        )
        return Recording(self.tracker.start(initial), history)

    def __call__(self, known: Recording, evidence: Evidence) -> tuple[list[Tapped], Recording]:
        num_honest, update = self.tracker.setup.num_honest, evidence.update
        trained = (update.message != update.start)[:, :num_honest].any(-1)

        def remember(new: Tensor, old: Tensor) -> Tensor:
            return choose(
                trained, torch.cat([new[:, :num_honest], old[:, :, : -new.shape[2]]], 2), old
            )

        history = map_tree(remember, update.batch, known.history)
        views, beliefs = self.tracker(known.beliefs, evidence)
        tapped = [
            Tapped(
                view,
                exchange.own if update.carried is None else exchange.own - update.carried,
                evidence.random,
                history,
                exchange.inbox.valid & (exchange.inbox.sender < num_honest),
            )
            for view, exchange in zip(views, evidence.exchanges, strict=True)
        ]
        return tapped, Recording(beliefs, history)
