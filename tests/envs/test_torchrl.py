import runpy
from pathlib import Path

import pytest
from scenarios import tiny

import cflenv

torchrl_envs = pytest.importorskip("torchrl.envs")
pytestmark = pytest.mark.filterwarnings("ignore:PettingZoo in TorchRL is tested using")

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_torchrl.py"


def test_the_adapter_passes_torchrls_check_with_the_default_grouping():
    env = cflenv.parallel_env(tiny())
    wrapped = torchrl_envs.PettingZooWrapper(env, categorical_actions=False, return_state=True)
    torchrl_envs.check_env_specs(wrapped)


def test_the_example_learns_to_stop_asking_for_links_that_it_cannot_afford():
    costly = {"num_rounds": 8, "radio.bandwidth_hz": 1, "reward.delay_weight": 20}
    returns = list(runpy.run_path(str(EXAMPLE))["train"](tiny(costly), 10))
    assert min(returns[-3:]) > returns[0] / 4
