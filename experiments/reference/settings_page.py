"""The manual's page of settings, written from the code so that it cannot drift."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from cflenv.common.settings import Part, Settings
from cflenv.experiments.reference.catalog import summary
from cflenv.policies.baselines import Baseline
from cflenv.scenario import Scenario, presets
from cflenv.vary.values import Range

_INTRODUCTION = """# Settings

`python -m cflenv.experiments.reference` writes this page. The defaults are the preset `small`;
[scenarios.md](scenarios.md) says how to change them.
"""


def page() -> str:
    blocks = [_INTRODUCTION, "## Presets\n"]
    blocks.append(
        _table(("Name", "What"), ((f"`{name}`", text) for name, text in presets().items()))
    )
    sections = {name: value for name, value in Scenario() if isinstance(value, Settings)}
    blocks += ["## Top level\n", _keys(Scenario, set(Scenario.model_fields) - {*sections, "vary"})]
    for name, default in sections.items():
        blocks.append(f"## `{name}`\n")
        if isinstance(default, Part):
            blocks += [f"The default kind is `{default.kind}`.\n", *_family(type(default))]
        else:
            blocks.append(_keys(type(default), set(type(default).model_fields)))
    blocks += _vary(sections.values())
    return "\n".join([*blocks, "## Baselines\n", *_family(Baseline)])


def _vary(defaults: Iterable[Settings]) -> list[str]:
    kinds = (kind for each in defaults for kind in getattr(each, "kinds", {"": each}).values())
    keys = {
        key for kind in kinds if kind.__module__.startswith("cflenv.") for key in kind.per_network
    }
    return [
        "## `vary`\n",
        "Keys with what [each episode draws](scenarios.md#varying-episodes) for them, `held_out` "
        "and `scenarios`.\nAny key takes a list, and these take a range too:\n",
        "".join(f"- `{key}`\n" for key in sorted(keys)),
        "A range is a table:\n",
        _keys(Range, Range.model_fields),
    ]


def _family(member: type[Part]) -> Iterator[str]:
    """The keys that all kinds share, then each built-in kind with its own."""
    if member.shared_keys:
        yield _keys(member, member.shared_keys)
    for name, kind in sorted(member.kinds.items()):
        if kind.__module__.startswith("cflenv."):
            yield f"**`{name}`**: {summary(kind)}\n"
            if own := set(kind.model_fields) - member.shared_keys:
                yield _keys(kind, own)


def _keys(settings: type[BaseModel], names: Iterable[str]) -> str:
    wanted = set(names)
    fields = {name: field for name, field in settings.model_fields.items() if name in wanted}
    rows = (
        (f"`{name}`", _default(field), _meaning(settings, name)) for name, field in fields.items()
    )
    return _table(("Key", "Default", "Meaning"), rows)


def _meaning(settings: type[BaseModel], name: str) -> str:
    """A kind that only changes a key's default keeps its base's description."""
    fields = (getattr(base, "model_fields", {}).get(name) for base in settings.__mro__)
    return next((field.description for field in fields if field and field.description), "")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "unset" if field.default is None else f"`{_as_toml(field.default)}`"


def _as_toml(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_as_toml, value))}]"
    if not isinstance(value, Part):
        return json.dumps(value)
    changed = value.model_dump(exclude_defaults=True)
    entries = (f"{key} = {_as_toml(item)}" for key, item in {"kind": value.kind, **changed}.items())
    return f"{{ {', '.join(entries)} }}" if changed else _as_toml(value.kind)


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    cells = (
        [" ".join(cell.replace("``", "`").replace("|", "\\|").split()) for cell in line]
        for line in lines
    )
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)
