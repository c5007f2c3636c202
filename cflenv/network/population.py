"""Who takes part, and in how large an area."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from cflenv.common.bounds import (
    Positive,
    WholeNumber,
)
from cflenv.common.settings import Settings

NUM_BYZANTINE = "network.num_byzantine"


class Network(Settings):
    """The devices. Honest ones take the first rows of every tensor, curious ones before all."""

    per_network = (NUM_BYZANTINE,)

    num_honest: Annotated[int, Field(ge=1, le=5000)] = 8
    """Devices that learn, and count in results."""
    num_byzantine: Annotated[int, Field(ge=0, le=5000)] = 4
    """Devices that attack."""
    num_curious: WholeNumber | None = None
    """Honest devices that try to reconstruct data. Unset: a quarter of them, rounded up."""
    num_neighbors: Annotated[int, Field(ge=1, le=32)] = 6
    """k: how many of its nearest devices each one can ask for a link."""
    shuffle_neighbors: bool = False
    """Whether they fill its slots in a new random order each round, instead of nearest first."""
    radius_m: Annotated[float, Field(ge=0, le=1e7)] = 1000.0
    """Radius of the disc that devices move in."""
    round_s: Positive = 1.0
    """Time that passes between two rounds."""
    mean_online_s: Positive | None = None
    """Mean time until a device goes offline. Unset: it never does."""
    mean_offline_s: Positive = 10.0
    """Mean time until it is back."""

    @model_validator(mode="after")
    def _curious_devices_are_honest(self) -> Self:
        if self.curious_rows > self.num_honest:
            raise ValueError(
                f"num_curious ({self.num_curious}) exceeds num_honest ({self.num_honest}), "
                "which includes them"
            )
        return self

    @property
    def num_devices(self) -> int:
        return self.num_honest + self.num_byzantine

    @property
    def num_top_half(self) -> int:
        """⌊k/2⌋ and at least 1: the links that ``top_half`` asks for, and ``power`` assumes."""
        return max(self.num_neighbors // 2, 1)

    @property
    def curious_rows(self) -> int:
        return -(-self.num_honest // 4) if self.num_curious is None else self.num_curious
