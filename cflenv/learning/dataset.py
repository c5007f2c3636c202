"""A labelled data set in memory."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_CLASSES = 1_000
_MAX_CHANNELS = 4


class Dataset:
    """Training and test samples with their classes.

    A sample is a vector, an image ``[height, width]``, or an image with its channels first or
    last; images are kept channels first. Bytes stand for pixels, from 0 to 1; other numbers count
    as they are. Labels are whole numbers or strings, and become class numbers in sorted order.

    >>> data = Dataset([[0.5], [1.5]], ["dog", "cat"], [[1.0]], ["dog"])
    >>> data.classes.tolist(), data.y_train.tolist()
    (['cat', 'dog'], [1, 0])
    """

    def __init__(
        self, x_train: ArrayLike, y_train: ArrayLike, x_test: ArrayLike, y_test: ArrayLike
    ) -> None:
        self.x_train, self.x_test = _samples(x_train, "x_train"), _samples(x_test, "x_test")
        if self.x_train.shape[1:] != self.x_test.shape[1:]:
            raise ValueError(
                f"samples have shape {self.x_train.shape[1:]} in x_train "
                f"but {self.x_test.shape[1:]} in x_test"
            )
        if (self.x_train.dtype == np.uint8) != (self.x_test.dtype == np.uint8):
            raise ValueError("x_train and x_test must both be bytes, or neither")
        labels = [
            _labels(y_train, "y_train", len(self.x_train)),
            _labels(y_test, "y_test", len(self.x_test)),
        ]
        self.classes, numbers = np.unique(np.concatenate(labels), return_inverse=True)
        if len(self.classes) < 2:
            raise ValueError("the labels must name at least two classes")
        if len(self.classes) > MAX_CLASSES:
            raise ValueError(
                f"the labels name {len(self.classes):,} classes, past the limit of {MAX_CLASSES:,}"
            )
        self.y_train, self.y_test = np.split(numbers.astype(np.int64), [len(self.x_train)])

    def __repr__(self) -> str:
        return (
            f"Dataset({len(self.x_train)} + {len(self.x_test)} samples of shape "
            f"{self.x_train.shape[1:]}, {len(self.classes)} classes)"
        )


def _samples(given: ArrayLike, name: str) -> NDArray[Any]:
    samples = np.asarray(given)
    if samples.dtype.kind not in "biuf" or not 2 <= samples.ndim <= 4 or not samples.size:
        raise ValueError(
            f"{name} must hold a vector or an image of numbers for each sample, "
            f"but is {samples.dtype} of shape {samples.shape}"
        )
    if samples.dtype != np.uint8:
        with np.errstate(over="ignore"):
            samples = samples.astype(np.float32)
        if not np.isfinite(samples).all():
            raise ValueError(f"{name} holds NaN or infinity")
    if samples.ndim == 3:
        samples = samples[:, None]
    elif samples.ndim == 4 and samples.shape[3] <= _MAX_CHANNELS < samples.shape[1]:
        samples = np.moveaxis(samples, 3, 1)
    return np.ascontiguousarray(samples)


def _labels(given: ArrayLike, name: str, count: int) -> NDArray[Any]:
    labels = np.asarray(given)
    if labels.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"{name} must hold one label for each of {count} samples, but has shape {labels.shape}"
        )
    if labels.dtype.kind in "OSU":
        return labels.ravel().astype(str)
    if labels.dtype.kind not in "biuf" or not (np.isfinite(labels) & (labels // 1 == labels)).all():
        raise ValueError(f"{name} must hold whole numbers or strings")
    return labels.ravel().astype(np.int64)
