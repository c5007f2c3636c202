"""Any valid scenario gives finite, in-bounds observations and rewards for a whole episode."""

import random
import re

import pytest
import torch
from scenarios import tiny
from torch import nn

import cflenv
from cflenv.common.settings import Part

SETTINGS = {
    "network.num_honest": range(1, 10),
    "network.num_byzantine": range(4),
    "network.num_neighbors": range(1, 9),
    "network.radius_m": [0.0, 1000.0, 1e7],
    "network.mean_online_s": [None, 1.0],
    "radio.bandwidth_hz": [1.0, 7800.0, 1e12],
    "radio.bits_per_value": [2, 32],
    "radio.num_bands": [None, 1],
    "power.battery_j": [None, 1e-6],
    "learner.local_steps": [1, 2],
    "aggregation.discard_malformed": [True, False],
    "attack.reported_loss": ["true", "forged"],
    "attack.links": ["all", "policy"],
    "attack.anchor": ["victim", "own"],
    "action.controls": [[], ["weights", "bits", "noise"], ["power"]],
    "reward.loss_on": ["validation", "local"],
}
SAMPLES = torch.linspace(-1, 1, 192).view(48, 1, 2, 2).repeat(1, 1, 14, 14), torch.arange(48) % 10
CLIENTS = cflenv.Dataset(*SAMPLES, *SAMPLES, clients_train=torch.arange(48) // 4)
# Settings that only some kinds have: those that they need, hard ones, and ones that save time.
BY_KIND = {
    "attack.random": {"scale": [1.0, 1e15, 1e30]},
    "data.drifting_digits": {"downsample": [7]},
    "data.images": {"downsample": [7], "source": ["digits", CLIENTS]},
    "data.regression": {"dimension": [1]},
    "learner.sgd": {"learning_rate": [0.2, 1e30]},
    "links.graph": {"edges": [[], [[0, 1]], [[0, 1], [1, 0]]]},
    "mobility.trace": {"path": ["trace.csv"]},
    "model.cnn": {"channels": [[2]]},
    "model.module": {"module": [nn.Sequential(nn.Flatten(), nn.Linear(16, 10))]},
    "partition.dirichlet": {"alpha": [0.01, 0.5]},
    "privacy.dlg": {"iterations": [1]},
    "privacy.estimate": {"extrapolate": [True]},
}
# How parts that do not go together are refused.
MISFIT = re.compile(
    "needs images|labelled samples|names each sample|set compression|"
    "centerpoint takes|must join two|"
    "the model (fails|must)|needs the neighbors ranked|action.controls"
)


def built_in(part):
    return sorted(name for name, kind in part.kinds.items() if kind.__module__[:7] == "cflenv.")


KINDS = {name: built_in(part) for name, part in cflenv.Scenario() if isinstance(part, Part)}


def draw(generator, fixed):
    kinds = {section: generator.choice(names) for section, names in KINDS.items()} | fixed
    choices = dict(SETTINGS)
    for section, kind in kinds.items():
        own = {"kind": [kind], **BY_KIND.get(f"{section}.{kind}", {})}
        choices |= {f"{section}.{key}": values for key, values in own.items()}
    return {key: generator.choice(values) for key, values in choices.items()}


def check_episode(overrides):
    env = cflenv.batched_env(tiny(overrides | {"num_rounds": 3}))
    env.reset(0)
    env.action_space.seed(0)
    while not env.finished.any():
        step = env.step([[env.action_space.sample() for _ in range(env.num_agents)]])
        for row in range(env.num_agents):
            seen = {key: value[0, row].numpy() for key, value in step.observations.items()}
            assert seen in env.observation_space
        assert env.state()[0].numpy() in env.state_space
        assert [key for key, value in step.info.items() if not value.isfinite().all()] == []
        assert ((step.rewards <= 0) & (step.rewards > -20)).all()


@pytest.mark.parametrize(
    ("section", "kind"), [(section, kind) for section in KINDS for kind in KINDS[section]]
)
def test_each_kind_among_random_others(section, kind, here):
    rows = (f"n{node},{time},{100 * node},{time}\n" for node in range(12) for time in (0, 200))
    (here / "trace.csv").write_text("id,t,x,y\n" + "".join(rows))
    generator = random.Random(f"{section}.{kind}")
    for _ in range(200):
        overrides = draw(generator, {section: kind})
        try:
            return check_episode(overrides)
        except Exception as error:
            if not (isinstance(error, ValueError) and MISFIT.search(str(error))):
                error.add_note(f"with {overrides}")
                raise
    pytest.fail("no scenario with this kind is valid")
