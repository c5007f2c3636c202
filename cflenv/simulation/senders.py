"""What the agents' controls do to the messages that they send.

A device goes on from its message as it sent it. Were it to keep a clean copy, noise and few bits
would cost only its partners, and it could hear good models in exchange for worthless ones.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv.action import Controls
from cflenv.common.randomness import Random
from cflenv.common.tensors import choose, map_tree
from cflenv.common.types import Update
from cflenv.network.power import Transfer
from cflenv.network.quantization import quantize
from cflenv.simulation.agents import AgentRows
from cflenv.simulation.devices import Devices


class Senders:
    """Serves a scenario's controls for all devices."""

    def __init__(self, devices: Devices) -> None:
        self.devices, self.scenario = devices, devices.scenario
        self.keep_rounding = "bits" in self.scenario.action.controls

    def by_device(self, controls: Controls, rows: AgentRows) -> Controls:
        """An attacker that is no agent weighs all alike, adds no noise, and sends the usual bits.

        It also sends at the least power, whatever its row holds.
        """
        if not self.scenario.action.controls:
            return controls
        num_others = self.scenario.network.num_devices - self.devices.num_agents
        usual = {"weights": 1, "power": 1, "bits": self.scenario.radio.bits_per_value, "noise": 0}
        return Controls(
            **{
                name: pad(each, (0, 0) * (each.dim() - 2) + (0, num_others), value=usual[name])
                for name, each in vars(map_tree(rows.to_devices, controls)).items()
                if each is not None
            }
        )

    def bits(self, controls: Controls) -> Tensor | int:
        return self.scenario.radio.bits_per_value if controls.bits is None else controls.bits

    def noise(self, deviation: Tensor, transfers: list[Transfer], random: Random) -> Tensor:
        """``[networks, learners, values]``; 0 for a device that sends nothing in this round."""
        num_learners = self.devices.num_learners
        sends = torch.stack([each.on_air for each in transfers]).any(0)
        draws = random.normal("chosen noise", num_learners, self.devices.num_values)
        return draws.mul_((deviation * sends)[:, :num_learners, None])

    def kept(self, models: Tensor, bits: Tensor | int, sent: Transfer, random: Random) -> Tensor:
        """The learners' models once they have been ``sent``."""
        if not self.keep_rounding:
            return models
        return choose(sent.on_air[:, : models.shape[1]], quantize(models, bits, random), models)


def altered(update: Update, message: Tensor) -> Update:
    """The update with another message, whose difference holds no data and so counts as noise."""
    if message is update.message:
        return update
    noise = message - update.message
    return replace(
        update, message=message, noise=noise if update.noise is None else noise + update.noise
    )
