"""Turning labels, however they are held, into class numbers."""

import re
from collections.abc import Iterator
from numbers import Real
from typing import Any, SupportsInt, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_CLASSES = 1_000
_WHOLE_NUMBER = re.compile(r"([-+]?\d+)(\.0*)?")


def read_labels(given: ArrayLike, name: str, count: int) -> list[int | str]:
    """Each label as a whole number or as text, so that 0, 0.0 and False are equal."""
    labels = np.asarray(given)
    if labels.dtype.kind == "U":
        # In a list with text, NumPy spells out numbers and NaN too.
        labels = np.asarray(given, object)
    if labels.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"{name} must hold one label for each of {count} samples, but has shape {labels.shape}"
        )
    return list(_plain(labels.ravel().tolist(), name))


def number_classes(
    train: list[int | str], test: list[int | str]
) -> tuple[NDArray[Any], NDArray[np.int64], NDArray[np.int64]]:
    """The classes in sorted order, and the number of each training and test label among them."""
    names = _unified({*train, *test})
    classes = sorted(set(names.values()))
    if len(classes) < 2:
        raise ValueError("the labels must name at least two classes")
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"the labels name {len(classes):,} classes, past the limit of {MAX_CLASSES:,}"
        )
    number = {each: index for index, each in enumerate(classes)}
    y_train, y_test = (
        np.array([number[names[label]] for label in part], np.int64) for part in (train, test)
    )
    if not np.isin(y_test, y_train).any():
        raise ValueError(
            f"no label of y_test occurs in y_train: they start with {test[0]!r} and {train[0]!r}"
        )
    return np.array(classes), y_train, y_test


def number_clients(
    train: ArrayLike | None, test: ArrayLike | None, num_train: int, num_test: int
) -> tuple[list[int | str], NDArray[np.int64] | None, NDArray[np.int64] | None]:
    """The clients that have training samples, and each sample's number among them, or else −1."""
    if train is None:
        if test is not None:
            raise ValueError("clients_test needs clients_train")
        return [], None, None
    of_train = read_labels(train, "clients_train", num_train)
    of_test = [] if test is None else read_labels(test, "clients_test", num_test)
    names = _unified({*of_train, *of_test})
    clients = sorted({names[each] for each in of_train})
    number = {each: index for index, each in enumerate(clients)}
    numbers = [
        np.array([number.get(names[each], -1) for each in part]) for part in (of_train, of_test)
    ]
    return clients, numbers[0], None if test is None else numbers[1]


def _unified(labels: set[int | str]) -> dict[int | str, int | str]:
    """What each label stands for: all are numbers, or all are text."""
    names = {label: label for label in labels}
    if any(isinstance(label, int) for label in names):
        names = {label: _as_number(label) for label in names}
    if any(isinstance(each, str) for each in names.values()):
        names = {label: str(each) for label, each in names.items()}
    return names


def _plain(labels: list[Any], name: str) -> Iterator[int | str]:
    for row, given in enumerate(labels):
        label = given.item() if hasattr(given, "item") and not np.ndim(given) else given
        if isinstance(label, bytes):
            label = label.decode()
        # NaN, NaT and pandas' NA are not equal to themselves.
        if label is None or (label == label) is not True or not str(label).strip():
            raise ValueError(f"{name} has no label in row {row}: it holds {given!r}")
        if not isinstance(label, Real | complex):
            yield str(label).strip()
        elif isinstance(label, Real) and label % 1 == 0:
            yield int(cast(SupportsInt, label))
        else:
            raise ValueError(
                f"{name} must hold whole numbers or strings, but row {row} holds {label!r}"
            )


def _as_number(label: int | str) -> int | str:
    """Beside numbers, "3" and "3.0" are the number 3."""
    spelled = _WHOLE_NUMBER.fullmatch(str(label))
    return int(spelled[1]) if spelled else label
