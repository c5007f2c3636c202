"""PPO in TorchRL through the PettingZoo environment, with one policy for all devices.

It needs ``pip install torchrl``.
"""

import torch
from tensordict.nn import AddStateIndependentNormalScale, TensorDictModule, TensorDictSequential
from torchrl.envs import ExplorationType, PettingZooWrapper
from torchrl.modules import MLP, IndependentNormal, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss

import cflenv

# TorchRL stacks agent_0, agent_1 and the rest into one group of this name.
GROUP = "agent"
SLOTS, LOC, SCALE, VALUE = ((GROUP, name) for name in ("slots", "loc", "scale", "value"))


def per_slot(reported_loss, gain, mutual):
    """Three numbers on each neighbor, ``[..., k, 3]``. Node 0 is the device itself."""
    return torch.stack([reported_loss[..., 1 : 1 + gain.shape[-1]], gain, mutual], -1)


def actor_and_critic(env):
    k = env.full_action_spec[env.action_key].shape[-1]
    seen = [(GROUP, "observation", name) for name in ("loss", "gain", "mutual")]
    features = TensorDictModule(per_slot, seen, [SLOTS])
    flatten = torch.nn.Flatten(-2)
    scores = torch.nn.Sequential(
        MLP(3, 1, num_cells=[32]), flatten, AddStateIndependentNormalScale(k)
    )
    actor = ProbabilisticActor(
        TensorDictSequential(features, TensorDictModule(scores, [SLOTS], [LOC, SCALE])),
        in_keys={"loc": LOC, "scale": SCALE},
        out_keys=[env.action_key],
        distribution_class=IndependentNormal,
        default_interaction_type=ExplorationType.RANDOM,
        return_log_prob=True,
    )
    values = torch.nn.Sequential(flatten, MLP(3 * k, 1, num_cells=[32]))
    return actor, TensorDictSequential(features, TensorDictModule(values, [SLOTS], [VALUE]))


def train(scenario, num_episodes):
    """Yields the mean return of each episode, and learns from it."""
    torch.manual_seed(0)
    env = PettingZooWrapper(cflenv.parallel_env(scenario), categorical_actions=False, seed=0)
    actor, critic = actor_and_critic(env)
    ppo = ClipPPOLoss(actor, critic, entropy_bonus=False)
    ppo.set_keys(
        action=env.action_key,
        reward=env.reward_key,
        value=VALUE,
        done=(GROUP, "done"),
        terminated=(GROUP, "terminated"),
    )
    ppo.make_value_estimator(gamma=0.5, lmbda=0.5)
    optimizer = torch.optim.Adam(ppo.parameters(), lr=0.02)
    for _ in range(num_episodes):
        with torch.no_grad():
            episode = env.rollout(scenario.num_rounds, actor)
            ppo.value_estimator(episode)
        for _ in range(8):
            losses = ppo(episode)
            optimizer.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"]).backward()
            optimizer.step()
        yield episode["next", GROUP, "reward"].sum(0).mean().item()


if __name__ == "__main__":
    for number, mean_return in enumerate(train(cflenv.load_scenario("small"), 30), 1):
        print(f"episode {number}: return {mean_return:.0f}")
