"""What each receiver can work out about the devices around it.

A receiver keeps a belief about the model of each device in its slots. Hearing the device makes the
belief exact. When the device aggregates, the receiver does the same with the inputs that it heard,
and puts a stand-in for the others. The next message, less the belief, is the *difference* that it
attacks: the device's updates, plus the belief's error.

All of this is linear in the messages, so the fast score runs it on a few of their values and the
real attacks on all.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from cflenv.common.primitives import combine
from cflenv.common.types import Exchange, Inbox
from cflenv.privacy.score import Evidence
from cflenv.privacy.setup import Setup

# A batch stays under attack until aggregation has cut its weight in the model to less than this.
_UNDILUTED = 0.75
# Keeps the squares of diverged or hostile values finite.
_LARGEST = 1e12


@dataclass(frozen=True)
class View:
    """Each receiver's view of the device in each slot, ``[networks, devices, slots, ...]``."""

    sender: Tensor
    difference: Tensor  # [..., values], the device's model less the receiver's belief
    signal: Tensor  # [..., values], the part of the difference that the attacked batches make
    num_rounds: Tensor  # [..., 1], how many of the latest rounds' batches those are
    weight: Tensor  # [..., 1], which aggregation has left them; below 1 only in a later phase

    def clarity(self) -> Tensor:
        """``‖signal‖ / (‖signal‖ + ‖error‖)``: 1 where the belief is exact, 0 with no signal."""
        signal = torch.linalg.vector_norm(self.signal, dim=-1)
        error = torch.linalg.vector_norm(self.difference - self.signal, dim=-1)
        return signal.div_(error.add_(signal)).nan_to_num_(0)


@dataclass(frozen=True)
class Beliefs:
    """What receivers carry from one round to the next."""

    view: View
    stand_in: Tensor  # [networks, devices, values], the mean of the honest messages last known


@dataclass(frozen=True)
class Tracker:
    """Follows what receivers know."""

    setup: Setup
    columns: Tensor | None = None  # the values of a message to follow; None is all
    collusion: bool = False
    informed: bool = True  # False is eq. 13: the belief is the last message heard

    def start(self, initial: Tensor) -> Beliefs:
        stand_in = self._values(initial[:, None])[0].repeat(1, self.setup.num_devices, 1)
        slots = (*stand_in.shape[:2], self.setup.num_slots)
        nobody = torch.full(slots, -1, device=initial.device)
        vectors, numbers = (
            initial.new_zeros(*slots, stand_in.shape[-1]),
            initial.new_ones(*slots, 1),
        )
        return Beliefs(View(nobody, vectors, vectors, numbers, numbers), stand_in)

    def __call__(self, known: Beliefs, evidence: Evidence) -> tuple[list[View], Beliefs]:
        """The view as the messages of each exchange arrive, and what is known after the round."""
        update = evidence.update
        views: list[View] = []
        for exchange in evidence.exchanges:
            sender = exchange.inbox.sender
            start, own, outcome, pool = self._values(
                update.start, exchange.own, exchange.outcome.model, exchange.received.pool
            )
            # A sender with no model reads the last learner's row; nothing is scored for it.
            of_sender = _Lookup(sender.clamp(max=own.shape[1] - 1), own.shape[:2])
            view = _follow(known, sender, of_sender(own if views else start))
            if not views:
                noise = None if update.noise is None else self._values(update.noise)[0]
                # A receiver is granted what the optimizer's state adds.
                carried = 0 if update.carried is None else self._values(update.carried)[0]
                view = _train(view, own - start - carried, noise, of_sender)
            views.append(view)
            stand_in = self._stand_in(known.stand_in, own, exchange.inbox, pool)
            after = self._aggregate(view, stand_in, exchange, own, outcome - own, pool, of_sender)
            known = Beliefs(after, stand_in)
        return views, known

    def _aggregate(
        self,
        view: View,
        stand_in: Tensor,
        exchange: Exchange,
        own: Tensor,
        moved: Tensor,
        pool: Tensor,
        of_sender: _Lookup,
    ) -> View:
        """The view once the senders' models have ``moved`` from their ``own`` by aggregating."""
        received = exchange.received
        shares = of_sender(_mixing_weights(own, moved, exchange, pool))
        own_share = 1 - shares.sum(-1, keepdim=True)
        unknown = self._knows(exchange.inbox).logical_not_()
        unheard = unknown.gather(2, view.sender).unsqueeze(-1)
        kept = own_share * unheard
        if self.informed:
            hidden = unknown.gather(2, of_sender(received.sender).flatten(2)).view_as(shares)
            weights, rows = shares.mul_(hidden).flatten(1, 2), of_sender(received.row).flatten(1, 2)
            inputs = Inbox(pool, rows, rows, rows, hidden.flatten(1, 2))
            difference = combine(view.difference.flatten(1, 2), kept.flatten(1), inputs, weights)
            difference = difference.view_as(view.difference)
            difference.addcmul_(shares.sum(-1, keepdim=True), stand_in.unsqueeze(2), value=-1)
        else:
            difference = of_sender(moved).addcmul_(view.difference, unheard)
        num_rounds, weight = view.num_rounds * unheard, view.weight * own_share
        return View(view.sender, difference, view.signal * kept, num_rounds, weight)

    def _knows(self, inbox: Inbox) -> Tensor:
        """Whose message each device now knows, ``[networks, devices, devices]``."""
        insiders = self.setup.insiders.expand(len(inbox.sender), -1, -1)
        knows = insiders.scatter_add(2, inbox.sender, inbox.valid)
        if self.collusion:
            coalition = knows[:, : self.setup.num_curious]
            coalition |= coalition.any(1, keepdim=True)
        return knows

    def _stand_in(self, previous: Tensor, own: Tensor, inbox: Inbox, pool: Tensor) -> Tensor:
        """A Byzantine receiver has no honest model, and counts its last stand-in as one."""
        num_honest = self.setup.num_honest
        honest = inbox.valid & (inbox.sender < num_honest)
        share = honest.sum(-1, keepdim=True, dtype=own.dtype).add_(1).reciprocal_()
        mine = torch.cat([own[:, :num_honest], previous[:, num_honest:]], 1)
        heard = Inbox(pool, inbox.row, inbox.sender, inbox.age, honest)
        return combine(mine, share[..., 0], heard, share)

    def _values(self, *messages: Tensor) -> tuple[Tensor, ...]:
        """Finite copies of the values that are followed."""
        if self.columns is not None:
            messages = tuple(
                each.gather(2, self.columns.expand(*each.shape[:2], -1)) for each in messages
            )
        values = torch.cat(messages, 1).nan_to_num_(_LARGEST).clamp_(-_LARGEST, _LARGEST)
        return values.split_with_sizes([each.shape[1] for each in messages], 1)


class _Lookup:
    """Reads rows ``[networks, devices, slots]`` of tensors ``[*shape, n]``, along ``shape[-1]``."""

    def __init__(self, index: Tensor, shape: torch.Size) -> None:
        first = torch.arange(0, shape.numel(), shape[-1], device=index.device)
        self.rows = index + first.view(len(index), -1, 1)

    def __call__(self, values: Tensor) -> Tensor:
        return torch.embedding(values.flatten(0, -2), self.rows)


def _follow(known: Beliefs, sender: Tensor, model: Tensor) -> View:
    """The view in the slots' new order. A newcomer's ``model`` is believed to be the stand-in."""
    old = known.view
    found, slot = (sender.unsqueeze(-1) == old.sender.unsqueeze(2)).max(-1, keepdim=True)
    of_slot = _Lookup(slot.squeeze(-1), old.sender.shape)
    newcomer = model.sub_(known.stand_in.unsqueeze(2))
    # A blend is far quicker than a choice by a broadcast mask.
    found = found.to(model.dtype)
    return View(
        sender,
        newcomer.lerp_(of_slot(old.difference), found),
        of_slot(old.signal).mul_(found),
        of_slot(old.num_rounds).mul_(found),
        of_slot(old.weight),
    )


def _train(view: View, change: Tensor, noise: Tensor | None, of_sender: _Lookup) -> View:
    """A device that was absent or busy has not changed, and its last batches stay under attack."""
    trained = torch.linalg.vector_norm(change, dim=-1, keepdim=True).sign_()
    signal = change = of_sender(change)
    if noise is not None:
        signal = change - of_sender(noise * trained)
    trained = of_sender(trained)
    attacked = trained.le(view.weight > _UNDILUTED).to(change.dtype)
    return View(
        view.sender,
        view.difference.add_(change),
        signal.addcmul_(view.signal, attacked),
        trained.addcmul(view.num_rounds, attacked),
        view.weight.maximum(trained),
    )


def _mixing_weights(own: Tensor, moved: Tensor, exchange: Exchange, pool: Tensor) -> Tensor:
    """Each message's weight in its receiver's new model: the verdicts, scaled to fit the move.

    This is exact for a rule that averages. Of any other rule it is a linear picture, and the
    attacker is granted whatever the picture leaves out.
    """
    received = exchange.received
    verdict = torch.where(received.valid, exchange.outcome.verdict, 0)
    total = verdict.sum(-1)
    accepted = Inbox(pool, received.row, received.sender, received.age, received.valid)
    pull = combine(own, -total, accepted, verdict)
    rate = torch.linalg.vector_norm(moved, dim=-1) / torch.linalg.vector_norm(pull, dim=-1)
    return verdict * rate.minimum(total.reciprocal()).nan_to_num_(0, 0)[..., None]
