"""Small trained networks that parts ship with: a folder with safetensors and JSON, never code."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from cflenv.common.files import check_format_version, read_limited, write_together
from cflenv.common.settings import explain

FORMAT_VERSION = 1
MAX_FILE_BYTES = 100_000_000


@dataclass(frozen=True, eq=False)
class Perceptron:
    """Dense layers with tanh between them. Each is ``[..., inputs + 1, outputs]``, its bias last.

    >>> Perceptron((torch.tensor([[2.0], [1.0]]),))(torch.tensor([[3.0]])).tolist()
    [[7.0]]
    """

    layers: tuple[Tensor, ...]
    _copies: dict[Any, list[Tensor]] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, inputs: Tensor) -> Tensor:
        """``[..., rows, inputs]`` to ``[..., rows, outputs]``."""
        if (form := (inputs.device, inputs.dtype)) not in self._copies:
            self._copies[form] = [layer.to(*form) for layer in self.layers]
        for depth, layer in enumerate(self._copies[form]):
            inputs = (inputs.tanh() if depth else inputs) @ layer[..., :-1, :] + layer[..., -1:, :]
        return inputs


class _Description(BaseModel):
    format_version: int
    inputs: list[str]
    outputs: list[str]
    origin: dict[str, Any] = {}


@dataclass(frozen=True)
class Trained:
    """A network, the names of what it reads and gives, and free JSON on how it was made."""

    network: Perceptron
    inputs: Sequence[str]
    outputs: Sequence[str]
    origin: dict[str, Any] = field(default_factory=dict)

    def save(self, folder: Path, stem: str) -> None:
        description = _Description(
            format_version=FORMAT_VERSION,
            inputs=list(self.inputs),
            outputs=list(self.outputs),
            origin=self.origin,
        )
        layers = (each.detach().cpu().float().contiguous() for each in self.network.layers)
        settings, weights = _files(folder, stem)
        folder.mkdir(parents=True, exist_ok=True)
        write_together(
            {
                weights: save({f"layer_{depth}": each for depth, each in enumerate(layers)}),
                settings: description.model_dump_json(indent=2).encode() + b"\n",
            }
        )

    @classmethod
    def load(
        cls, path: Path, stem: str, inputs: Sequence[Sequence[str]], outputs: Sequence[str]
    ) -> Self:
        """From a folder, or one of its two files. It must read one of the lists of ``inputs``."""
        folder = path.parent if path in _files(path.parent, stem) else path
        settings, weights = _files(folder, stem)
        if not (settings.is_file() and weights.is_file()):
            raise ValueError(f"{folder} is not a folder with {settings.name} and {weights.name}")
        about, layers = _parsed(settings, _description), _parsed(weights, _layers)
        if about.inputs not in map(list, inputs) or about.outputs != list(outputs):
            raise ValueError(f"{settings} names other inputs or outputs than this cflenv has")
        widths = [len(about.inputs), *(layer.shape[1] for layer in layers)]
        if [len(layer) - 1 for layer in layers] + [len(outputs)] != widths:
            raise ValueError(f"{weights} does not match its {settings.name}")
        return cls(Perceptron(layers), about.inputs, about.outputs, about.origin)


def _files(folder: Path, stem: str) -> tuple[Path, Path]:
    return folder / f"{stem}.json", folder / f"{stem}.safetensors"


def _parsed[T](path: Path, parser: Callable[[bytes], T]) -> T:
    try:
        return parser(read_limited(path, MAX_FILE_BYTES))
    except ValidationError as error:
        reason = explain(error)
    except (json.JSONDecodeError, UnicodeError, RecursionError, SafetensorError) as error:
        reason = f"it is damaged ({error})"
    except ValueError as error:
        reason = str(error)
    raise ValueError(f"{path}: {reason}")


def _description(content: bytes) -> _Description:
    fields = json.loads(content)
    version = fields.get("format_version") if isinstance(fields, dict) else None
    check_format_version(version, FORMAT_VERSION)
    return _Description.model_validate(fields)


def _layers(content: bytes) -> tuple[Tensor, ...]:
    tensors = load(content)
    names = [f"layer_{depth}" for depth in range(max(len(tensors), 1))]
    for name in names:
        if name not in tensors or tensors[name].dim() != 2 or tensors[name].dtype != torch.float32:
            raise ValueError(f"{name} must be a matrix of float32")
        if not tensors[name].isfinite().all():
            raise ValueError(f"{name} holds NaN or infinity")
    return tuple(tensors[name] for name in names)
