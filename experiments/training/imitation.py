"""Teaching a policy to choose as another does, before PPO takes over."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from cflenv.action import as_scores
from cflenv.common.tensors import rank
from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import to_rows
from cflenv.policies.gnn import GNNPolicy
from cflenv.policies.players import Player
from cflenv.scenario import Scenario, load_scenario

NUM_EPISODES = 5
_STEPS_PER_ROUND, _BATCH_SIZE, _LEARNING_RATE = 4, 256, 6e-3
# A pupil that is never quite sure goes on exploring under PPO.
_DOUBT = 0.03
# With the noise on its scores that a new policy has, a pupil would be poisoned in most episodes.
_LOG_STD = -1.2

Demonstrations = dict[str, Tensor]
"""Observations ``[rows, ...]``, and under ``"asked"`` what the teacher chose."""


def imitate(
    policy: GNNPolicy, teacher: Player, scenario: Scenario, num_networks: int, seed: int
) -> None:
    """DAgger (Ross, Gordon and Bagnell, *A Reduction of Imitation Learning and Structured
    Prediction to No-Regret Online Learning*).

    The teacher plays the first episode and the pupil the others, so that it also learns what to do
    after its own mistakes. A teacher that knows the attackers thus teaches how to spot them.
    """
    env = BatchedEnv(as_seen_by(teacher, scenario), num_networks)
    policy.log_std.data.fill_(_LOG_STD)
    optimizer = torch.optim.Adam(policy.parameters(), _LEARNING_RATE, foreach=True)
    num_steps, rounds = _STEPS_PER_ROUND * scenario.num_rounds, []
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, NUM_EPISODES * num_steps)
    for episode in range(NUM_EPISODES):
        rounds += _play(env, None if episode else seed, teacher, policy if episode else None)
        demonstrations = {key: torch.cat([each[key] for each in rounds]) for key in rounds[0]}
        for rows in torch.randint(len(demonstrations["asked"]), (num_steps, _BATCH_SIZE)):
            batch = {key: value[rows] for key, value in demonstrations.items()}
            # Under top_half links, a request that cannot be answered is a way to ask fewer.
            counts = batch["mutual"] if policy.cost_factors else batch["neighbor_id"] >= 0
            target = torch.where(batch["asked"], 1 - _DOUBT, _DOUBT)
            optimizer.zero_grad()
            binary_cross_entropy_with_logits(policy.logits(batch), target, counts).backward()
            optimizer.step()
            schedule.step()


def as_seen_by(teacher: Player, scenario: Scenario) -> Scenario:
    overrides = teacher.overrides(scenario)
    if not scenario.links.follows_actions or set(overrides) - {"observation.kind"}:
        raise ValueError(f"{teacher.name} cannot teach here: its links do not follow its scores")
    return load_scenario(scenario, overrides)


@torch.no_grad()
def _play(
    env: BatchedEnv, seed: int | None, teacher: Player, pupil: GNNPolicy | None
) -> list[Demonstrations]:
    advise, observations, rounds = teacher.begin(env), env.reset(seed), []
    network, top_half = env.scenario.network, env.scenario.links.kind == "top_half"
    shape = env.num_networks * env.num_agents, network.num_neighbors
    for _ in range(env.scenario.num_rounds):
        scores = as_scores(advise(to_rows(observations)), shape)
        seen = {key: value.flatten(0, 1) for key, value in observations.items()}
        asked = rank(-scores) < network.num_top_half if top_half else scores > 0
        rounds.append(seen | {"asked": asked})
        if pupil:
            scores = pupil.get_distribution(seen).sample()
        observations = env.step(scores.unflatten(0, (env.num_networks, -1))).observations
    return rounds
