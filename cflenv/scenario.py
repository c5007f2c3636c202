"""A scenario: the settings of every part, and their TOML form."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Self

import tomli_w
from pydantic import (
    BaseModel,
    Field,
    InstanceOf,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cflenv.action.kinds import Action, Scores
from cflenv.aggregation import Rule
from cflenv.aggregation.averaging import Mean
from cflenv.attacks import Attack
from cflenv.attacks.noise import RandomWeights
from cflenv.common.files import check_format_version, read_limited, write_atomically
from cflenv.common.names import unknown
from cflenv.common.settings import Part, Settings, explain
from cflenv.learning.classification import Images
from cflenv.learning.learners import Bayes, Learner
from cflenv.learning.models import Mlp, Model
from cflenv.learning.partitions import Dirichlet, Given, Partition
from cflenv.learning.task import Data
from cflenv.network.channel import Channel, Rayleigh
from cflenv.network.clock import Clock, Rounds
from cflenv.network.compression import Compression, Whole
from cflenv.network.links import Links, Threshold
from cflenv.network.mobility import Mobility, RandomWaypoint
from cflenv.network.population import NUM_BYZANTINE, Network
from cflenv.network.power import Capped, Power
from cflenv.network.quantization import FLOAT_BITS
from cflenv.network.radio import Radio
from cflenv.observation import Full, Observation
from cflenv.privacy import Privacy
from cflenv.privacy.estimate import Estimate
from cflenv.reward import Reward, Yang
from cflenv.vary import Split, Vary
from cflenv.vary.checks import check_episodes, settled
from cflenv.vary.split import distinct
from cflenv.vary.table import SCENARIOS, replaces_scenarios

FORMAT_VERSION = 1
MAX_FILE_BYTES = 10_000_000


class ScenarioError(ValueError):
    """A scenario cannot be read, or its settings are impossible."""


class Scenario(Settings):
    """Everything that defines an episode but its seed. The defaults are the preset ``small``."""

    name: str = "small"
    """A label, on which no result depends."""
    num_rounds: Annotated[int, Field(ge=1, le=1_000_000)] = 100
    """Length of an episode."""
    network: Network = Network()
    mobility: Mobility = RandomWaypoint()
    channel: Channel = Rayleigh()
    radio: Radio = Radio()
    compression: Compression = Whole()
    links: Links = Threshold()
    power: Power = Capped()
    clock: Clock = Rounds()
    data: Data = Images()
    partition: Partition = Field(default=Dirichlet(), validate_default=True)
    model: Model = Mlp()
    learner: Learner = Bayes()
    aggregation: Rule = Mean()
    attack: Attack = RandomWeights()
    privacy: Privacy = Estimate()
    action: Action = Scores()
    observation: Observation = Full()
    reward: Reward = Yang()
    vary: InstanceOf[Vary] = Vary()
    """Settings that each episode draws anew."""

    @model_validator(mode="before")
    @classmethod
    def _settle_vary(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, Mapping) or "vary" not in given:
            return given
        fields, folder = dict(given), (info.context or {}).get("folder", Path())
        if not (vary := Vary().changed("vary", fields.pop("vary"))):
            return fields
        if vary.scenarios:
            return _mixed(
                _validate(fields | {"vary": replace(vary, scenarios=())}, folder),
                vary.scenarios,
                folder,
            )
        base, vary = settled(_validate(fields, folder), vary, folder)
        return dict(base) | {"vary": vary}

    @field_validator("*", mode="before")
    @classmethod
    def _build_part(cls, given: Any, info: ValidationInfo) -> Any:
        default = cls.model_fields[str(info.field_name)].default
        if not isinstance(default, Part) or isinstance(given, Part):
            return given
        if not isinstance(given, Mapping):
            raise ValueError(
                f"expected a table of settings or a part, got {given!r}; "
                f"to choose a kind, set {info.field_name}.kind"
            )
        return default.build({"kind": default.kind, **given}, info.context)

    @field_validator("partition")
    @classmethod
    def _follow_clients(cls, partition: Partition, info: ValidationInfo) -> Partition:
        """Data that names its clients is dealt by them, unless a partition was chosen."""
        is_unset = partition is cls.model_fields["partition"].default
        return (
            Given()
            if is_unset and "data" in info.data and info.data["data"].has_clients
            else partition
        )

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        self.links.check(self.network)
        self.action.check(self.links, self.clock)
        rounds_models = self.radio.bits_per_value < FLOAT_BITS or "bits" in self.action.controls
        if self.compression.keeps_replicas and rounds_models:
            raise ValueError(
                'radio.bits_per_value and the control "bits" round whole models, which compression '
                "does not send; set compression.bits"
            )
        if self.vary:
            check_episodes(self)
        return self

    @property
    def num_agents(self) -> int:
        """How many devices a policy drives. Results count the honest ones."""
        network = self.network
        return network.num_devices if self.attack.links == "policy" else network.num_honest

    def override(self, overrides: Mapping[str, Any]) -> Scenario:
        """A copy with other values, keyed like ``"attack.kind"``. A whole part may be given too.

        A new ``kind`` drops the old kind's own settings, and keeps those that all kinds share.
        A key that is set no longer varies.

        >>> Scenario().override({"learner.kind": "sgd", "num_rounds": 20}).learner.batch_size
        16
        """
        return self._overridden(overrides, Path())

    def fixed(self, values: Mapping[str, Any], folder: Path = Path()) -> Scenario:
        """A copy in which nothing varies, with these overrides."""
        plain = self.model_copy(update={"vary": Vary()}) if self.vary else self
        return plain._overridden(values, folder) if values else plain

    def cases(self) -> list[Scenario]:
        """A scenario for each combination of kinds and the like that an episode can draw.

        Training's come first. Settings in which the networks of a batch can differ are middling.
        """
        splits = (Split(self, evaluation) for evaluation in (False, True))
        return distinct(case.scenario for split in splits for case in split.cases)

    def interface(self) -> dict[str, Any]:
        """What all episodes of an environment have in common."""
        k = self.network.num_neighbors
        return {
            "num_rounds": self.num_rounds,
            "network.num_honest": self.network.num_honest,
            "network.num_neighbors": k,
            "the number of agents (see attack.links)": self.num_agents,
            "action": self.action.table(),
            "observation": {key: box.shape for key, box in self.observation.space(k).items()},
        }

    def check_playable(self) -> None:
        """Raise now what an environment would, since a rare draw could come late in a run."""
        self.mobility.check(self.network)
        self.clock.timing(self.network.round_s, self.radio.max_delay_s)

    def _overridden(self, overrides: Mapping[str, Any], folder: Path) -> Scenario:
        fields: dict[str, Any] = dict(self)
        if self.vary.scenarios and not any(replaces_scenarios(*each) for each in overrides.items()):
            inner = {key: value for key, value in overrides.items() if key != "name"}
            listed = tuple(each._overridden(inner, folder) for each in self.vary.scenarios)
            name = overrides.get("name", self.name)
            return _validate({"name": name, "vary": Vary(scenarios=listed)})
        changes: dict[str, dict[str, Any]] = {}
        for key, value in overrides.items():
            section, _, name = key.partition(".")
            if section == "vary":
                fields["vary"] = _changed(fields["vary"], key, value)
                continue
            fields["vary"] = fields["vary"].pinned(key, value, getattr(self, section, None))
            if not isinstance(fields.get(section), Settings):
                fields[key if section in fields else section] = value
            elif name or isinstance(value, Mapping):
                changes.setdefault(section, {}).update({name: value} if name else value)
            else:
                fields[section] = value
        for section, change in changes.items():
            old = fields[section]
            kept = old.table() if isinstance(old, Part) else dict(old)
            if isinstance(old, Part) and change.get("kind", old.kind) != old.kind:
                if isinstance(overrides.get(section), Part):
                    raise ScenarioError(
                        f"{section} is given both as a part of the kind {old.kind!r} and as "
                        f"{section}.kind = {change['kind']!r}; leave one out"
                    )
                kept = {key: kept[key] for key in old.shared_keys}
            fields[section] = kept | change
        return _validate(fields, folder)

    def to_dict(self) -> dict[str, Any]:
        """Every setting as plain data, with the format version."""
        return {"format_version": FORMAT_VERSION, **self._table()}

    def _table(self) -> dict[str, Any]:
        if listed := self.vary.scenarios:
            return {"name": self.name, "vary": {SCENARIOS: [each._table() for each in listed]}}
        return _plain(dict(self) | {"vary": self.vary.written() or None}, "")

    @staticmethod
    def from_dict(table: Mapping[str, Any], folder: Path = Path()) -> Scenario:
        """The inverse of :meth:`to_dict`. Relative paths start from ``folder``."""
        settings = dict(table)
        version = settings.pop("format_version", FORMAT_VERSION)
        if not table:
            raise ScenarioError("there are no settings; for the defaults, use the preset 'small'")
        try:
            check_format_version(version, FORMAT_VERSION)
        except ValueError as error:
            raise ScenarioError(str(error)) from None
        return _validate(settings, folder)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every setting as TOML. A custom part is saved by its kind, never as code."""
        write_atomically(Path(path), tomli_w.dumps(self.to_dict()).encode())


type ScenarioLike = Scenario | str | os.PathLike[str] | Mapping[str, Any] | Sequence[Any]


def presets() -> dict[str, str]:
    """Each preset's name, and the line that describes it."""
    return {
        file.name.removesuffix(".toml"): file.read_text("utf-8").partition("\n")[0].lstrip("# ")
        for file in sorted(files("cflenv.presets").iterdir(), key=lambda file: file.name)
        if file.name.endswith(".toml")
    }


def load_scenario(
    scenario: ScenarioLike = "small", overrides: Mapping[str, Any] | None = None
) -> Scenario:
    """A preset by name, a TOML file or a scenario, with :meth:`Scenario.override` applied.

    A dict holds what differs from ``small``, in tables as a file does, or under dotted keys.
    A list of any of these makes one scenario, which draws one of them for each episode.
    """
    if isinstance(scenario, Mapping):
        changes = dict(scenario)
        version = changes.pop("format_version", FORMAT_VERSION)
        scenario = Scenario.from_dict({"format_version": version}).override(changes)
    elif isinstance(scenario, str | os.PathLike):
        scenario = _read(scenario)
    elif isinstance(scenario, list | tuple):
        # The overrides come first, since they may be what makes the scenarios fit together.
        listed = [load_scenario(each, overrides) for each in scenario]
        name = "+".join(dict.fromkeys(each.name for each in listed))
        return _validate({"name": name, "vary": {SCENARIOS: listed}})
    elif not isinstance(scenario, Scenario):
        raise ScenarioError(
            f"a scenario is a preset's name, a path, a dict, a Scenario or a list of them, "
            f"got {scenario!r}"
        )
    return scenario.override(overrides) if overrides else scenario


def _read(name: str | os.PathLike[str]) -> Scenario:
    if name in presets():
        return _read(str(files("cflenv.presets") / f"{name}.toml")).override({"name": name})
    path = Path(os.path.expanduser(name))
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise ScenarioError(f"there is no scenario file {path}")
        raise ScenarioError(unknown("preset", str(name), presets()))
    try:
        text = read_limited(path, MAX_FILE_BYTES).decode("utf-8-sig")
        return Scenario.from_dict(tomllib.loads(text), path.parent)
    except UnicodeDecodeError:
        raise ScenarioError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ScenarioError(f"{path}: {error}") from None


def _changed(vary: Vary, key: str, given: Any) -> Vary:
    try:
        return vary.changed(key, given)
    except ValueError as error:
        raise ScenarioError(str(error)) from None


def _mixed(base: Scenario, given: Sequence[Any], folder: Path) -> dict[str, Any]:
    """The fields of a list: those of its first scenario, with the most attackers of any."""
    listed = []
    for index, each in enumerate(given):
        try:
            if not isinstance(each, Scenario | Mapping):
                raise ValueError(f"expected a table of settings, got {each!r}")
            listed.append(each if isinstance(each, Scenario) else base._overridden(each, folder))
            if listed[-1].vary.scenarios:
                raise ValueError("a list of scenarios cannot hold another")
        except ValueError as error:
            raise ValueError(f"vary.{SCENARIOS}.{index}: {error}") from None
    first = listed[0].fixed({NUM_BYZANTINE: max(each.network.num_byzantine for each in listed)})
    return dict(first) | {"name": base.name, "vary": Vary(scenarios=tuple(listed))}


def _validate(fields: Mapping[str, Any], folder: Path = Path()) -> Scenario:
    try:
        return Scenario.model_validate(fields, context={"folder": folder})
    except ValidationError as error:
        raise ScenarioError(explain(error)) from None


def _plain(value: Any, key: str) -> Any:
    if isinstance(value, BaseModel):
        value = value.table() if isinstance(value, Part) else dict(value)
    if isinstance(value, dict):
        # TOML has no null; a setting that may be unset is so by default.
        return {
            name: _plain(item, f"{key}.{name}") for name, item in value.items() if item is not None
        }
    if isinstance(value, tuple | list):
        return [_plain(item, key) for item in value]
    if isinstance(value, Path):
        return str(value)
    if not isinstance(value, str | int | float):
        raise ScenarioError(f"{key[1:]} holds a {type(value).__name__}, which a file cannot store")
    return value
