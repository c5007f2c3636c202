"""A labelled data set in memory."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cflenv.learning.labels import number_classes, number_clients, read_labels
from cflenv.learning.pixels import scale_pixels

_MAX_CHANNELS = 4


class Dataset:
    """Training and test samples with their classes.

    A sample is a vector, an image ``[height, width]``, or an image with its channels first or
    last; images are kept channels first. Pixels of 0 to 255, in any type, stand for 0 to 1; other
    numbers count as they are. ``pixels`` says which they are, if the values should not decide.
    Labels are whole numbers or strings, and become class numbers in sorted order. So do the
    names in ``clients_train`` and ``clients_test``, which say who holds each sample.

    >>> data = Dataset([[0.5], [1.5]], ["dog", "cat"], [[1.0]], ["dog"])
    >>> data.classes.tolist(), data.y_train.tolist()
    (['cat', 'dog'], [1, 0])
    """

    def __init__(
        self,
        x_train: ArrayLike,
        y_train: ArrayLike,
        x_test: ArrayLike,
        y_test: ArrayLike,
        *,
        pixels: bool | None = None,
        clients_train: ArrayLike | None = None,
        clients_test: ArrayLike | None = None,
    ) -> None:
        train = _samples(x_train, "x_train")
        test = _samples(_with_columns_of(x_train, x_test), "x_test")
        if train.shape[1:] != test.shape[1:]:
            raise ValueError(
                f"samples have shape {train.shape[1:]} in x_train but {test.shape[1:]} in x_test"
            )
        self.x_train, self.x_test = scale_pixels({"x_train": train, "x_test": test}, pixels)
        self.classes, self.y_train, self.y_test = number_classes(
            read_labels(y_train, "y_train", len(train)), read_labels(y_test, "y_test", len(test))
        )
        self.clients, self.clients_train, self.clients_test = number_clients(
            clients_train, clients_test, len(train), len(test)
        )

    def __repr__(self) -> str:
        return (
            f"Dataset({len(self.x_train)} + {len(self.x_test)} samples of shape "
            f"{self.x_train.shape[1:]}, {len(self.classes)} classes)"
        )


def _with_columns_of(x_train: Any, x_test: Any) -> Any:
    """Two data frames are matched by the names of their columns, if they have any in common."""
    wanted, given = (list(getattr(frame, "columns", ())) for frame in (x_train, x_test))
    if wanted == given or not set(wanted) & set(given):
        return x_test
    if odd := sorted(set(wanted) ^ set(given), key=str):
        raise ValueError(f"only one of x_train and x_test has the column {odd[0]!r}")
    return x_test[wanted]


def _samples(given: ArrayLike, name: str) -> NDArray[Any]:
    samples = np.asarray(given)
    if samples.dtype.kind not in "biufO" or not 2 <= samples.ndim <= 4 or not samples.size:
        raise ValueError(
            f"{name} must hold a vector or an image of numbers for each sample, "
            f"but is {samples.dtype} of shape {samples.shape}"
        )
    if samples.dtype != np.uint8:
        samples = _finite_floats(samples, name)
    if samples.ndim == 3:
        samples = samples[:, None]
    elif samples.ndim == 4 and samples.shape[3] <= _MAX_CHANNELS < samples.shape[1]:
        samples = np.moveaxis(samples, 3, 1)
    return np.ascontiguousarray(samples)


def _finite_floats(samples: NDArray[Any], name: str) -> NDArray[np.float32]:
    floats = np.empty(samples.shape, np.float32)
    with np.errstate(over="ignore"):
        # A data frame with columns of several types gives objects, which may be anything.
        for row in range(len(samples)) if samples.dtype == object else [slice(None)]:
            try:
                floats[row] = samples[row]
            except (TypeError, ValueError) as error:
                raise ValueError(f"{name} must hold numbers, but in row {row}: {error}") from None
    if (bad := np.flatnonzero(~np.isfinite(floats).reshape(len(floats), -1).all(1))).size:
        raise ValueError(f"{name} holds NaN, None or infinity in row {bad[0]}")
    return floats
