"""The kinds of number that built-in settings take. Past them a run would overflow or never end."""

from typing import Annotated

from pydantic import Field

_MAX_WHOLE_NUMBER = 10**9
# The simulation computes in float32, and needs room for products of settings.
_SMALLEST, _LARGEST = 1e-30, 1e30

Count = Annotated[int, Field(gt=0, le=_MAX_WHOLE_NUMBER)]
WholeNumber = Annotated[int, Field(ge=0, le=_MAX_WHOLE_NUMBER)]
Real = Annotated[float, Field(ge=-_LARGEST, le=_LARGEST)]
Positive = Annotated[float, Field(ge=_SMALLEST, le=_LARGEST)]
NonNegative = Annotated[float, Field(ge=0, le=_LARGEST)]
AtLeastOne = Annotated[float, Field(ge=1, le=_LARGEST)]
Fraction = Annotated[float, Field(ge=0, le=1)]
