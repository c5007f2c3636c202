"""What one key can draw: a number from a range, or an entry of a list."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import ValidationError, model_validator

from cflenv.common.settings import Part, Settings, explain

MAX_CHOICES = 256


class Range(Settings):
    """Numbers between two ends, written ``{ low = 2, high = 30, log = true }``."""

    low: float
    """The least value."""
    high: float
    """The greatest. A key that takes whole numbers draws both ends too."""
    log: bool = False
    """Whether the logarithm is uniform, and not the value."""

    @model_validator(mode="after")
    def _ends_fit(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"the range is reversed: low = {self.low:g}, high = {self.high:g}")
        if self.log and self.low <= 0:
            raise ValueError(f"log = true needs a positive low, got {self.low:g}")
        return self

    def at(self, quantile: float) -> float:
        """
        >>> Range(low=1, high=3).at(0.5), round(Range(low=1, high=9, log=True).at(0.5), 9)
        (2.0, 3.0)
        """
        return min(self._between(self.high, quantile), self.high)

    @property
    def listed(self) -> list[Any]:
        return [self.low, self.high]

    def written(self) -> Any:
        return {"low": self.low, "high": self.high, **({"log": True} if self.log else {})}

    def overlaps(self, other: Range) -> bool:
        """Two ranges may share an end, which neither ever draws."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        has_width = self.low < self.high and other.low < other.high
        return low < high if has_width else low <= high

    def _between(self, high: float, quantile: float) -> float:
        if self.log:
            return self.low * (high / self.low) ** quantile
        return self.low + (high - self.low) * quantile


class WholeRange(Range):
    """The range of a key that takes whole numbers."""

    def at(self, quantile: float) -> int:
        return int(min(math.floor(self._between(self.high + 1, quantile)), self.high))

    def overlaps(self, other: Range) -> bool:
        return max(self.low, other.low) <= min(self.high, other.high)


@dataclass(frozen=True)
class Choices:
    """Entries that are equally likely. One that is listed twice counts twice."""

    listed: list[Any]

    def at(self, quantile: float) -> Any:
        return self.listed[int(quantile * len(self.listed))]

    def written(self) -> Any:
        return self.listed


type Values = Range | Choices


def read_values(given: Any) -> Values:
    if isinstance(given, Mapping):
        try:
            return Range.model_validate(given)
        except ValidationError as error:
            raise ValueError(explain(error)) from None
    if not isinstance(given, list | tuple | range | np.ndarray):
        raise ValueError(
            "expected a list in brackets, with any text quoted, or a range such as "
            f"{{ low = 1, high = 2 }}, got {given!r}"
        )
    if not len(given):
        raise ValueError("the list is empty")
    if len(given) > MAX_CHOICES:
        raise ValueError(f"the limit is {MAX_CHOICES} entries, got {len(given)}")
    return Choices([_as_written(each) for each in given])


def _as_written(value: Any) -> Any:
    """In the form that a file gives back, so that a saved scenario equals the one it was."""
    if isinstance(value, Settings):
        value = value.table() if isinstance(value, Part) else dict(value)
    if isinstance(value, Mapping):
        return {name: _as_written(item) for name, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_as_written(item) for item in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
