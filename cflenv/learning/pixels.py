"""Telling pixels of 0 to 255 from other numbers, whichever type holds them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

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
