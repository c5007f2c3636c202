"""What the agents' actions mean to the rest of the simulation."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

Control = Literal["weights", "power", "bits", "noise"]


@dataclass(frozen=True)
class Controls:
    """What devices choose besides their links, ``[networks, devices]``.

    None leaves a control to the scenario's settings.
    """

    weights: Tensor | None = None  # [..., k], how much each neighbor's message counts, 0 to 1
    power: Tensor | None = None  # over all of its links, as a share of p_max
    bits: Tensor | None = None  # per value of its message
    noise: Tensor | None = None  # the deviation on each value of its message


NO_CONTROLS = Controls()


@dataclass(frozen=True)
class Decision:
    """A round's actions, decoded."""

    scores: Tensor  # [networks, agents, k], from which links form
    controls: Controls = NO_CONTROLS
