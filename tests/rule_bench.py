"""Small hand-made inboxes, and a way to run any rule on them."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch

from cflenv.aggregation import Context, Rule
from cflenv.common.randomness import Random
from cflenv.common.types import Inbox
from cflenv.learning.optimizers import Sgd

BYZFL = json.loads(Path(__file__).with_name("byzfl_numbers.json").read_text())


def built_in(family):
    """The kinds that the package defines, without those of other tests."""
    return sorted(k for k, each in family.kinds.items() if each.__module__.startswith("cflenv."))


def random_inbox(seed, num_slots=8, num_values=5, dtype=torch.float64):
    """Two networks, in which device i of ``num_slots + 1`` hears i of twelve senders."""
    generator = torch.Generator().manual_seed(seed)
    shape = (2, num_slots + 1)
    num_rows = max(12, num_slots)
    own = torch.randn(*shape, num_values, generator=generator, dtype=dtype)
    pool = torch.randn(2, num_rows, num_values, generator=generator, dtype=dtype)
    row = torch.rand(*shape, num_rows, generator=generator).argsort()[..., :num_slots]
    valid = torch.rand(row.shape, generator=generator).argsort() < torch.arange(shape[1])[:, None]
    return own, Inbox(pool, row, row, torch.zeros_like(row), valid)


@dataclass
class LinearData:
    """Regression on the identity, so that a model's outputs are its weights."""

    targets: torch.Tensor

    def outputs(self, weights):
        return weights[..., None]

    def loss_gradient(self, outputs, targets):
        return outputs - targets


def run_rule(table, own, inbox, *, learner=None, start=None, memory=None, best=None, round=3):
    """The loss is the squared distance to ``best``, by default all ones."""
    rule, learner = Rule.build(table), learner or Sgd()
    best = torch.ones_like(learner.weights(own)) if best is None else best
    context = Context(
        random=Random(torch.arange(len(own)), torch.full((len(own),), round)),
        num_rounds=10,
        start=0.5 * own if start is None else start,
        codec=learner,
        loss=lambda models: (learner.weights(models) - best[:, :, None]).square().sum(-1),
        num_honest=8,
        local_data=LinearData(best[..., None]),
    )
    blank = {name: own.new_full(inbox.row.shape, value) for name, value in rule.remembers.items()}
    return rule.run(own, inbox, context, memory or blank, learner.well_formed)
