"""Playing episodes under any policy."""

from collections.abc import Iterator, Sequence

from cflenv.envs.batched import BatchedEnv, Step
from cflenv.envs.conversion import to_rows
from cflenv.policies.players import PolicyLike, as_player, as_step
from cflenv.scenario import ScenarioLike, load_scenario


def play(
    policy: PolicyLike,
    scenario: ScenarioLike,
    seeds: Sequence[int],
    *,
    evaluation: bool = True,
    torch_device: str = "cpu",
) -> Iterator[tuple[BatchedEnv, Step]]:
    """One episode per seed, all in one batch. Yields the environment and the step after each round.

    Args:
        policy: Anything that stands for a policy. A baseline's overrides apply.
        scenario: A scenario, a preset's name or a path.
        seeds: One per network.
        evaluation: False plays the episodes that training draws from, for tuning.
        torch_device: Where the simulation runs.
    """
    scenario = load_scenario(scenario)
    player = as_player(policy, scenario)
    scenario = load_scenario(scenario, player.overrides(scenario))
    env = BatchedEnv(scenario, len(seeds), evaluation=evaluation, torch_device=torch_device)
    act = player.begin(env)
    observations = env.reset(seeds)
    for _ in range(scenario.num_rounds):
        step = env.step(as_step(act(to_rows(observations)), env))
        observations = step.observations
        yield env, step
