"""What the levels of power and bits mean for a link."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from cflenv.action import Levels
from cflenv.envs.batched import BatchedEnv
from cflenv.network.quantization import payload_bits
from cflenv.scenario import Scenario
from cflenv.simulation import Simulation, State


@dataclass(frozen=True)
class Rates:
    """The options of ``bits``, or without that control the scenario's one."""

    level: Tensor  # [options]
    bits: Tensor  # [options]
    sinr: Tensor  # [networks, 1, 1, options], the least that meets the deadline on a lone link
    usual_snr: Tensor  # [networks, 1, 1], what the observed `power` would give

    @classmethod
    def of(cls, simulation: Simulation, state: State) -> Self:
        action, layer = simulation.scenario.action, simulation.physical_layer_in(state)
        radio, one = layer.radio, torch.ones_like(state.gains.true[:, :1, :1])
        level = action.offered_levels().to(one)
        bits = action.bits(level)
        if "bits" not in action.controls:
            level, bits = level[:1], torch.full_like(bits[:1], radio.bits_per_value)
        payloads = payload_bits(simulation.devices.num_sent, bits)
        if "bits" not in action.controls:
            payloads = torch.full_like(payloads, layer.payload_bits)
        sinr = radio.least_sinr(payloads, one)[:, :, None]
        usual_snr = radio.least_power_w(layer.payload_bits, one, one) / radio.link_noise_w()
        return cls(level, bits, sinr, usual_snr)

    def num_met(self, sinr: Tensor) -> Tensor:
        """How many options each ``sinr``, ``[networks, a, b]``, can carry."""
        return (sinr[..., None] >= self.sinr).sum(-1)

    def best_level(self, sinr: Tensor) -> Tensor:
        """The highest that it can carry, or else the lowest."""
        return self.level[(self.num_met(sinr) - 1).clamp(min=0)]


def rates_in(env: BatchedEnv) -> Rates:
    """With a row per agent in place of each network."""
    found = []

    def read(simulation: Simulation, state: State) -> tuple[Tensor, Tensor]:
        found.append(rates := Rates.of(simulation, state))
        return rates.sinr, rates.usual_snr

    by_row = (each.repeat_interleave(env.num_agents, 0) for each in env.inspect(read))
    return Rates(found[0].level, found[0].bits, *by_row)


def inverting_level(scenario: Scenario, budget_share: Tensor, inversion: float) -> Tensor:
    """Fractional power control: the share of p_max is ``budget_share`` to the given power."""
    action = scenario.action
    level = 1 + 10 * inversion * budget_share.log10() / action.power_range_db
    offered = action.offered_levels().to(level)
    return offered[torch.bucketize(level.contiguous(), offered).clamp(max=len(offered) - 1)]


def one_partner(scenario: Scenario, asks: Tensor, by_slot: Levels) -> Tensor:
    """The actions that ask one slot or none, at that slot's levels. Other controls are as usual."""
    usual = scenario.action.usual_levels(scenario.radio.bits_per_value)
    levels = {name: (asks * each).sum(-1) for name, each in by_slot.items()}
    return scenario.action.encode(2 * asks.float() - 1, usual | levels)
