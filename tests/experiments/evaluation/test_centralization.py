"""Which policies are found to read other rows than their own."""

import random

import gymnasium
import numpy as np
import pytest
import torch
from scenarios import tiny
from stable_baselines3 import PPO

import cflenv
from cflenv.envs.conversion import to_rows
from cflenv.experiments import evaluate
from cflenv.experiments.evaluation.centralization import is_centralized
from cflenv.experiments.evaluation.recording import Recording
from cflenv.experiments.evaluation.rollout import play
from cflenv.policies import GNNPolicy, load_policy
from cflenv.policies.players import as_player
from cflenv.policies.shipped import pretrained_folder

SCENARIO = tiny({"num_rounds": 15})


def honest_neighbors(seen):
    return np.isin(seen["loss"][:, 1:7], seen["loss"][:, 0])


def signed(asked):
    return np.where(asked, 1.0, -1.0)


def noise(seen, generator):
    return generator.normal(size=seen["gain"].shape)


class Stateful:
    def __init__(self, act):
        self.act, self.generator = act, np.random.default_rng(1)

    def reset(self):
        self.round, self.memory, self.seeded = 0, 0, np.random.default_rng(2)
        self.mood = self.generator.normal()

    def __call__(self, seen):
        self.round += 1
        return self.act(self, seen)


def own_average(self, seen):
    self.memory = 0.9 * self.memory + seen["gain"]
    return self.memory - 1


def team_average_of_last_round(self, seen):
    scores, self.memory = seen["gain"] - self.memory, seen["gain"].mean()
    return scores


def choice_among_mutual(self, seen):
    """The number of its draws depends on the observations, so each row shifts the later ones'."""
    scores = -np.ones_like(seen["gain"])
    for row, mutual in zip(scores, seen["mutual"], strict=True):
        row[mutual > 0] = self.seeded.normal(size=int(mutual.sum()))
    return scores


def never_reset(update):
    kept = {}
    return lambda seen: update(kept, seen)


def counter(kept, seen):
    kept["calls"] = kept.get("calls", 0) + 1
    return seen["gain"] * (-1) ** kept["calls"]


def sized_once(kept, seen):
    average = kept.setdefault("average", np.zeros_like(seen["gain"]))
    average += 0.1 * (seen["gain"] - average)
    return average


def hoarded_losses(kept, seen):
    kept["losses"] = np.append(kept.get("losses", []), seen["loss"][:, 0])
    return signed(np.isin(seen["loss"][:, 1:7], kept["losses"]))


def spoiler(seen):
    scores, seen["gain"][:] = seen["gain"].copy(), 0
    return scores


LOCAL = {
    "ranks its own": lambda: lambda seen: seen["gain"] - seen["gain"].mean(1, keepdims=True),
    "reads the round off row 0": lambda: lambda seen: seen["gain"] - seen["progress"][0],
    "memory per row": lambda: Stateful(own_average),
    "counter without reset": lambda: never_reset(counter),
    "memory without reset": lambda: never_reset(sized_once),
    "changes its input": lambda: spoiler,
    "own generator": lambda: Stateful(lambda self, seen: noise(seen, self.generator)),
    "generator seeded by reset": lambda: Stateful(lambda self, seen: noise(seen, self.seeded)),
    "generator seeded by each call": lambda: lambda seen: noise(seen, np.random.default_rng(0)),
    "draws that depend on the rows": lambda: Stateful(choice_among_mutual),
    "NumPy's generator": lambda: lambda seen: seen["gain"] + noise(seen, np.random),
    "torch's generator": lambda: lambda seen: torch.randn(seen["gain"].shape),
    "a coin per round": lambda: lambda seen: seen["gain"] * random.choice([-1, 1]),
    "a draw per episode": lambda: Stateful(lambda self, seen: seen["gain"] - self.mood),
}
CENTRALIZED = {
    "names the honest": lambda: lambda seen: signed(honest_neighbors(seen)),
    "in tiny scores": lambda: lambda seen: 1e-9 * signed(honest_neighbors(seen)),
    "behind noise": lambda: (
        lambda seen: signed(honest_neighbors(seen)) + 0.7 * noise(seen, np.random)
    ),
    "in the order alone": lambda: (
        lambda seen: 5 + honest_neighbors(seen) + 0.1 * noise(seen, np.random)
    ),
    "less the mean": lambda: lambda seen: seen["gain"] - seen["gain"].mean(),
    "over the mean": lambda: lambda seen: seen["gain"] / seen["gain"].mean(0),
    "the mean of its network": lambda: (
        lambda seen: seen["gain"] - seen["gain"].reshape(-1, 48).mean(1).repeat(8)[:, None]
    ),
    "in the last round": lambda: Stateful(
        lambda self, seen: signed(honest_neighbors(seen) | (self.round < SCENARIO.num_rounds))
    ),
    "the row before": lambda: lambda seen: np.roll(seen["gain"], 1, 0),
    "the first row": lambda: lambda seen: signed(seen["gain"] > seen["gain"][0]),
    "the rows in reverse": lambda: lambda seen: seen["gain"][::-1],
    "through memory": lambda: Stateful(team_average_of_last_round),
    "through memory of all episodes": lambda: never_reset(hoarded_losses),
    "by its row's index": lambda: (
        lambda seen: signed(
            (np.arange(len(seen["gain"]))[:, None] % 8 + seen["neighbor_id"]) % 3 == 0
        )
    ),
}


@pytest.fixture(scope="module", params=[1, 5], ids="{} networks".format)
def is_marked(request):
    """All policies meet one recorded episode, which is quicker than an evaluation for each."""
    steps = list(play("nearest", SCENARIO, range(request.param)))

    def is_marked(policy):
        recording = Recording(as_player(policy))
        act = recording.watched.begin(steps[0][0])
        for _, step in steps:
            act({key: each.copy() for key, each in to_rows(step.observations).items()})
        return is_centralized(recording)

    return is_marked


@pytest.mark.parametrize("name", LOCAL)
def test_a_policy_that_reads_its_own_row_passes(is_marked, name):
    assert not is_marked(LOCAL[name]())


@pytest.mark.parametrize("name", CENTRALIZED)
def test_a_policy_that_reads_other_rows_is_marked(is_marked, name):
    assert is_marked(CENTRALIZED[name]())


def test_a_policy_that_cannot_be_replayed_is_marked(is_marked):
    rounds = iter(range(SCENARIO.num_rounds))
    assert is_marked(lambda seen: seen["gain"] + next(rounds))


def test_a_policy_that_is_honest_only_in_a_batch_of_the_replays_size_is_marked():
    def wary(seen):
        return signed(honest_neighbors(seen) | (len(seen["loss"]) == 32))

    assert evaluate(wary, tiny(), range(5))["centralized"].all()


def test_a_graph_networks_rounding_is_not_marked(is_marked):
    env = cflenv.sb3_env(SCENARIO)
    gcn = PPO(GNNPolicy, env, policy_kwargs={"layer": "gcn"}, seed=0).policy
    for policy in (load_policy(pretrained_folder(SCENARIO), SCENARIO), gcn):
        assert not is_marked(lambda seen, net=policy: net.predict(seen, deterministic=True)[0])


def test_a_model_of_the_team_is_marked_and_a_recurrent_one_of_a_device_is_not(is_marked):
    team = gymnasium.make("cflenv/CFL-v0", scenario=SCENARIO)
    assert is_marked(PPO("MultiInputPolicy", team, n_steps=64, seed=0))
    recurrent = pytest.importorskip("sb3_contrib").RecurrentPPO
    small = {"policy_kwargs": {"lstm_hidden_size": 8}, "seed": 0}
    assert not is_marked(recurrent("MultiInputLstmPolicy", cflenv.sb3_env(SCENARIO), **small))


def test_the_check_changes_neither_results_nor_the_global_generators():
    def draws(seen):
        return torch.randn(seen["gain"].shape)

    torch.manual_seed(0)
    by_hand = sum(step.rewards.mean() for _, step in play(draws, tiny(), [0]))
    state = torch.get_rng_state()
    torch.manual_seed(0)
    assert evaluate(draws, tiny(), [0])["return"].item() == pytest.approx(float(by_hand))
    assert torch.equal(torch.get_rng_state(), state)
