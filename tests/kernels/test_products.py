"""Every compiled kernel of the learner agrees with its torch form."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cflenv.common.primitives import joined, look_up
from cflenv.common.quantile import to_normal
from cflenv.learning import gaussian
from cflenv.learning.models import FactoredGradient
from cflenv.learning.objective import LossGradient
from cflenv.learning.products import Factors, affine

pytestmark = pytest.mark.usefixtures("both_forms")

sizes = st.integers(1, 37)


def sparse(generator, *shape):
    return torch.randn(shape, generator=generator) * (torch.rand(shape, generator=generator) < 0.3)


@pytest.mark.parametrize(
    ("of_inputs", "of_layer"),
    [((), (2, 3)), ((2, 3), (2, 3)), ((2, 1), (2, 3)), ((1, 3), (2, 3)), ((2, 3, 1), (2, 3, 4))],
)
@given(sizes, sizes, sizes, st.booleans(), st.booleans())
@pytest.mark.kernel("affine")
def test_affine_is_a_matrix_product(
    of_inputs, of_layer, num_samples, fan_in, fan_out, bias, square
):
    generator = torch.Generator().manual_seed(0)
    inputs = sparse(generator, *of_inputs, num_samples, fan_in)
    layer = torch.randn(*of_layer, fan_in + bias, fan_out, generator=generator)
    expected = inputs.double() ** (1 + square) @ layer[..., :fan_in, :].double()
    expected += layer[..., fan_in:, :].sum(-2, keepdim=True)
    for dtype in (torch.float32, torch.float64):
        result = affine(inputs.to(dtype), layer.to(dtype), square=square)
        torch.testing.assert_close(result.double(), expected, atol=1e-4, rtol=1e-4)


@given(sizes, st.lists(sizes, min_size=2, max_size=4), st.booleans())
@pytest.mark.kernel("natural_step", "gradient_step")
def test_steps_on_factors_match_per_sample_gradients(num_samples, widths, bias):
    generator = torch.Generator().manual_seed(0)
    inputs = [sparse(generator, 2, 3, num_samples, width) for width in widths[:-1]]
    errors = [sparse(generator, 2, 3, num_samples, width) for width in widths[1:]]
    pieces = []
    for left, right in zip(inputs, errors, strict=True):
        pieces += [(left[..., None] * right[..., None, :]).flatten(-2), *([right] * bias)]
    per_sample = torch.cat(pieces, -1)
    total, squares = per_sample.sum(2), per_sample.square().sum(2)
    gradient = LossGradient(
        torch.zeros(2, 3), FactoredGradient(errors[-1], Factors(inputs, errors, bias))
    )
    mean = torch.randn(total.shape, generator=generator)
    precision = 0.5 + torch.rand(total.shape, generator=generator)
    message = torch.cat([precision * mean, precision - 1], -1)
    new_precision = precision + 0.1 * squares

    for differentiable in (False, True):
        weights, given = (each.clone().requires_grad_(differentiable) for each in (mean, message))
        stepped = gaussian.natural_step(given, gradient, 0.1)
        for result, expected in [
            (gradient.descend(weights, 0.1), mean - 0.1 * total),
            (gaussian.mean(stepped), mean - 0.1 * total / new_precision),
            (gaussian.variance(stepped, 4.0), 1 / (4 * new_precision)),
        ]:
            torch.testing.assert_close(result.detach(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("num_messages", "num_means"), [(3, 3), (1, 3), (3, 1), (1, 0)])
def test_a_new_mean_keeps_the_precision(num_messages, num_means):
    generator = torch.Generator().manual_seed(0)
    message = torch.rand(2, num_messages, 10, generator=generator)
    mean = torch.randn(2, num_means, 5, generator=generator)
    changed = gaussian.with_mean(message, mean)
    expected = torch.broadcast_tensors(mean, message[..., 5:])
    torch.testing.assert_close([gaussian.mean(changed), changed[..., 5:]], list(expected))


@pytest.mark.parametrize("length", [4, 11])
def test_messages_of_the_wrong_length_are_refused(length):
    for function in (joined, gaussian.with_mean):
        with pytest.raises(RuntimeError, match="must match"):
            function(torch.ones(2, 3, 10), torch.ones(2, 3, length))


@pytest.mark.parametrize("differentiable", [False, True])
def test_malformed_gaussians_are_told_from_sound_ones(differentiable):
    values = [0.0, -0.99, 1e17, -1.0, 1e19, 1e38, torch.nan, torch.inf]
    messages = torch.zeros(2, len(values), 70)
    messages[0, :, 3] = messages[1, :, 69] = torch.tensor(values)
    sound = gaussian.well_formed(messages.requires_grad_(differentiable))
    assert sound.tolist() == [[True] * 4 + [False] * 4, [True] * 3 + [False] * 5]


def test_the_normal_quantile_is_right_far_into_the_tails():
    tail = 2.0 ** -torch.linspace(1, 24, 24)
    uniform = torch.cat([tail, 1 - tail, torch.arange(1, 1024) / 1024])
    expected = torch.special.ndtri(uniform.double())
    torch.testing.assert_close(to_normal(uniform), expected.float(), atol=2e-6, rtol=0)
    torch.testing.assert_close(to_normal(uniform.double()), expected)


def test_looking_up_rows_is_indexing():
    generator = torch.Generator().manual_seed(0)
    table, index = (
        torch.randn(50, 7, generator=generator),
        torch.randint(50, (2, 3, 4), generator=generator),
    )
    assert torch.equal(look_up(table, index), table[index])
