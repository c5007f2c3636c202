"""A round's accounts for each agent: what it spent, what it leaked, what it earned."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from cflenv.common.types import Exchange, Inbox
from cflenv.network.clock import Delivery, lateness
from cflenv.network.links import Phase
from cflenv.network.participation import Availability, Participation
from cflenv.network.power import Transfer
from cflenv.reward import Costs
from cflenv.scenario import Scenario


@dataclass(frozen=True)
class PhaseLog:
    """What was sent in one phase, what arrived, and what was made of it."""

    phase: Phase
    transfer: Transfer
    delivery: Delivery
    exchange: Exchange


@dataclass(frozen=True)
class Metrics:
    """A device that sits a round out spends nothing, and is paid for the model that it holds."""

    scenario: Scenario
    availability: Availability

    def __call__(
        self,
        logs: list[PhaseLog],
        leakage: list[Tensor] | None,
        loss: Tensor,
        participation: Participation,
        max_power_w: Tensor | float,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The reward, and its terms beside the round's measurements.

        ``leakage`` is through each slot of each phase's inbox.
        """
        radio, agents = self.scenario.radio, slice(self.scenario.num_agents)
        info = _add_up(map(self._measure, logs))
        if leakage is not None:
            info |= self._worst_leakage([log.exchange.inbox for log in logs], leakage)
        power_w = reduce(torch.maximum, (log.transfer.power_w[:, agents].sum(-1) for log in logs))
        costs = Costs(
            loss=loss,
            lateness=info.pop("lateness") + info["dropped_links"],
            leakage=info.get("leakage"),
            power=power_w / max_power_w,
            energy=info["energy_j"] / (max_power_w * radio.max_delay_s),
            unanswered=_unanswered(logs[0].phase)[:, agents],
        )
        terms = {f"reward_{name}": term for name, term in self.scenario.reward(costs).items()}
        reward = torch.stack(list(terms.values())).sum(0)

        deliveries = [log.delivery for log in logs]
        duration_s = self.scenario.clock.duration_s(deliveries, self.availability.timing)
        info["duration_s"] = torch.zeros_like(reward) + duration_s
        if compute_w := self.scenario.power.compute_w:
            training_s = (participation.active * participation.ready_s)[:, agents]
            info["energy_j"] = info["energy_j"] + compute_w * training_s
        if not self.availability.is_always_full:
            info["active"] = participation.active[:, agents].float()
        return reward, info | terms

    def _measure(self, log: PhaseLog) -> dict[str, Tensor]:
        radio, num_honest = self.scenario.radio, self.scenario.network.num_honest
        agents, transfer, inbox = slice(self.scenario.num_agents), log.transfer, log.exchange.inbox
        airtime_s, heard = log.delivery.airtime_s[:, agents], inbox.valid[:, agents]
        late = lateness(transfer.delay_s[:, agents], radio.max_delay_s)
        chooses_power = "power" in self.scenario.action.controls
        if chooses_power:
            # Or missing the deadline by a hair would be a cheap way out of a link.
            late = late.sign()
        measures = {
            "energy_j": (transfer.power_w[:, agents] * airtime_s).sum(-1),
            "latency_s": airtime_s.amax(-1),
            "links": _count(heard),
            "byzantine_links": _count(heard & (inbox.sender[:, agents] >= num_honest)),
            "dropped_links": _count(transfer.dropped[:, agents]),
            "fallbacks": log.exchange.outcome.fallback[:, agents].float(),
            "lateness": late.clamp(max=1).sum(-1),
        }
        is_sure = self.scenario.channel.is_known and self.scenario.power.adapts
        if chooses_power or radio.num_bands or not is_sure:
            measures["missed_links"] = _count(late > 0)
        if transfer.lost is not None:
            measures["lost_links"] = _count(transfer.lost[:, agents])
        return measures | {
            name: _count(each[:, agents]) for name, each in log.delivery.marks.items()
        }

    def _worst_leakage(self, inboxes: list[Inbox], by_phase: list[Tensor]) -> dict[str, Tensor]:
        """Each device's leakage to the worst of all its receivers, and of the curious ones."""
        network = self.scenario.network
        sender = torch.cat([inbox.sender for inbox in inboxes], -1)
        valid = torch.cat([inbox.valid for inbox in inboxes], -1)
        leakage = torch.where(valid, torch.cat(by_phase, -1), 0)

        def worst(receivers: slice) -> Tensor:
            to_anyone = leakage.new_zeros(leakage.shape[:2]).scatter_reduce_(
                1, sender[:, receivers].flatten(1), leakage[:, receivers].flatten(1), "amax"
            )
            return to_anyone[:, : self.scenario.num_agents]

        return {
            "leakage": worst(slice(None)),
            "leakage_curious": worst(slice(network.curious_rows)),
        }


def _unanswered(phase: Phase) -> Tensor:
    asks = phase.sends if phase.asks is None else phase.asks
    return _count(asks & phase.peers.exists & ~phase.sends)


def _count(slots: Tensor) -> Tensor:
    return slots.sum(-1, dtype=torch.float32)


def _add_up(phases: Iterable[dict[str, Tensor]]) -> dict[str, Tensor]:
    totals: dict[str, Tensor] = {}
    for measures in phases:
        for name, value in measures.items():
            totals[name] = totals[name] + value if name in totals else value
    return totals
