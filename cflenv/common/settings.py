"""Frozen, validated settings, and the parts that a scenario names by ``kind``."""

import inspect
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from cflenv.common.names import unknown


def locate(path: str | Path, info: ValidationInfo) -> Path:
    """An absolute path. One that is written in a scenario file is relative to that file."""
    folder = (info.context or {}).get("folder", Path())
    return (folder / os.path.expanduser(path)).resolve()


UserPath = Annotated[Path, AfterValidator(locate)]


class Settings(BaseModel):
    """Immutable settings that refuse unknown keys and non-finite numbers."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    per_network: ClassVar[tuple[str, ...]] = ()
    """The scenario's keys for which it copes with another value in each network of a batch, as a
    tensor in place of the number. Only these take a range in ``[vary]``."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            for key, value in given.items():
                if key not in cls.model_fields:
                    raise ValueError(cls._unknown_key(key))
                # Pydantic would take true for 1.
                if _holds_truth(value) and _takes_numbers(cls.model_fields[key].annotation):
                    raise ValueError(f"{key} takes a number, got {value}")
        return given

    @classmethod
    def _unknown_key(cls, key: str) -> str:
        for section, field in cls.model_fields.items():
            if isinstance(field.default, Settings) and key in type(field.default).model_fields:
                return f"unknown key {key!r}; did you mean '{section}.{key}'?"
        return unknown("key", key, cls.model_fields)


def _holds_truth(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_truth, value))
    return isinstance(value, bool | np.bool_)


def _takes_numbers(annotation: Any) -> bool:
    """Whether numbers are allowed somewhere inside the type, and truth values nowhere."""

    def leaves(kind: Any) -> list[Any]:
        return [leaf for each in get_args(kind) for leaf in leaves(each)] or [kind]

    # A Literal's leaves are values.
    kinds = {each if isinstance(each, type) else type(each) for each in leaves(annotation)}
    return bool(kinds & {int, float}) and bool not in kinds


class Part(Settings):
    """A replaceable piece of the simulation, which owns its settings.

    A direct subclass starts a family, such as the aggregation rules; its fields are the settings
    that all kinds of the family share. Each concrete class below it is a kind, known by its
    ``kind`` attribute or else by its name in snake case. Defining the class is all that it takes.
    """

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type[Any]]]
    shared_keys: ClassVar[frozenset[str]]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if Part in cls.__bases__:
            cls.kinds = {}
            cls.shared_keys = frozenset(cls.model_fields)
        elif not inspect.isabstract(cls):
            snake_name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
            cls.kind = vars(cls).get("kind", snake_name)
            # Defining a class again, as a notebook cell does, replaces it.
            holder = cls.kinds.get(cls.kind, cls)
            if holder.__module__ != cls.__module__:
                raise TypeError(
                    f"the kind {cls.kind!r} is taken by {holder.__module__}.{holder.__name__}; "
                    f"give {cls.__name__} another name or `kind`"
                )
            cls.kinds[cls.kind] = cls

    @classmethod
    def _unknown_key(cls, key: str) -> str:
        if owners := sorted(name for name, kind in cls.kinds.items() if key in kind.model_fields):
            return f"the kind {cls.kind!r} has no key {key!r}; kinds that do: {', '.join(owners)}"
        return unknown("key", key, [*cls.model_fields, "kind"])

    @classmethod
    def build(cls, table: Mapping[str, Any], context: Any = None) -> Self:
        """The part that ``table["kind"]`` names, with the other entries as its settings."""
        settings = dict(table)
        kind = settings.pop("kind", None)
        if not isinstance(kind, str) or kind not in cls.kinds:
            raise ValueError(unknown("kind", kind, cls.kinds))
        return cls.kinds[kind].model_validate(settings, context=context)

    def table(self) -> dict[str, Any]:
        """The inverse of :meth:`build`."""
        return {"kind": self.kind, **dict(self)}


def explain(error: ValidationError) -> str:
    """One line that names each rejected key and value."""
    problems = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "value_error":
            reason = str(problem["ctx"]["error"])
        elif problem["type"] == "missing":
            reason = "a value is required"
        elif problem["type"] == "tuple_type":
            reason = f"expected a list in brackets, with any text quoted, got {problem['input']!r}"
        elif problem["type"] == "less_than_equal":
            reason = f"the limit is {problem['ctx']['le']:,}, got {problem['input']!r}"
        elif problem["type"] == "greater_than_equal":
            reason = f"must be at least {problem['ctx']['ge']:,}, got {problem['input']!r}"
        elif problem["type"] == "too_long":
            reason = "the limit is {max_length} entries, got {actual_length}".format_map(
                problem["ctx"]
            )
        else:
            reason = f"{problem['msg'][0].lower()}{problem['msg'][1:]}, got {problem['input']!r}"
        problems.append(f"{key}: {reason}" if key else reason)
    return "; ".join(problems)
