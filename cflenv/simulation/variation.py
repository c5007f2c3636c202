"""Settings in which the networks of one simulation differ."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cflenv.common.randomness import Random
from cflenv.common.settings import Settings
from cflenv.common.tensors import Tree, map_tree
from cflenv.network.population import NUM_BYZANTINE
from cflenv.scenario import Scenario
from cflenv.simulation.bandwidth import sized_radio
from cflenv.simulation.devices import Devices

Drawn = dict[str, Tensor]
"""Each network's value ``[networks]`` of the settings that differ, keyed as in a scenario."""


_BANDWIDTH = "radio.bandwidth_hz"


class Variation:
    """Turns the scenarios of single episodes into tensors, and hands those to the parts."""

    def __init__(self, devices: Devices, own_keys: Sequence[str]) -> None:
        self.devices, self.scenario, self.own_keys = devices, devices.scenario, own_keys
        self.has_absentees = NUM_BYZANTINE in own_keys

    def drawn(self, episodes: Sequence[Scenario], torch_device: torch.device) -> Drawn:
        if not self.own_keys:
            return {}
        columns = {}
        for key in self.own_keys:
            section, name = key.split(".")
            if section != "partition":
                columns[key] = [getattr(getattr(each, section), name) for each in episodes]
        # An unset bandwidth may follow the other settings.
        num_weights = self.devices.num_weights
        columns[_BANDWIDTH] = [sized_radio(each, num_weights).bandwidth_hz for each in episodes]
        return {key: torch.tensor(each, device=torch_device) for key, each in columns.items()}

    def deal(self, episodes: Sequence[Scenario], random: Random) -> Tree:
        """Each network's data, of which absent attackers take nothing away."""
        task, partition = self.devices.task, self.scenario.partition
        num_rows = self.scenario.network.num_devices
        if not (self.has_absentees or any(key.startswith("partition.") for key in self.own_keys)):
            return task.deal(partition, num_rows, random)
        filler = task.deal(partition, num_rows, map_tree(lambda each: 0 * each[:1], random))

        def dealt(network: int, episode: Scenario) -> Tree:
            # A partition that names rows gives shares whose size follows the number of devices.
            count = num_rows if partition.names_rows else episode.network.num_devices
            alone = map_tree(lambda each: each[network, None], random)
            return map_tree(_filled, task.deal(episode.partition, count, alone), filler)

        return map_tree(
            lambda *rows: torch.cat(rows), *map(dealt, range(len(episodes)), episodes, strict=True)
        )

    def present(self, present: Tensor, drawn: Drawn) -> Tensor:
        """Attackers past an episode's number are absent throughout."""
        if not self.has_absentees:
            return present
        rows = torch.arange(present.shape[1], device=present.device)
        return present & (rows < self.devices.num_honest + drawn[NUM_BYZANTINE][:, None])


def applied[SomeSettings: Settings](
    settings: SomeSettings, section: str, drawn: Drawn, num_axes: int
) -> SomeSettings:
    """The settings with a tensor ``[networks, 1, ...]`` in place of each number that differs."""
    own = {
        key.partition(".")[2]: values.view(-1, *[1] * (num_axes - 1))
        for key, values in drawn.items()
        if key.startswith(f"{section}.") and key != NUM_BYZANTINE
    }
    return settings.model_copy(update=own) if own else settings


def _filled(own: Tensor, filler: Tensor) -> Tensor:
    return own if own.shape == filler.shape else torch.cat([own, filler[:, own.shape[1] :]], 1)
