import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import cflenv
from cflenv.network.radio import Radio


@given(st.integers(1, 8), st.floats(-12, 0), st.floats(0.2, 2))
def test_least_power_gives_a_delay_of_exactly_the_deadline(num_links, log_gain, deadline_s):
    radio = Radio(bandwidth_hz=1e6, max_delay_s=deadline_s)
    gain = torch.tensor(10.0**log_gain, dtype=torch.float64)
    power_w = float(radio.least_power_w(1_000_000, torch.tensor(num_links).double(), gain))
    rate_bps = 1e6 / num_links * math.log2(1 + power_w * gain / radio.noise_w)
    assert 1_000_000 / rate_bps == pytest.approx(deadline_s, rel=1e-12)


def test_outage_matches_the_rayleigh_closed_form():
    # Two devices at one spot have a path gain of 1, so the link is up with probability exp(−h_min).
    overrides = {
        "network": {"num_honest": 2, "num_byzantine": 0, "radius_m": 0.0},
        "radio": {"noise_w": 5e-3, "bandwidth_hz": 32 * 2 * 20 / 0.5},
        "data.downsample": 28,
        "model.kind": "linear",
        "privacy.kind": "none",
    }
    env = cflenv.batched_env(cflenv.load_scenario("small", overrides), 200)
    env.reset(0)
    dropped = [env.step(torch.ones(200, 2, 6)).info["dropped_links"][:, 0] for _ in range(50)]
    least_gain = 5e-3 * (2**1 - 1) / 0.01
    outage = float(torch.stack(dropped).mean())
    assert outage == pytest.approx(1 - math.exp(-least_gain), abs=0.02)  # 4 standard errors


def test_capped_power_keeps_the_budget_and_links_deliver_both_ways():
    env = cflenv.batched_env(cflenv.load_scenario("small", {"network.num_byzantine": 0}), 8)
    env.reset(0)
    radio = env.scenario.radio
    for _ in range(10):
        info = env.step(torch.ones(8, 8, 6)).info
        inbox = env.evidence.exchanges[0].inbox
        heard = torch.zeros(8, 8, 8).scatter_add(2, inbox.sender, inbox.valid.float())
        assert torch.equal(heard, heard.mT)
        assert info["dropped_links"].sum() > 0
        assert (info["energy_j"] <= radio.max_power_w * radio.max_delay_s * 1.001).all()
        torch.testing.assert_close(info["latency_s"], (info["links"] > 0) * radio.max_delay_s)
