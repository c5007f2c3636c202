"""What a device may know when it chooses its links."""

from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from cflenv.common.bounds import (
    Positive,
)
from cflenv.common.losses import MAX_LOSS, capped
from cflenv.common.neighbor_table import NeighborTable
from cflenv.common.settings import Part
from cflenv.common.tensors import take
from cflenv.network.graph import Peers, own_rows
from cflenv.network.two_hop import two_hop_graph

MAX_OFFSET = 4.0
MAX_ID = 10_000
AGE_HALF_ROUNDS = 10
FAMILIAR_MESSAGES = 5
NEWEST_REPORT_SHARE = 0.2
# The observed `power` spans this many orders of magnitude on each side of p_max.
POWER_DECADES = 4
_FEW_DEVICES = 128


@dataclass(frozen=True)
class Surroundings:
    """The raw material of observations. Tensors cover all devices unless they say otherwise."""

    num_agents: int
    neighbors: Peers
    device_id: Tensor  # [networks, devices]
    position_m: Tensor  # [networks, devices, 2]
    present: Tensor  # [networks, devices], who takes part in this round
    reported_loss: Tensor  # [networks, devices]
    training_loss: Tensor  # [networks, agents], what each believes that it reported
    usual_loss: Tensor  # [networks, agents, k], from :func:`note_reports`
    own_loss: Tensor  # [networks, agents], what the last reward was taken on
    gain: Tensor  # [networks, agents, k], as the device estimates it
    budget_share: Tensor  # [networks, agents, k], of p_max, for one of ⌊k/2⌋ links
    charge: Tensor  # [networks, agents], the share of the battery that is left
    neighbor_table: NeighborTable
    round: Tensor  # [networks]
    num_rounds: int


class Observation(Part):
    """The two-hop nearest-neighbor graph around a device, padded to ``1 + k + k²`` nodes.

    Node 0 is the device, nodes 1 to k its neighbors, nearest first, and their other neighbors
    follow, each once. Padding is 0, except in ``neighbor_id``.
    """

    position_scale_m: Positive = 1000.0
    """The distance that is observed as 1."""

    def space(self, k: int) -> dict[str, spaces.Box]:
        num_nodes = 1 + k + k * k
        return {
            "position": box(-MAX_OFFSET, MAX_OFFSET, num_nodes, 2),
            "loss": box(0, 1, num_nodes),
            "mask": box(0, 1, num_nodes),
            "adjacency": box(0, 1, 1 + k, num_nodes),
            "mutual": box(0, 1, k),
            "neighbor_id": spaces.Box(-1, MAX_ID, (k,), np.int64),
        }

    def __call__(self, near: Surroundings) -> dict[str, Tensor]:
        agents = slice(near.num_agents)
        device, mask, adjacency = two_hop_graph(near.neighbors, near.present[:, agents])
        offset_m = take(near.position_m, device) - near.position_m[:, agents, None]
        loss = take(near.reported_loss, device)
        loss[..., 0] = near.training_loss
        neighbor_id = take(near.device_id, near.neighbors.device[:, agents])
        return {
            # Padding points at the device itself, so its offset is 0.
            "position": offset_m.div_(self.position_scale_m).clamp_(-MAX_OFFSET, MAX_OFFSET),
            "loss": scaled_loss(loss).mul_(mask),
            "mask": mask,
            "adjacency": adjacency,
            "mutual": near.neighbors.mutual[:, agents].float(),
            "neighbor_id": torch.where(near.neighbors.exists[:, agents], neighbor_id, -1),
        }


class Yang(Observation):
    """Positions and reported losses alone (Yang's eq. 17)."""


class Full(Observation):
    """Yang's, and what a device also knows: its channels, and its record of each neighbor."""

    def space(self, k: int) -> dict[str, spaces.Box]:
        return super().space(k) | {
            "gain": box(-1, 1, k),
            "power": box(-1, 1, k),
            "usual_loss": box(0, 1, k),
            "linked": box(0, 1, k),
            "recency": box(0, 1, k),
            "distance": box(0, 1, k),
            "verdict": box(0, 1, k),
            "acceptance": box(0, 1, k),
            "familiarity": box(0, 1, k),
            "age": box(0, 1, k),
            "own_loss": box(0, 1, 1),
            "battery": box(0, 1, 1),
            "progress": box(0, 1, 1),
        }

    def __call__(self, near: Surroundings) -> dict[str, Tensor]:
        agents = slice(near.num_agents)
        notes = near.neighbor_table.read(near.neighbors.device[:, agents])
        round = near.round[:, None, None]
        missed_rounds = round - 1 - notes["heard_round"]
        per_link = {
            "gain": near.gain.log10().add_(6).div_(6).clamp_(-1, 1),
            "power": scaled_power(near.budget_share),
            "usual_loss": near.usual_loss,
            "linked": (missed_rounds == 0).float(),
            "recency": AGE_HALF_ROUNDS / (missed_rounds + AGE_HALF_ROUNDS),
            "distance": notes["distance"],
            "verdict": notes["verdict"],
            "acceptance": notes["acceptance"],
            "familiarity": notes["num_messages"] / (notes["num_messages"] + FAMILIAR_MESSAGES),
            "age": notes["age"] / (notes["age"] + 1),
        }
        known = torch.where(near.neighbors.exists[:, agents], torch.stack([*per_link.values()]), 0)
        return {
            **super().__call__(near),
            **dict(zip(per_link, known, strict=True)),
            "own_loss": scaled_loss(near.own_loss)[..., None],
            "battery": near.charge[..., None].clone(),
            "progress": (round / near.num_rounds).repeat(1, near.num_agents, 1),
        }


def scaled_loss(loss: Tensor) -> Tensor:
    return capped(loss).div_(MAX_LOSS)


def scaled_power(budget_share: Tensor) -> Tensor:
    return budget_share.log10().div_(POWER_DECADES).clamp_(-1, 1)


def unscaled_power(power: Tensor) -> Tensor:
    """The share of p_max that an observed ``power`` stands for."""
    return 10 ** (POWER_DECADES * power)


def no_reports(like: Tensor, num_devices: int, k: int) -> NeighborTable:
    """k columns would do, but one for every device is quicker while there are few."""
    capacity = num_devices if num_devices <= _FEW_DEVICES else k
    return NeighborTable.blank(like, num_devices, capacity, {"usual_loss": 0.0})


def note_reports(
    reports: NeighborTable, neighbor: Tensor, loss: Tensor, round: Tensor
) -> tuple[NeighborTable, Tensor]:
    """Adds each ``neighbor``'s reported ``loss`` to its running mean, and gives those means too.

    A neighbor that has left the k nearest starts anew.
    """
    notes, round = reports.read(neighbor), round[:, None, None]
    stayed = notes["heard_round"] == round - 1
    usual = take(scaled_loss(loss), neighbor).lerp_(
        notes["usual_loss"], stayed * (1 - NEWEST_REPORT_SHARE)
    )
    heard = neighbor != own_rows(neighbor)
    return reports.write(neighbor, heard, {"heard_round": round, "usual_loss": usual}), usual


def box(low: float, high: float, *shape: int) -> spaces.Box:
    return spaces.Box(low, high, shape, np.float32)
