"""The kinds of observation."""

from typing import Annotated, ClassVar

import torch
from gymnasium import spaces
from pydantic import Field
from torch import Tensor

from cflenv.common.bounds import Positive
from cflenv.common.settings import Part
from cflenv.common.tensors import take
from cflenv.network.two_hop import two_hop_graph
from cflenv.observation.relayed import relayed, relayed_space
from cflenv.observation.scales import (
    MAX_OFFSET,
    bounded,
    box,
    id_box,
    scaled_distance,
    scaled_gain,
    scaled_loss,
    scaled_power,
    scaled_recency,
)
from cflenv.observation.surroundings import Surroundings

FAMILIAR_MESSAGES = 5

Bounds = dict[str, tuple[float, float]]
_SHARE, _SIGNED = (0.0, 1.0), (-1.0, 1.0)
# A model that was trained on flattened observations depends on this.
_FULL_ORDER = (
    *("position", "loss", "mask", "adjacency", "mutual", "neighbor_id", "gain", "power"),
    *("usual_loss", "linked", "recency", "distance", "verdict", "acceptance", "familiarity", "age"),
    *("own_loss", "battery", "progress"),
)


class Observation(Part):
    """The two-hop nearest-neighbor graph around a device, padded to ``1 + k + k²`` nodes.

    Node 0 is the device, nodes 1 to k its slots, and their other neighbors follow, each once.
    Padding is 0, except in ids.
    """

    position_scale_m: Positive = 1000.0
    """The distance that is observed as 1."""
    num_hops: Annotated[int, Field(ge=0, le=8)] = 0
    """Over how many hops beacons relay the features of each device's links."""
    max_nodes: Annotated[int, Field(ge=2, le=256)] = 32
    """The most devices whose links are observed, and 1 + k at least. The farthest are left out."""
    sketch_size: Annotated[int, Field(ge=0, le=1024)] = 0
    """How many numbers of a sketch of its model a device broadcasts."""
    spectrum: bool = False
    """Whether a device observes each neighbor's band, and the interference in it."""

    link_bounds: ClassVar[Bounds] = {}
    """The kind's own features of a link."""

    @property
    def has_rich_beacons(self) -> bool:
        """Whether they hold more than a position and a loss."""
        return bool(self.num_hops or self.sketch_size)

    def space(self, k: int) -> dict[str, spaces.Box]:
        num_nodes, links = 1 + k + k * k, self._all_link_bounds()
        space = {
            "position": box(-MAX_OFFSET, MAX_OFFSET, num_nodes, 2),
            "loss": box(0, 1, num_nodes),
            "mask": box(0, 1, num_nodes),
            "adjacency": box(0, 1, 1 + k, num_nodes),
            **{name: box(*bounds, k) for name, bounds in links.items()},
            "neighbor_id": id_box(k),
        }
        if self.sketch_size:
            space["sketch"] = box(-MAX_OFFSET, MAX_OFFSET, k, self.sketch_size)
        if self.num_hops:
            space |= relayed_space(links, max(self.max_nodes, 1 + k), k)
        return space

    def __call__(self, near: Surroundings) -> dict[str, Tensor]:
        agents, links = slice(near.num_agents), self._all_links(near)
        neighbor, exists = near.neighbors.device[:, agents], near.neighbors.exists[:, agents]
        device, mask, adjacency = two_hop_graph(near.neighbors, near.present[:, agents])
        offset_m = take(near.position_m, device) - near.position_m[:, agents, None]
        loss = take(near.reported_loss, device)
        loss[..., 0] = near.training_loss
        seen = {
            # Padding points at the device itself, so its offset is 0.
            "position": offset_m.div_(self.position_scale_m).clamp_(-MAX_OFFSET, MAX_OFFSET),
            "loss": scaled_loss(loss).mul_(mask),
            "mask": mask,
            "adjacency": adjacency,
            **{name: each[:, agents].contiguous() for name, each in links.items()},
            "neighbor_id": torch.where(exists, take(near.device_id, neighbor), -1),
        }
        if near.sketches:
            offset = take(near.sketches.reported, neighbor) - near.sketches.own[:, agents, None]
            seen["sketch"] = bounded(offset).mul_(exists[..., None])
        if self.num_hops:
            num_nodes = max(self.max_nodes, 1 + neighbor.shape[-1])
            seen |= relayed(near, links, self.num_hops, num_nodes, self.position_scale_m)
        return seen

    def links(self, near: Surroundings) -> dict[str, Tensor]:
        """The features that :attr:`link_bounds` names, for the devices of ``near.linkers``."""
        return {}

    def _all_link_bounds(self) -> Bounds:
        bounds = {"mutual": _SHARE} | self.link_bounds
        if self.sketch_size:
            bounds["sketch_distance"] = _SHARE
        return bounds | ({"band": _SHARE, "interference": _SIGNED} if self.spectrum else {})

    def _all_links(self, near: Surroundings) -> dict[str, Tensor]:
        rows, neighbors = near.linkers, near.neighbors
        links = {"mutual": neighbors.mutual[:, rows].float()} | self.links(near)
        if sketches := near.sketches:
            offset = (
                take(sketches.reported, neighbors.device[:, rows]) - sketches.own[:, rows, None]
            )
            links["sketch_distance"] = scaled_distance(offset.norm(dim=-1))
        if near.spectrum:
            links["band"] = near.spectrum.band[:, rows]
            links["interference"] = scaled_power(near.spectrum.interference[:, rows])
        known = torch.where(neighbors.exists[:, rows], torch.stack([*links.values()]), 0)
        return dict(zip(links, known, strict=True))


class Yang(Observation):
    """Positions and reported losses alone (Yang's eq. 17)."""


class Bare(Observation):
    """Yang's, a device's channels, and how the last round went. It keeps no history."""

    link_bounds: ClassVar[Bounds] = {
        "gain": _SIGNED,
        "power": _SIGNED,
        **dict.fromkeys(("linked", "distance", "verdict"), _SHARE),
    }

    def space(self, k: int) -> dict[str, spaces.Box]:
        return super().space(k) | {"battery": box(0, 1, 1), "progress": box(0, 1, 1)}

    def __call__(self, near: Surroundings) -> dict[str, Tensor]:
        progress = near.round[:, None, None] / near.num_rounds
        return super().__call__(near) | {
            "battery": near.charge[..., None].clone(),
            "progress": progress.repeat(1, near.num_agents, 1),
        }

    def links(self, near: Surroundings) -> dict[str, Tensor]:
        notes = near.neighbor_table.read(near.neighbors.device[:, near.linkers])
        missed_rounds = near.round[:, None, None] - 1 - notes["heard_round"]
        return {
            "gain": scaled_gain(near.gain),
            "power": scaled_power(near.budget_share),
            "linked": (missed_rounds == 0).float(),
            **self._record(notes, missed_rounds),
        }

    def _record(self, notes: dict[str, Tensor], missed_rounds: Tensor) -> dict[str, Tensor]:
        return {name: notes[name] * (missed_rounds == 0) for name in ("distance", "verdict")}


class Full(Bare):
    """Yang's, and what a device also knows: its channels, and its record of each neighbor."""

    own_loss: bool = True
    """Whether a device observes the loss in its last reward, which may need the validation set."""

    link_bounds: ClassVar[Bounds] = Bare.link_bounds | dict.fromkeys(
        ("recency", "acceptance", "familiarity", "age"), _SHARE
    )

    def space(self, k: int) -> dict[str, spaces.Box]:
        own_loss = {"own_loss": box(0, 1, 1)} if self.own_loss else {}
        space = super().space(k) | {"usual_loss": box(0, 1, k)} | own_loss
        return {key: space[key] for key in _FULL_ORDER if key in space} | space

    def __call__(self, near: Surroundings) -> dict[str, Tensor]:
        usual_loss = torch.where(near.neighbors.exists[:, : near.num_agents], near.usual_loss, 0)
        own_loss = {"own_loss": scaled_loss(near.own_loss)[..., None]} if self.own_loss else {}
        return super().__call__(near) | {"usual_loss": usual_loss} | own_loss

    def _record(self, notes: dict[str, Tensor], missed_rounds: Tensor) -> dict[str, Tensor]:
        return {
            **{name: notes[name] for name in ("distance", "verdict", "acceptance")},
            "recency": scaled_recency(missed_rounds),
            "familiarity": notes["num_messages"] / (notes["num_messages"] + FAMILIAR_MESSAGES),
            "age": notes["age"] / (notes["age"] + 1),
        }
