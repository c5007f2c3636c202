import torch
from scenarios import tiny

import cflenv
from cflenv.privacy.tracking import Tracker
from cflenv.privacy.wiretap import Wiretap

LOSSLESS = {"power.kind": "penalized", "radio.bandwidth_hz": 1e8, "privacy.kind": "none"}
# Everyone hears everything, so every belief is exact.
OPEN = LOSSLESS | {"links.kind": "complete", "network.num_honest": 4, "network.num_byzantine": 0}


def random_scores(round, shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(round)) - 0.35


def played(overrides, act=random_scores, seeds=(0,)):
    """The environment and its step after each round of a tiny scenario."""
    env = cflenv.batched_env(tiny(overrides), len(seeds))
    env.reset(list(seeds))
    for round in range(env.scenario.num_rounds):
        yield env, env.step(act(round, (len(seeds), env.num_agents, *env.action_space.shape)))


def tapped(overrides, act=random_scores, **attacker):
    """The protocol, the evidence and the tapped exchanges of each round."""
    known = None
    for env, _ in played(overrides, act):
        setup, evidence = env.simulation.protocol, env.evidence
        wiretap = Wiretap(Tracker(setup, **attacker))
        known = known or wiretap.start(evidence.update.start[:, 0])
        exchanges, known = wiretap(known, evidence)
        yield setup, evidence, exchanges


def last_case(overrides):
    """One link per victim, from the last round of an open network."""
    *_, (setup, _, (exchange,)) = tapped(OPEN | overrides)
    links = exchange.exposed.clone()
    links[..., 1:] = False
    return setup, exchange.case(links)


def every_other_round(round, shape):
    return torch.full(shape, 1.0 if round % 2 else -1.0)
