import pytest
import torch
from scenarios import tiny
from test_gpu import AnyValue, NoHostTensors

import cflenv
from cflenv.common.tensors import map_tree


@pytest.mark.parametrize("kind", ["scores", "choice"])
def test_controls_neither_read_values_nor_touch_the_host(kind):
    action = {"kind": kind, "controls": ["weights", "power", "bits", "noise"]}
    attack = {"kind": "ipm", "links": "policy"}
    scenario = tiny({"action": action, "attack": attack, "radio.num_bands": 2})
    env = cflenv.batched_env(scenario)
    with AnyValue():
        simulation = cflenv.batched_env(scenario, torch_device="meta").simulation
    env.reset(0)
    state = map_tree(lambda tensor: tensor.to("meta"), env.world)
    actions = torch.ones(1, 12, *env.action_space.shape, device="meta")

    def step():
        decision = scenario.action.decode(actions, 6)
        return simulation.step(state, decision.scores, decision.controls)[1]

    step()  # It may move constants, once.
    with NoHostTensors():
        assert step().reward.shape == (1, 12)
