"""Teaching an edge policy a teacher's whole actions, with DAgger as in ``imitation``."""

import torch
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from torch import Tensor

from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import to_rows
from cflenv.experiments.training.imitation import as_seen_by
from cflenv.experiments.training.whole_networks import (
    NEIGHBOR_ROW,
    WholeNetworkPolicy,
    neighbor_rows,
)
from cflenv.policies.acting import Actor
from cflenv.policies.edge.policy import EdgeActorCritic
from cflenv.policies.edge.recurrent import RecurrentEdgePolicy
from cflenv.policies.players import Player
from cflenv.scenario import Scenario

NUM_EPISODES = 5
_STEPS_PER_EPISODE, _BATCH_ROWS, _LEARNING_RATE = 500, 480, 8e-3

Demonstrations = dict[str, Tensor]
"""Observations, the teacher's ``"action"`` and who is ``"honest"``, ``[groups, rows, ...]`` each.
The rows of a group go through the policy together."""


def imitate_on_edges(
    policy: EdgeActorCritic, teacher: Player, scenario: Scenario, num_networks: int, seed: int
) -> None:
    env = BatchedEnv(as_seen_by(teacher, scenario), num_networks)
    optimizer = torch.optim.Adam(policy.parameters(), _LEARNING_RATE, foreach=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, NUM_EPISODES * _STEPS_PER_EPISODE, pct_start=0.05
    )
    actor, episodes = Actor(teacher, env), []
    for episode in range(NUM_EPISODES):
        episodes.append(_play(env, None if episode else seed, actor, policy, bool(episode)))
        shown = {key: torch.cat([each[key] for each in episodes]) for key in episodes[0]}
        num_groups, group_size = shown["honest"].shape
        size = _STEPS_PER_EPISODE, max(_BATCH_ROWS // group_size, 1)
        for groups in torch.randint(num_groups, size):
            batch = {key: each[groups].flatten(0, 1) for key, each in shown.items()}
            optimizer.zero_grad()
            # What a teacher that knows the roles gives a compromised agent is no lesson.
            loss = -(_log_likelihood(policy, batch, len(groups)) * batch["honest"]).mean()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(policy.parameters(), 1)
            optimizer.step()
            schedule.step()


def _log_likelihood(policy: EdgeActorCritic, batch: Demonstrations, num_groups: int) -> Tensor:
    if not isinstance(policy, RecurrentEdgePolicy):
        return policy.get_distribution(batch).log_prob(batch["action"])
    starts = torch.zeros_like(batch["honest"])
    distribution, _ = policy.get_distribution(batch, _blank(policy, num_groups).pi, starts)
    return distribution.log_prob(batch["action"])


def _blank(policy: RecurrentEdgePolicy, num_rows: int) -> RNNStates:
    blank = torch.zeros(policy.lstm_hidden_state_shape).repeat(1, num_rows, 1)
    return RNNStates((blank, blank), (blank, blank))


@torch.no_grad()
def _play(
    env: BatchedEnv, seed: int | None, teacher: Actor, pupil: EdgeActorCritic, pupil_plays: bool
) -> Demonstrations:
    observations, rounds, num_rows = env.reset(seed), [], env.num_networks * env.num_agents
    memory = _blank(pupil, num_rows) if isinstance(pupil, RecurrentEdgePolicy) else None
    for _ in range(env.scenario.num_rounds):
        actions = advised = teacher.actions(to_rows(observations))
        observations[NEIGHBOR_ROW] = env.inspect(neighbor_rows)
        seen = {key: observations[key] for key in pupil.observation_space}  # type: ignore[attr-defined]
        if pupil_plays:
            rows = {key: each.flatten(0, 1) for key, each in seen.items()}
            if memory is None:
                actions = pupil(rows, deterministic=True)[0]
            else:
                actions, _, _, memory = pupil(rows, memory, torch.zeros(num_rows), True)
        step = env.step(actions.view_as(advised))
        honest = step.info.get("honest", torch.ones_like(step.rewards))
        rounds.append(seen | {"action": advised, "honest": honest})
        observations = step.observations
    # Each is [networks, agents, rounds, ...].
    played = {key: torch.stack([each[key] for each in rounds], 2) for key in rounds[0]}
    if isinstance(pupil, WholeNetworkPolicy):
        return {key: each.transpose(1, 2).flatten(0, 1) for key, each in played.items()}
    if memory is None:
        return {key: each.flatten(0, 2)[:, None] for key, each in played.items()}
    return {key: each.flatten(0, 1) for key, each in played.items()}
