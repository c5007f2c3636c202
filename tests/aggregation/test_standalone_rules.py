"""``cflenv.aggregate``, and rules that users write for one device."""

import pickle

import numpy as np
import pytest
import torch

import cflenv
from cflenv import aggregate
from cflenv.aggregation import per_device
from cflenv.aggregation.coordinatewise import Median

OWN, RECEIVED = [0.0, 0.0], [[1.0, 4.0], [2.0, 6.0]]


@pytest.mark.parametrize(
    ("convert", "dtype"),
    [
        (list, np.float64),
        (lambda x: np.array(x, np.float32), np.float32),
        (lambda x: np.array(x, int), np.float64),
        (lambda x: np.broadcast_to(np.flip(np.flip(x).copy()), np.shape(x)), np.float64),
        (lambda x: torch.tensor(x, requires_grad=True), torch.float32),
        (lambda x: torch.tensor(x, dtype=torch.bfloat16), torch.float32),
        (lambda x: torch.tensor(x, dtype=torch.float64), torch.float64),
    ],
)
def test_the_result_is_like_the_input(convert, dtype):
    result = aggregate("median", convert(OWN), convert(RECEIVED))
    assert (result.dtype, result.tolist()) == (dtype, [1, 4])


def test_float64_keeps_its_precision():
    assert aggregate("median", [1.0], [[1 + 1e-12], [2.0]]).item() == 1 + 1e-12


def test_a_list_of_tensors_and_a_rule_object_work():
    received = list(torch.tensor(RECEIVED))
    assert aggregate(Median(), torch.zeros(2), received, self_weight=0.5).tolist() == [0.5, 2]


@pytest.mark.parametrize("received", [[], np.empty((0, 2)), [[1, 1]], [[np.nan, 1], [1e38, 1]]])
def test_too_few_vectors_give_a_copy_of_own(received):
    own = np.array([3.0, 4.0])
    result = aggregate("median", own, received)
    assert result.tolist() == [3, 4]
    assert not np.shares_memory(result, own)


def test_the_loss_sees_only_sound_models():
    def loss(model):
        assert np.isfinite(model).all()
        return abs(model[1] - 6)

    assert aggregate("basil", OWN, [[np.nan, 6], *RECEIVED], loss=loss).tolist() == [2, 6]


def test_start_sets_the_last_update():
    # The update is (1, 0). Only (3, 4) agrees with it, and is cut to its length.
    result = aggregate("zeno_plus_plus", [2.0, 1.0], [[4.0, 5.0], [-5.0, 1.0]], start=[1, 1])
    np.testing.assert_allclose(result, [1.8, 1.4])


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (("medain", OWN, RECEIVED), {}, "did you mean 'median'"),
        (("krum", OWN, RECEIVED), {"max_byzantin": 1}, "did you mean 'max_byzantine'"),
        (("krum", OWN, RECEIVED), {"max_byzantine": -1}, "max_byzantine.*-1"),
        (("krum", RECEIVED, RECEIVED), {}, "own must be one flat vector"),
        (("krum", [], []), {}, "own must be one flat vector"),
        (("krum", OWN, OWN), {}, r"received must have shape \(n, 2\)"),
        (("krum", OWN, [[1, 2], [3]]), {}, "received must be numbers"),
        (("krum", OWN, None), {}, "received must be numbers"),
        (("krum", ["a", "b"], RECEIVED), {}, "own must be numbers"),
        (("krum", [1j, 0], RECEIVED), {}, "own must be real"),
        (("krum", [np.nan, 0], RECEIVED), {}, "own must be finite"),
        (("krum", OWN, RECEIVED), {"start": [1]}, "start must have shape"),
        (("zeno", OWN, RECEIVED), {}, "pass loss="),
        (("oracle", OWN, RECEIVED), {}, "only in a simulation"),
        (("guarded", OWN, RECEIVED), {}, "only in a simulation"),
        (("centerpoint", [0] * 4, [[1] * 4]), {}, "block_centerpoint"),
    ],
)
def test_bad_input_is_named(arguments, settings, message):
    with pytest.raises(ValueError, match=message):
        aggregate(*arguments, **settings)


@per_device
def looped_mean(own, received):
    return own.add_(received.sum(0)) / (len(received) + 1)


@per_device
def forgets_the_axis(own, received):
    return received.mean()


@per_device
def divides_by_zero(own, received):
    return own / 0


def test_a_plain_function_runs_as_a_rule():
    def models(kind):
        env = cflenv.batched_env(cflenv.load_scenario("small", {"aggregation.kind": kind}), 2)
        env.reset(0)
        env = pickle.loads(pickle.dumps(env))
        env.step(torch.ones(2, 8, 6))
        return env.world.update.start

    torch.testing.assert_close(models("looped_mean"), models("mean"))


def test_a_bad_result_is_named_or_refused():
    with pytest.raises(ValueError, match="forgets_the_axis must return 2 values"):
        aggregate("forgets_the_axis", OWN, RECEIVED)
    assert aggregate(divides_by_zero(), OWN, RECEIVED).tolist() == OWN
