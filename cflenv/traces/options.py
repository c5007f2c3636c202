"""What a caller may say about a file that the file itself leaves open."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, PositiveInt, ValidationError, model_validator

from cflenv.common.settings import Settings, explain
from cflenv.traces.errors import TraceError

Format = Literal["fcd", "ns2", "bonnmotion", "gpx", "csv"]
Coordinates = Literal["meters", "degrees"]
DecimalMark = Literal[".", ","]
TimeUnit = Literal["s", "ms", "us", "ns", "min", "h", "days", "serial_date"]
Repeats = Literal["first", "last"]
Role = Literal["id", "time", "x", "y", "lat", "lon"]

_APPLIES_TO = {
    "max_gap_s": ("fcd", "gpx", "csv"),
    "coordinates": ("fcd", "gpx", "csv"),
    "trim_idle": ("ns2",),
    **dict.fromkeys(
        ("columns", "decimal", "time_unit", "time_format", "frame_rate", "repeats"), ("csv",)
    ),
}


def _name_or_number(column: Any) -> str | int | None:
    if column is None or isinstance(column, str) or (type(column) is int and column >= 0):
        return column
    raise ValueError(f"expected a column's name, or its number from 0, got {column!r}")


class Options(Settings):
    """The arguments of ``read_trace``."""

    format: Format | None
    max_gap_s: Annotated[float, Field(gt=0, allow_inf_nan=True)] | None
    coordinates: Coordinates | None
    trim_idle: bool | None
    columns: Mapping[Role, Annotated[str | int | None, PlainValidator(_name_or_number)]] | None
    decimal: DecimalMark | None
    time_unit: TimeUnit | None
    time_format: str | None
    frame_rate: Annotated[float, Field(ge=1e-9, strict=True)] | None
    repeats: Repeats | None
    max_bytes: PositiveInt

    @model_validator(mode="after")
    def _frames_have_no_other_unit(self) -> Self:
        if self.frame_rate and (self.time_unit or self.time_format):
            raise ValueError("frame_rate excludes time_unit and time_format")
        return self

    @classmethod
    def checked(cls, **given: Any) -> Self:
        try:
            return cls(**given)
        except ValidationError as error:
            raise TraceError(explain(error)) from None

    def applies(self, name: str) -> bool:
        """Whether the file's format has a use for an option."""
        return self.format in _APPLIES_TO[name]

    def for_format(self, format: Format) -> Self:
        """Refuses an option that this format would ignore."""
        for name, formats in _APPLIES_TO.items():
            if getattr(self, name) and format not in formats:
                raise TraceError(f"{name} applies to {', '.join(formats)}, not to {format}")
        return self.model_copy(update={"format": format})
