import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cflenv import Dataset
from cflenv.learning.classification import Images
from cflenv.learning.sources import read_dataset

DIGITS = read_dataset("digits").x_train[:60, 0]
LABELS = np.arange(60) % 3
VECTORS = np.eye(4)


def inputs(x_train, x_test, **options):
    """What a model is given for both."""
    data = Dataset(x_train, LABELS, x_test, LABELS, **options)
    task = Images(source=data, downsample=1, standardize=False).load(torch.device("cpu"))
    return np.stack([task.samples.inputs, task.test.inputs])


@pytest.mark.parametrize("dtype", [np.int64, np.int16, np.uint16, np.float16, np.float32, object])
@pytest.mark.parametrize("shape", [(28, 28), (784,), (28, 28, 1)])
def test_pixels_in_any_type_equal_bytes(dtype, shape):
    images = DIGITS.reshape(60, *shape)
    expected = np.stack([DIGITS.reshape(60, 784).astype(np.float32) / 255] * 2)
    assert np.array_equal(inputs(images.astype(dtype), images.astype(dtype)), expected)
    assert np.array_equal(inputs(images, images.astype(dtype)), expected)


@pytest.mark.parametrize(
    ("x_train", "x_test", "divisors"),
    [
        (DIGITS * 0.9, DIGITS * 0.9, [255, 255]),  # Resizing leaves fractions.
        (DIGITS.astype(int), DIGITS.astype(int) // 20, [255, 255]),
        (DIGITS, DIGITS / 255, [255, 1]),
        (DIGITS * 0.9, DIGITS * 0.05, [255, 255]),
        (DIGITS * 1.01 - 2, DIGITS * 1.01 - 2, [1, 1]),
    ],
)
def test_both_parts_end_up_on_one_scale(x_train, x_test, divisors):
    expected = np.stack([x_train, x_test]).reshape(2, 60, -1) / np.reshape(divisors, (2, 1, 1))
    np.testing.assert_allclose(inputs(x_train, x_test), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "samples",
    [
        DIGITS / 255,
        (DIGITS - DIGITS.mean()) / DIGITS.std(),
        DIGITS > 0,
        (DIGITS > 0).astype(np.uint8),
        DIGITS.astype(int) // 16,
        np.random.default_rng(0).integers(18, 200, (60, 5)),  # ages and heights
        np.random.default_rng(0).poisson(2, (60, 300)),  # counts of words
        np.random.default_rng(0).uniform(0, 200, (60, 300)),
    ],
)
def test_other_numbers_stay_as_they_are(samples):
    assert np.array_equal(inputs(samples, samples)[0], samples.reshape(60, -1).astype(np.float32))


def test_the_user_can_say_what_are_pixels():
    dark = DIGITS.astype(int) // 16
    assert inputs(dark, dark, pixels=True).max() == pytest.approx(15 / 255)
    assert inputs(DIGITS, DIGITS, pixels=False).max() == 255


SPELLINGS = [int, float, np.int8, np.float32, str, lambda n: f" {n}.0", torch.tensor]


@given(
    st.lists(st.tuples(st.integers(-2, 12), st.sampled_from(SPELLINGS)), min_size=1),
    st.sampled_from([list, lambda labels: np.array(labels, object), pd.Series]),
)
def test_a_number_is_one_class_however_it_is_held(spelled, container):
    spelled = [(0, int), (1, bool), *spelled]
    numbers, labels = [n for n, _ in spelled], [spell(n) for n, spell in spelled]
    samples = np.zeros((len(numbers), 1))
    data = Dataset(samples, container(labels), samples, np.array(numbers, float))
    assert data.classes.tolist() == sorted(set(numbers))
    assert data.classes[data.y_train].tolist() == data.classes[data.y_test].tolist() == numbers


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, None, 1],
        [0, 1, np.nan, 1],
        ["a", "b", np.nan, "b"],
        ["a", "b", " ", "b"],
        pd.Series([0, 1, None, 1], dtype="Int64"),
        pd.Series(["a", "b", None, "b"], dtype="string"),
        pd.Series(["a", "b", None, "b"], dtype="category"),
        pd.Series([True, False, None, True], dtype="boolean"),
    ],
)
def test_a_missing_label_is_refused_by_its_row(labels):
    with pytest.raises(ValueError, match="y_train has no label in row 2"):
        Dataset(VECTORS, labels, VECTORS, [0, 1, 0, 1])


def test_labels_of_two_spellings_are_refused():
    with pytest.raises(ValueError, match="no label of y_test occurs in y_train"):
        Dataset(VECTORS, ["cat", "dog"] * 2, VECTORS, [0, 1] * 2)


def test_data_frames_are_read_by_position_and_matched_by_column():
    frame = pd.DataFrame(
        {"age": pd.array([30, 40, 50], "Int64"), "tall": [True, False, True], "x": [0.5, 1, 2]},
        index=[7, 2, 5],
    )
    labels = pd.Series(["b", "a", "b"], frame.index, "category")
    data = Dataset(frame, labels, frame[["x", "age", "tall"]], labels.to_frame())
    assert data.x_train.tolist() == data.x_test.tolist() == [[30, 1, 0.5], [40, 0, 1], [50, 1, 2]]
    assert data.y_train.tolist() == data.y_test.tolist() == [1, 0, 1]
    with pytest.raises(ValueError, match="has the column 'x'"):
        Dataset(frame, labels, frame.rename(columns={"x": "y"}), labels)
    for bad in (pd.array([30, None, 50], "Int64"), [30, np.nan, 50], [30, "old", 50]):
        with pytest.raises(ValueError, match=r"x_test .* row 1"):
            Dataset(frame, labels, frame.assign(age=bad), labels)
