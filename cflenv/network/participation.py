"""Who takes part in a round: those who are there, online, charged and not still training."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv.common.randomness import Random
from cflenv.network.clock import ROUNDING, Clock, Timing
from cflenv.network.mobility import Mobility
from cflenv.network.population import Network
from cflenv.network.power import Power


@dataclass(frozen=True)
class Participation:
    """Each device's standing in a round, ``[networks, devices]``."""

    online: Tensor
    charge: Tensor  # [networks, agents], the share of its battery that is left
    listening: Tensor  # present, online and charged
    active: Tensor  # listening and done with its last training: it trains, and can have links
    ready_s: Tensor  # when its training ends, from the start of the round


@dataclass(frozen=True)
class Availability:
    """Keeps the participation. Whatever a scenario leaves off costs no work."""

    network: Network
    num_agents: int  # the first devices, which have batteries
    mobility: Mobility
    power: Power
    clock: Clock
    timing: Timing
    has_absentees: bool = False  # whether some episodes leave devices out

    @property
    def is_always_full(self) -> bool:
        """Whether every device takes part in every round."""
        leaving = self.network.mean_online_s or self.power.battery_j or self.has_absentees
        return self.mobility.keeps_everyone and self.clock.keeps_pace and not leaving

    def start(self, present: Tensor, random: Random) -> Participation:
        everyone = torch.ones_like(present)
        charge = everyone[:, : self.num_agents].float()
        ready_s = torch.full(present.shape, self.timing.compute_s, device=present.device)
        before = Participation(everyone, charge, everyone, everyone, ready_s)
        # After an endless wait, churn is in its stationary state and nobody is busy.
        return self.advance(before, present, torch.zeros_like(charge), math.inf, random)

    def advance(
        self,
        last: Participation,
        present: Tensor,
        spent_j: Tensor,
        elapsed_s: float,
        random: Random,
    ) -> Participation:
        """The next round's participation, once the agents have spent ``spent_j``."""
        online, charge, listening = last.online, last.charge, present
        if self.network.mean_online_s:
            gap_s = self.network.round_s if math.isfinite(elapsed_s) else elapsed_s
            online = self._churn(online, 1 / self.network.mean_online_s, gap_s, random)
            listening = listening & online
        if self.power.battery_j:
            charge = (charge - spent_j / self.power.battery_j).clamp(min=0)
            listening = listening & pad(
                charge > 0, (0, self.network.num_devices - self.num_agents), value=True
            )

        if self.clock.keeps_pace:
            return Participation(online, charge, listening, listening, last.ready_s)
        busy_s = (last.ready_s - elapsed_s).clamp(min=0)
        active = listening & (busy_s <= ROUNDING * self.timing.max_delay_s)
        training_s = self.clock.slowness(self.network.num_devices, random) * self.timing.compute_s
        ready_s = torch.where(active, training_s, busy_s)
        return Participation(online, charge, listening, active, ready_s)

    def _churn(self, online: Tensor, leaving_hz: float, gap_s: float, random: Random) -> Tensor:
        """A two-state Markov process, sampled exactly."""
        returning_hz = 1 / self.network.mean_offline_s
        usual = returning_hz / (leaving_hz + returning_hz)
        memory = math.exp(-(leaving_hz + returning_hz) * gap_s)
        return random.uniform("churn", online.shape[1]) < usual + (online.float() - usual) * memory
