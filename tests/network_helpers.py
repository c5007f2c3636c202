import torch

import cflenv
from cflenv.common.randomness import Random

# A model of 170 weights keeps whole episodes cheap.
LIGHT = {"data.downsample": 7, "model.kind": "linear", "radio.bandwidth_hz": 4290.0}


def random_for(num_networks, round=0):
    key = torch.arange(num_networks) * 7919 + 13
    return Random(key, torch.full_like(key, round))


def light_env(overrides, num_networks=4, seed=0):
    env = cflenv.batched_env(cflenv.load_scenario("small", LIGHT | overrides), num_networks)
    env.reset(seed)
    return env


def ask(env, num_links=3):
    """Scores that ask the nearest neighbors."""
    scores = -torch.ones(env.num_networks, env.num_agents, *env.action_space.shape)
    scores[..., :num_links] = 1
    return scores


def totals(env, num_rounds, num_links=3):
    """Each measurement's mean per honest device and round."""
    infos = [env.step(ask(env, num_links)).info for _ in range(num_rounds)]
    return {name: torch.stack([each[name] for each in infos]).mean().item() for name in infos[0]}
