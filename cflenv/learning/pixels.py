"""Scaling samples: pixels of 0 to 255, whichever type holds them, and vectors' features."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

WHITE = 255
# Whole numbers below this are more likely a mask, a board or a few levels of gray.
_LEAST_PEAK = 32
# A table of ages and counts also fits in a byte. Flattened images have many columns, and a good
# share of them is bright in some sample.
_LEAST_COLUMNS = 32
_LEAST_BRIGHT_SHARE = 0.25


def scale_pixels(parts: dict[str, NDArray[Any]], pixels: bool | None) -> list[NDArray[Any]]:
    """Each part as bytes, which stand for pixels, or as float32, which counts as it is.

    The parts are judged together, so that a dark test set is scaled like its training set.
    """
    if pixels is None:
        found = {name for name, part in parts.items() if _are_pixels(part)}
        misfits = [name for name, part in parts.items() if not _in_range(part)]
        if misfits and (as_bytes := [name for name in found if parts[name].dtype == np.uint8]):
            raise ValueError(
                f"{as_bytes[0]} holds bytes, but {misfits[0]} holds other values than pixels of "
                "0 to 255 or 0 to 1; scale both alike"
            )
        scaled = {name for name in parts if found and not misfits and parts[name].max() > 1}
    else:
        scaled = set(parts) if pixels else set()
    return [
        _scaled(part) if name in scaled else part.astype(np.float32, copy=False)
        for name, part in parts.items()
    ]


def standard_scale(samples: NDArray[Any], standardize: bool | None) -> tuple[Tensor, Tensor]:
    """What to take from each feature of a vector, and then to divide it by."""
    if samples.ndim > 2 or standardize is False or (samples.dtype == np.uint8 and not standardize):
        return torch.zeros(()), torch.ones(())
    values = torch.tensor(samples).double() / (WHITE if samples.dtype == np.uint8 else 1)
    spread, center = torch.std_mean(values, 0, correction=0)
    is_scaled = ((values >= 0) & (values <= 1)).all(0)
    # Beside other measures, a share may still vary over a tiny range; a flag cannot.
    is_flag = ((values == 0) | (values == 1)).all(0)
    kept = (is_scaled.all() | is_flag) & (not standardize)
    return center.where(~kept, 0).float(), spread.where(~kept & (spread > 0), 1).float()


def _are_pixels(samples: NDArray[Any]) -> bool:
    peaks = samples.max(0)
    if samples.dtype == np.uint8:
        return bool(peaks.max() > 1)
    if not _in_range(samples):
        return False
    is_bright = bool((peaks > WHITE / 2).mean() >= _LEAST_BRIGHT_SHARE)
    if samples.ndim == 2:
        return is_bright and peaks.size >= _LEAST_COLUMNS and _fit_bytes(samples)
    # Resizing an image leaves fractions.
    return is_bright or (peaks.max() >= _LEAST_PEAK and _fit_bytes(samples))


def _in_range(samples: NDArray[Any]) -> bool:
    return bool(samples.min() >= 0 and samples.max() <= WHITE)


def _fit_bytes(samples: NDArray[Any]) -> bool:
    return samples.dtype == np.uint8 or (
        _in_range(samples) and np.array_equal(samples, samples.astype(np.uint8))
    )


def _scaled(samples: NDArray[Any]) -> NDArray[Any]:
    return samples.astype(np.uint8, copy=False) if _fit_bytes(samples) else samples / WHITE
