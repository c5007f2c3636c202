"""A central scheduler that knows every model, gain and role."""

from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from cflenv.action import Levels
from cflenv.common.bounds import Fraction, NonNegative
from cflenv.common.tensors import take
from cflenv.envs.batched import BatchedEnv
from cflenv.network.graph import own_rows
from cflenv.policies.baselines.baseline import Act, Baseline, has_one_partner
from cflenv.policies.baselines.matching import greedy_matching
from cflenv.policies.baselines.rates import Rates, one_partner
from cflenv.policies.baselines.scheduling import Interference, schedule
from cflenv.scenario import Scenario
from cflenv.simulation import Simulation, State
from cflenv.simulation.sensing import attacking

# Float rounding must not take a planned message past its deadline.
_SAFETY = 1.001
_LOST = -1e3


class Planner(Baseline):
    """Knows every model, gain and role, and pairs the honest devices whose models differ most.

    On shared bands it searches over links and powers together, and sends the most bits that arrive.
    """

    grid: ClassVar[dict[str, tuple[Any, ...]]] = {
        "degree_weight": (0.0, 0.03, 0.1, 0.3),
        "distance_exponent": (0.5, 1.0, 2.0),
        "rounding_cost": (0.1, 0.3, 0.6),
        "power_price": (0.0, 0.03, 0.1, 0.3),
    }

    degree_weight: NonNegative = 0.1
    """Without shared bands: what each rival takes from a link's merit, a log distance."""
    distance_exponent: NonNegative = 1.0
    """On shared bands, a message is worth the distance of the two models to this power."""
    rounding_cost: Fraction = 0.3
    """The share of that worth that the fewest bits lose. Each further bit halves it."""
    power_price: NonNegative = 0.1
    """What the highest level of power takes from a message of average worth."""

    @classmethod
    def suits(cls, scenario: Scenario) -> bool:
        # Without chosen power, more bits take more of it, which its search does not follow.
        controls = scenario.action.controls
        is_coupled = scenario.radio.num_bands and "bits" in controls and "power" not in controls
        return has_one_partner(scenario) and not is_coupled

    def grid_for(self, scenario: Scenario) -> dict[str, tuple[Any, ...]]:
        rest = dict(self.grid)
        unshared = {"degree_weight": rest.pop("degree_weight")}
        return rest if scenario.radio.num_bands else unshared

    def begin(self, env: BatchedEnv) -> Act:
        if not self.suits(env.scenario):
            raise ValueError(
                'planner needs action.kind = "choice", and on shared bands the control "power" '
                'if there is "bits"'
            )
        return lambda observations: env.inspect(self._actions).flatten(0, 1).cpu()

    def _actions(self, simulation: Simulation, state: State) -> Tensor:
        scenario, peers, rates = simulation.scenario, state.neighbors, Rates.of(simulation, state)
        layer, distance = simulation.physical_layer_in(state), _distances(simulation, state)
        needed = layer.budget_share(state.gains.estimate, 1)
        is_usable = peers.both(~attacking(simulation, state)[..., None] & (needed <= 1))
        noise = _SAFETY * layer.radio.link_noise_w() / (layer.radio.max_power_w * state.gains.true)
        if layer.radio.num_bands:
            interference = Interference(noise, _SAFETY * _crosstalk(simulation, state))
            asks, levels = self._scheduled(
                scenario, state, distance * is_usable, needed, interference, rates
            )
        else:
            merit = distance.log() - self.degree_weight * is_usable.sum(-1, keepdim=True)
            asks = greedy_matching(peers, torch.where(is_usable, merit, -torch.inf))
            levels = {"power": 1.0, "bits": rates.best_level(1 / noise)}
        actions = one_partner(scenario, asks, levels)[:, : scenario.num_agents]
        return simulation.agent_rows(state).from_devices(actions)

    def _scheduled(
        self,
        scenario: Scenario,
        state: State,
        distance: Tensor,
        needed: Tensor,
        interference: Interference,
        rates: Rates,
    ) -> tuple[Tensor, Levels]:
        worth = distance**self.distance_exponent * (distance > 0)
        worth /= (worth.sum((1, 2), True) / (worth > 0).sum((1, 2), True)).nan_to_num(1)
        level, powers = needed.new_zeros(1), needed[..., None]
        if "power" in scenario.action.controls:
            level = scenario.action.offered_levels().to(needed)
            powers = scenario.action.power_share(level).expand(*needed.shape, -1)
        quality = partial(self._quality, rates)
        asks, option, sinr = schedule(
            state.neighbors, worth, powers, self.power_price * level, interference, quality
        )
        return asks, {"power": level[option, None], "bits": rates.best_level(sinr)}

    def _quality(self, rates: Rates, sinr: Tensor) -> Tensor:
        least = rates.sinr[..., 0].view(-1, *[1] * (sinr.dim() - 1))
        fewest, most = rates.bits[0], rates.bits[-1]
        spare_bits = (sinr.log1p() * (fewest / least.log1p())).clamp_(max=most) - fewest
        return torch.where(sinr >= least, 1 - self.rounding_cost * (-spare_bits).exp2(), _LOST)


def _distances(simulation: Simulation, state: State) -> Tensor:
    """Between the models at the two ends of each slot."""
    weights = simulation.devices.learner.weights(state.update.message)
    gaps = torch.cdist(weights, weights).nan_to_num_(0, 0).clamp_(min=1e-12)
    num_others = state.neighbors.device.shape[1] - weights.shape[1]
    gaps = torch.nn.functional.pad(gaps, (0, num_others, 0, num_others), value=1e-12)
    return gaps.gather(-1, state.neighbors.device)


def _crosstalk(simulation: Simulation, state: State) -> Tensor:
    layer, receiver = simulation.physical_layer_in(state), state.neighbors.device
    band, rows = layer.bands(state.random), own_rows(receiver)
    gain = layer.all_gains(state.motion.position_m, state.random).true * (rows != rows.T)
    shares_band = (band[..., None] == band[:, None]) & (rows != rows.T)
    return take(gain, receiver) * shares_band[:, :, None] / state.gains.true[..., None]
