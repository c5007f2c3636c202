"""QMIX in TorchRL: one value network for all devices, mixed by the central state into the team's.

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
    collect,
    main,
    prepare,
    progress,
    team_mean,
)
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.modules import MLP, QMixer, QValueModule
from torchrl.objectives import QMixerLoss, SoftUpdate

VALUES, CHOSEN = ("agents", "action_value"), ("agents", "chosen_action_value")
LEARNING_RATE, NUM_UPDATES, MINIBATCH_ROUNDS, REPLAYED_ROUNDS = 0.005, 24, 128, 16000


class Dueling(nn.Module):
    """Adds what a device can expect whatever it chooses, which the team's reward mostly is."""

    def __init__(self, network):
        super().__init__()
        self.network, self.base = network, MLP(network.num_features, 1, num_cells=[16])

    def forward(self, links, mask):
        values, base = self.network(links, mask), self.base(links.mean(-2))
        return values + (base if self.network.kind == "choice" else base[..., None])


class HonestMixer(nn.Module):
    """QMIX's mixer over the honest agents. Under binary, an agent's value sums its links'."""

    def __init__(self, state_size, num_agents, width=8):
        super().__init__()
        # With few episodes to learn from, a mixer on the whole state would learn them by heart.
        self.summary = nn.Sequential(nn.Linear(state_size, 4), nn.Tanh())
        self.mixer = QMixer((4,), width, num_agents, "cpu")

    def forward(self, chosen, honest, state):
        values = chosen.reshape(*honest.shape[:-1], -1).sum(-1, keepdim=True) * honest
        return self.mixer(values / honest.sum(-2, keepdim=True).sqrt(), self.summary(state))


def train(scenario, seed, num_batches):
    env, network, inputs = prepare(scenario, seed)
    greedy = TensorDictSequential(
        TensorDictModule(Dueling(network), [LINKS, MASK], [VALUES]),
        QValueModule("categorical", VALUES, out_keys=[ACTION, VALUES, CHOSEN]),
    )
    mixer = HonestMixer(env.observation_spec["state"].shape[-1], env.batched.num_agents)
    mixer = TensorDictModule(mixer, [CHOSEN, HONEST, "state"], ["chosen_action_value"])
    qmix = QMixerLoss(greedy, mixer, action_space="categorical", loss_function="smooth_l1")
    qmix.make_value_estimator(gamma=DISCOUNT)
    target = SoftUpdate(qmix, tau=0.05)
    optimizer = torch.optim.Adam(qmix.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, num_batches)
    replay = ReplayBuffer(storage=LazyTensorStorage(REPLAYED_ROUNDS), batch_size=MINIBATCH_ROUNDS)

    def exploring(step):
        step = greedy(step)
        at_random = (torch.rand_like(step[VALUES]) * step[MASK].view_as(step[VALUES])).argmax(-1)
        explores = torch.rand(at_random.shape) < epsilon
        return step.set(ACTION, at_random.where(explores, step[ACTION]))

    for batch in range(num_batches):
        epsilon = max(1 - 3 * batch / num_batches, 0.15)
        played, mean_return = collect(env, inputs, exploring)
        played["next", "reward"] = progress(played, partial(team_mean, played))
        # Roles last for the episode, but info tells them only after a step.
        played[HONEST] = played["next", HONEST]
        replay.extend(played.reshape(-1))
        for _ in range(NUM_UPDATES):
            optimizer.zero_grad()
            qmix(replay.sample())["loss"].backward()
            optimizer.step()
            target.step()
        schedule.step()
        yield network, mean_return


if __name__ == "__main__":
    main("qmix", train, num_episodes=720)
