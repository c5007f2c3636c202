"""What train_mappo.py and train_qmix.py share: inputs, network, rewards, files and command line."""

import argparse
import json
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn

import cflenv
from cflenv.common.files import write_atomically
from cflenv.experiments import evaluate
from cflenv.experiments.cli.options import assignment

LINKS, MASK, ACTION, REWARD = (("agents", n) for n in ("links", "action_mask", "action", "reward"))
HONEST, LOSS_TERM = (("agents", "info", name) for name in ("honest", "reward_loss"))
NUM_NETWORKS = 8
# A link pays in its own round, so a short horizon loses little and saves much noise.
DISCOUNT = 0.8


class LinkNetwork(nn.Module):
    """Values each option of an action, with the same weights for every device and neighbor."""

    def __init__(self, keys, kind, width=32):
        super().__init__()
        self.keys, self.kind, self.num_features = keys, kind, len(keys) + 1
        self.register_buffer("center", torch.zeros(self.num_features))
        self.register_buffer("spread", torch.ones(self.num_features))
        self.embed = nn.Sequential(nn.Linear(self.num_features, width), nn.ReLU())
        self.own, self.around = nn.Linear(width, width), nn.Linear(width, width)
        self.value = nn.Linear(width, 1)
        nn.init.zeros_(self.value.weight)

    def features(self, seen):
        """``[..., k, features]``. Node 0 of ``loss`` is the device itself."""
        loss = seen["loss"][..., 1 : 1 + seen["mutual"].shape[-1]]
        columns = torch.broadcast_tensors(loss, *(seen[key] for key in self.keys))
        return (torch.stack(columns, -1) - self.center) / self.spread

    def gains(self, links):
        """What asking each neighbor is worth over not asking it, ``[..., k]``."""
        each = self.embed(links)
        return self.value((self.own(each) + self.around(each.mean(-2, True))).relu())[..., 0]

    def forward(self, links, mask):
        """``[..., 1 + k]`` under ``choice``, and ``[..., k, 2]`` under ``binary``."""
        gains = self.gains(links)
        values = nn.functional.pad(gains if self.kind == "choice" else gains[..., None], (1, 0))
        return values.masked_fill(~mask.view_as(values), -1e9)


def prepare(scenario, seed):
    """The environment, a new network for it, and the module that gives that its inputs."""
    torch.manual_seed(seed)
    if scenario.action.controls:
        raise ValueError("these examples choose only links; set action.controls = []")
    if scenario.action.kind == "scores":
        # Threshold links read only a score's sign. Where links need a ranking, it is learned under
        # threshold links all the same, as the order of the gains.
        links = {"links.kind": "threshold"} if scenario.links.needs_ranking else {}
        scenario = scenario.override({"action.kind": "binary", **links})
    env = cflenv.torchrl_env(scenario, NUM_NETWORKS)
    # Runs share no episode, with each other or with the check at the end.
    env.set_seed(1000 * (seed + 1))
    shapes = (scenario.network.num_neighbors,), (1,)
    spaces = env.batched.observation_space.items()
    keys = [key for key, box in spaces if box.shape in shapes and box.dtype.kind == "f"]
    network = LinkNetwork(keys, scenario.action.kind)
    sample = network.features(env.rollout(scenario.num_rounds)["agents", "observation"])
    network.center, network.spread = sample.flatten(0, -2).mean(0), sample.flatten(0, -2).std(0)
    network.spread.clamp_(min=0.02)
    return env, network, TensorDictModule(network.features, [("agents", "observation")], [LINKS])


@torch.no_grad()
def collect(env, inputs, policy, *kept):
    """An episode of each network, ``[networks, rounds]``, and the honest devices' mean return."""
    played = env.rollout(env.batched.scenario.num_rounds, TensorDictSequential(inputs, policy))
    inputs(played["next"])
    seen = LINKS, MASK, "state"
    after = [("next", key) for key in (*seen, REWARD, HONEST, LOSS_TERM, "done", "terminated")]
    played = played.select(*seen, ACTION, *after, *kept)
    return played, team_mean(played, played["next", REWARD]).sum(1).mean().item()


def team_mean(played, values):
    """Over the honest agents: a compromised one counts for nothing."""
    honest = played["next", HONEST]
    return (values * honest).sum(-2) / honest.sum(-2)


def progress(played, pay):
    """What ``pay`` makes of each round's change in the loss term and its costs, standardized.

    A reward is mostly the loss that earlier rounds left. These have the same discounted sums as the
    rewards do, up to a factor, and leave that part out.
    """
    loss = pay(played["next", LOSS_TERM])
    change = loss.diff(dim=1, prepend=torch.zeros_like(loss[:, :1]))
    change += (1 - DISCOUNT) * (pay(played["next", REWARD]) - loss)
    change = change - change.mean([0, *range(2, change.ndim)], keepdim=True)
    return change / (change.std() + 1e-8)


class Saved:
    """Saved weights as a policy for ``evaluate`` and ``benchmark``. It gives link scores."""

    def __init__(self, path):
        with safe_open(path, "pt") as file:
            self.network = LinkNetwork(**json.loads(file.metadata()["network"]))
            self.network.load_state_dict({key: file.get_tensor(key) for key in file.keys()})  # noqa: SIM118

    @torch.no_grad()
    def __call__(self, observations):
        if missing := [key for key in self.network.keys if key not in observations]:
            raise ValueError(f"these weights need the observations {', '.join(missing)}")
        seen = {key: torch.tensor(observations[key]) for key in ("loss", *self.network.keys)}
        gains = self.network.gains(self.network.features(seen))
        scores = nn.functional.softsign(gains).masked_fill(seen["mutual"] == 0, 0)
        if self.network.kind == "choice":
            scores[torch.arange(scores.shape[1]) != scores.argmax(1, keepdim=True)] = -1
        return scores.numpy()


def save_network(network, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    about = {"network": json.dumps({"keys": network.keys, "kind": network.kind})}
    write_atomically(path, save(network.state_dict(), about))


def scenario_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--scenario", default="small", help="a preset's name or a TOML file")
    parser.add_argument("--set", action="append", default=[], type=assignment, metavar="KEY=VALUE")
    return parser


def main(name, train, num_episodes):
    """Runs ``train``, which yields the network and the mean return after each batch of episodes."""
    parser = scenario_parser(f"Train {name} with TorchRL.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=num_episodes)
    parser.add_argument("--out", type=Path, default=Path("runs", name), help="the runs' folder")
    given = parser.parse_args()
    path = given.out / f"seed-{given.seed}.safetensors"
    if path.exists():
        parser.error(f"{path} exists; choose another --seed or --out")
    if given.episodes < NUM_NETWORKS or given.seed < 0:
        parser.error(f"--episodes must be at least {NUM_NETWORKS}, and --seed at least 0")
    torch.set_num_threads(1)
    scenario = cflenv.load_scenario(given.scenario, dict(given.set))
    batches = train(scenario, given.seed, given.episodes // NUM_NETWORKS)
    for batch, (network, mean_return) in enumerate(batches, 1):  # noqa: B007
        print(f"episode {batch * NUM_NETWORKS}: return {mean_return:.1f}", flush=True)
    save_network(network, path)
    results = evaluate(Saved(path), scenario, range(8), evaluation=False)
    means = results.filter(["return", "accuracy", "links"]).mean().round(3).to_dict()
    print(f"Saved to {path}. Without exploration, on 8 other training episodes: {means}")
