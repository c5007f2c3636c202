"""The JSON files of LEAF (Caldas et al., *LEAF: A Benchmark for Federated Settings*)."""

import json
from pathlib import Path

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError

from cflenv.common.files import check_size
from cflenv.common.settings import explain
from cflenv.learning.dataset import Dataset
from cflenv.learning.tables import divided

# FEMNIST's images are stored flat.
_IMAGE_SHAPE = (28, 28)


class _Client(BaseModel):
    x: list[list[FiniteFloat]]
    y: list[int | str]


class _File(BaseModel):
    user_data: dict[str, _Client]


def leaf_files(path: Path) -> dict[Path, bool | None]:
    """Whether each is for testing, where its folder tells."""
    if not path.is_dir():
        return {path: None} if path.suffix.lower() == ".json" else {}
    split = {
        file: part == "test"
        for part in ("train", "test")
        for file in sorted(path.glob(f"{part}/*.json"))
    }
    return dict(split) or dict.fromkeys(sorted(path.glob("*.json")))


def read_leaf(path: Path, test_share: float, max_bytes: int) -> Dataset:
    files = leaf_files(path)
    check_size(sum(file.stat().st_size for file in files), max_bytes)
    samples, labels, clients, is_test = [], [], [], []
    for file, is_for_testing in files.items():
        for name, client in _clients(file).items():
            if len(client.x) != len(client.y):
                raise ValueError(
                    f"{name!r} has {len(client.x)} samples, but {len(client.y)} labels"
                )
            samples += [np.array(each, np.float32) for each in client.x]
            labels += client.y
            clients += [name] * len(client.y)
            is_test += [is_for_testing] * len(client.y)
    if len(sizes := sorted({len(each) for each in samples})) != 1:
        raise ValueError(f"all samples must be of one length, but these have {sizes}")
    stacked = np.stack(samples)
    if sizes[0] == np.prod(_IMAGE_SHAPE) and stacked.min() >= 0 and stacked.max() <= 1:
        stacked = stacked.reshape(-1, *_IMAGE_SHAPE)
    told = None if None in is_test else np.array(is_test)
    return divided(stacked, np.array(labels), np.array(clients), told, test_share)


def _clients(file: Path) -> dict[str, _Client]:
    try:
        return _File.model_validate(json.loads(file.read_bytes())).user_data
    except ValidationError as error:
        first = explain(error).partition("; ")[0][:200]
        raise ValueError(
            f"{file.name} is not LEAF's JSON with numbers as samples: {first}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file.name} is not JSON: {error}") from None
