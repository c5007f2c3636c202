"""What a caller may say about a file that the file itself leaves open."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationError

from cflenv.common.settings import Settings, explain
from cflenv.traces.errors import TraceError

Format = Literal["fcd", "ns2", "bonnmotion", "gpx", "csv"]
Coordinates = Literal["meters", "degrees"]
DecimalMark = Literal[".", ","]
TimeUnit = Literal["s", "ms", "us", "ns", "serial_date"]
Repeats = Literal["first", "last"]
Role = Literal["id", "time", "x", "y", "lat", "lon"]

_APPLIES_TO = {
    "max_gap_s": ("fcd", "gpx", "csv"),
    "coordinates": ("fcd", "csv"),
    "trim_idle": ("ns2",),
    **dict.fromkeys(("columns", "decimal", "time_unit", "time_format", "repeats"), ("csv",)),
}


class Options(Settings):
    """The arguments of ``read_trace``."""

    format: Format | None
    max_gap_s: Annotated[float, Field(gt=0, allow_inf_nan=True)] | None
    coordinates: Coordinates | None
    trim_idle: bool
    columns: Mapping[Role, str | None] | None
    decimal: DecimalMark | None
    time_unit: TimeUnit | None
    time_format: str | None
    repeats: Repeats | None
    max_bytes: PositiveInt

    @classmethod
    def checked(cls, **given: Any) -> Self:
        try:
            return cls(**given)
        except ValidationError as error:
            raise TraceError(explain(error)) from None

    def for_format(self, format: Format) -> Self:
        """Refuses an option that this format would ignore."""
        for name, formats in _APPLIES_TO.items():
            if getattr(self, name) and format not in formats:
                raise TraceError(f"{name} applies to {', '.join(formats)}, not to {format}")
        return self.model_copy(update={"format": format})
