import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenarios import tiny

import cflenv
from cflenv.experiments import evaluate
from cflenv.network.compression import Quantized, RandomK, TopK, rounded

ALL = torch.ones(1, 8, 6)
PEACE = {"network.num_byzantine": 0, "radio.bandwidth_hz": 1e9, "learner.kind": "sgd"}


def started(overrides):
    env = cflenv.batched_env(tiny(PEACE | overrides))
    env.reset(0)
    return env


def test_top_k_agrees_with_a_loop_over_links_that_change():
    env = started({"compression": TopK(share=0.2), "num_rounds": 6})
    initial, told = env.world.update.start[0, 0], {}
    for round in range(6):
        own = env.world.update.message[0]
        env.step(torch.randn(1, 8, 6, generator=torch.Generator().manual_seed(round)) + 0.5)
        inbox = env.evidence.exchanges[0].inbox
        for receiver in range(8):
            heard = [own[receiver]]
            for sender in inbox.sender[0, receiver][inbox.valid[0, receiver]].tolist():
                replica = told.setdefault((receiver, sender), initial.clone())
                places = (own[sender] - replica).abs().topk(62).indices
                replica[places] = own[sender, places]
                heard.append(own[receiver].index_put((places,), replica[places]))
            model = env.world.update.start[0, receiver]
            torch.testing.assert_close(model, torch.stack(heard).mean(0))


@pytest.mark.parametrize("compression", [TopK(share=1), RandomK(share=1), Quantized(bits=32)])
@pytest.mark.parametrize("attack", [{"kind": "ipm", "search": True}, {"kind": "non_finite"}])
def test_sending_everything_is_no_compression(compression, attack):
    scenario = tiny({"attack": attack, "radio.bandwidth_hz": 1e9})
    whole, sent = (
        evaluate("nearest", each, [0])["loss"][0]
        for each in (scenario, scenario.override({"compression": compression}))
    )
    assert sent == pytest.approx(whole, rel=1e-3)


@pytest.mark.parametrize(
    ("compression", "bits"),
    [
        (TopK(share=0.1), 31 * 32 + 31 * 9),
        (TopK(share=0.5, bits=8), 155 * 8 + 32 + 310),
        (RandomK(share=0.1), 31 * 32),
        (Quantized(bits=2), 310 * 2 + 2 * 32),
    ],
)
def test_energy_follows_the_real_size(compression, bits):
    whole, small = started({}), started({"compression": compression})
    assert small.simulation.payload_bits == bits
    # So wide a band needs power in proportion to the payload.
    spent = [each.step(ALL).info["energy_j"].sum() for each in (small, whole)]
    assert spent[0] / spent[1] == pytest.approx(bits / (310 * 32), rel=1e-3)


@given(st.integers(1, 12), st.integers(1, 600), st.integers(0, 2**31), st.integers(1, 9))
def test_rounding_leaves_less_than_it_is_given_so_feedback_settles(bits, count, seed, power):
    values = torch.randn(count, generator=torch.Generator().manual_seed(seed)) ** power
    assert rounded(values, bits)[:256].unique().numel() <= 2**bits
    left = values
    for _ in range(200):
        left = left - rounded(left, bits)
    assert left.norm() < 0.05 * values.norm()


def test_rounding_whole_models_as_well_is_refused():
    with pytest.raises(ValueError, match=r"set compression\.bits"):
        tiny({"compression.kind": "top_k", "radio.bits_per_value": 8})
