"""The torch forms that a GPU runs."""

import pytest
import torch
from scenarios import tiny
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import cflenv
from cflenv.common.tensors import map_tree
from cflenv.experiments import benchmark, evaluate
from cflenv.experiments.evaluation.comparison import suited
from cflenv.scenario import Scenario, presets
from cflenv.simulation.sensing import observe

# These plan on the host: SimPy's events, the attack's stopping rule, and exact geometry.
ON_THE_HOST = {"event", "dlg", "centerpoint", "block_centerpoint"}
NEED_SETTINGS = {"graph", "trace", "mixed", "per_device", "regression"}
FAMILIES = (
    "mobility",
    "channel",
    "links",
    "power",
    "data",
    "learner",
    "aggregation",
    "attack",
    "privacy",
)
VARIANTS = [
    f"{family}.kind={kind}"
    for family in FAMILIES
    for kind, part in getattr(Scenario(), family).kinds.items()
    if part.__module__.startswith("cflenv.") and kind not in ON_THE_HOST | NEED_SETTINGS
]


class AnyValue(TorchDispatchMode):
    """Lets a constructor, which may read values, run on tensors that have none."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return 0.13  # about the mean brightness of the digits
        return function(*args, **kwargs or {})


class NoHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        assert not any(each.is_cpu and each.dim() for each in tensors), function
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_step_neither_reads_values_nor_touches_the_host(variant):
    # Meta tensors have shapes and no values, so any read of one raises.
    scenario = tiny(dict([variant.split("=")]))
    env = cflenv.batched_env(scenario, 2)
    with AnyValue():
        elsewhere = cflenv.batched_env(scenario, 2, torch_device="meta")
    env.reset(0)
    state = map_tree(lambda tensor: tensor.to("meta"), env.world)
    scores = torch.ones(2, 8, 6, device="meta")
    state, _ = elsewhere.simulation.step(state, scores)  # It may move constants, once.
    with NoHostTensors():
        state, result = elsewhere.simulation.step(state, scores)
        observations = observe(elsewhere.simulation, state)
    assert result.reward.shape == (2, 8)
    assert all(each.is_meta for each in observations.values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("variant", [*VARIANTS, "clock.kind=event"])
def test_a_gpu_plays_the_same_episode_as_the_cpu(variant):
    scenario, steps = tiny(dict([variant.split("=")])), []
    for name in ("cpu", "cuda"):
        env = cflenv.batched_env(scenario, 2, torch_device=name)
        env.reset(0)
        steps.append([env.step(torch.linspace(1, -1, 6).expand(2, 8, 6))[:2] for _ in range(2)])
    torch.testing.assert_close(*steps, check_device=False, atol=2e-3, rtol=2e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", presets())
def test_a_gpu_gives_each_baseline_the_results_of_the_cpu(name):
    scenario = cflenv.load_scenario(name, {"num_rounds": 3})
    for policy in suited(scenario):
        on_cpu, on_gpu = (
            evaluate(policy, scenario, [0, 1], torch_device=each)["return"]
            for each in ("cpu", "cuda")
        )
        assert list(on_gpu) == pytest.approx(list(on_cpu), rel=0.02), policy


def test_a_torch_device_that_is_not_there_is_named():
    with pytest.raises(ValueError, match="torch_device 'cuda:99' cannot be used"):
        benchmark("trust", tiny(), torch_device="cuda:99")
