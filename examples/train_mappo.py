"""MAPPO in TorchRL: one policy for all devices, and a critic that also sees the central state.

It needs ``pip install "cflenv[torchrl]"``. docs/other-libraries.md has the commands.
"""

from functools import partial

import torch
from link_learning import (
    ACTION,
    DISCOUNT,
    HONEST,
    LINKS,
    MASK,
    REWARD,
    collect,
    main,
    prepare,
    progress,
    team_mean,
)
from tensordict.nn import InteractionType, TensorDictModule
from torch import nn
from torch.distributions import Categorical, Independent
from torchrl.modules import MLP, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss

LOGITS, VALUE, DONE, TERMINATED = (("agents", n) for n in ("logits", "value", "done", "terminated"))
LEARNING_RATE, NUM_EPOCHS, MINIBATCH_ROUNDS = 0.005, 2, 100


class Critic(nn.Module):
    """Each agent's value, from the state of its network and the mean over its own links."""

    def __init__(self, state_size, num_features, width=32):
        super().__init__()
        self.network = nn.Linear(state_size, 4)
        self.agent = MLP(4 + num_features, 1, num_cells=[width, width])

    def forward(self, state, links):
        shared = self.network(state).tanh()[..., None, :].expand(*links.shape[:-2], -1)
        return self.agent(shared, links.mean(-2))


def own_and_team(played, rewards):
    """An agent's own reward tells most about its choice; the team's adds the effect on others."""
    return rewards + team_mean(played, rewards)[..., None, :]


def train(scenario, seed, num_batches):
    env, network, inputs = prepare(scenario, seed)
    # Under binary, an agent's action is k decisions.
    num_axes = int(network.kind == "binary")
    actor = ProbabilisticActor(
        TensorDictModule(network, [LINKS, MASK], [LOGITS]),
        in_keys={"logits": LOGITS},
        out_keys=[ACTION],
        distribution_class=lambda logits: Independent(Categorical(logits=logits), num_axes),
        default_interaction_type=InteractionType.RANDOM,
        return_log_prob=True,
    )
    critic = Critic(env.observation_spec["state"].shape[-1], network.num_features)
    ppo = ClipPPOLoss(
        actor, TensorDictModule(critic, ["state", LINKS], [VALUE]), entropy_coeff=0.003
    )
    ppo.set_keys(action=ACTION, reward=REWARD, value=VALUE, done=DONE, terminated=TERMINATED)
    ppo.make_value_estimator(gamma=DISCOUNT, lmbda=0.5)
    optimizer = torch.optim.Adam(ppo.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, num_batches)

    for _ in range(num_batches):
        played, mean_return = collect(env, inputs, actor, *actor.log_prob_keys)
        after = played["next"]
        after[REWARD] = progress(played, partial(own_and_team, played))
        for key in (DONE, TERMINATED):
            after[key] = after[key[-1]][..., None].expand_as(after[REWARD])
        with torch.no_grad():
            ppo.value_estimator(played)
        played["advantage"] *= after[HONEST]
        rounds = played.reshape(-1)
        for _ in range(NUM_EPOCHS):
            for chosen in torch.randperm(len(rounds)).split(MINIBATCH_ROUNDS):
                losses = ppo(rounds[chosen])
                optimizer.zero_grad()
                sum(
                    losses[f"loss_{name}"] for name in ("objective", "critic", "entropy")
                ).backward()
                optimizer.step()
        schedule.step()
        yield network, mean_return


if __name__ == "__main__":
    main("mappo", train, num_episodes=880)
