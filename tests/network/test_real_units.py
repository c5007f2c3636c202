"""The radio and the clock against closed forms, in a paper's units."""

import math

import pytest
import torch
from scenarios import tiny

import cflenv
from cflenv.experiments import benchmark, evaluate
from cflenv.network.channel import PathLoss
from cflenv.network.radio import Radio

lg = math.log10


def urban_in_sight(d, ghz):
    breakpoint_m = 4 * 0.5 * 0.5 * ghz * 1e9 / 3e8
    if d <= breakpoint_m:
        return 32.4 + 21 * lg(d) + 20 * lg(ghz)
    return 32.4 + 40 * lg(d) + 20 * lg(ghz) - 9.5 * lg(breakpoint_m**2)


SPECIFIED = {
    "free_space": lambda d, ghz: 20 * lg(d / 1000) + 20 * lg(ghz) + 92.45,
    "urban_los": urban_in_sight,
    "urban_nlos": lambda d, ghz: max(urban_in_sight(d, ghz), 35.3 * lg(d) + 22.4 + 21.3 * lg(ghz)),
    "sidelink_highway": lambda d, ghz: 32.4 + 20 * lg(d) + 20 * lg(ghz),
    "sidelink_los": lambda d, ghz: 38.77 + 16.7 * lg(d) + 18.2 * lg(ghz),
    "sidelink_nlos": lambda d, ghz: 36.85 + 30 * lg(d) + 18.9 * lg(ghz),
}


@pytest.mark.parametrize("name", SPECIFIED)
@pytest.mark.parametrize("ghz", [0.9, 5.9, 28])
def test_path_loss_is_the_specifications(name, ghz):
    distances = [2.0, 10.0, 50.0, 300.0, 2000.0]
    gain = PathLoss(propagation=name, carrier_hz=ghz * 1e9).path_gain(torch.tensor(distances))
    expected = [SPECIFIED[name](each, ghz) for each in distances]
    assert (-10 * gain.log10()).tolist() == pytest.approx(expected, abs=0.01)


def test_noise_is_thermal_over_a_links_share_of_the_band():
    radio = Radio(bandwidth_hz=20e6, noise_figure_db=9)
    assert 10 * lg(radio.link_noise_w() * 1000) == pytest.approx(-92, abs=0.02)
    assert radio.link_noise_w(4) == pytest.approx(radio.link_noise_w() / 4)
    links, gain = torch.tensor(3), torch.tensor(1e-9)
    power_w = radio.least_power_w(10**6, links, gain)
    assert radio.delay_s(10**6, links, power_w, gain) == pytest.approx(radio.max_delay_s)


def pair(overrides=None):
    """Two devices, 100 m apart in free space."""
    network = {"num_honest": 2, "num_byzantine": 0, "num_neighbors": 1}
    channel = {"kind": "path_loss", "propagation": "free_space", "shadowing_db": 0}
    mobility = {"kind": "static", "positions_m": [[0, 0], [100, 0]]}
    parts = {"network": network, "channel": channel, "mobility": mobility, "privacy.kind": "none"}
    small = {"data.downsample": 7, "model.hidden": [4], "num_rounds": 5}
    return cflenv.load_scenario("sidelink", parts | small).override(overrides or {})


@pytest.mark.parametrize(("hz", "watts", "steps"), [(1e7, 0.2, 1), (1e6, 0.2, 1), (1e7, 0.01, 3)])
def test_time_and_energy_follow_bandwidth_power_and_work(hz, watts, steps):
    settings = {"radio.bandwidth_hz": hz, "radio.max_power_w": watts, "learner.local_steps": steps}
    result = evaluate("nearest", pair(settings), [0]).iloc[0]
    num_weights = 17 * 4 + 5 * 10
    snr_db = 10 * lg(watts * 1000) - SPECIFIED["free_space"](100, 5.9) - (-174 + 9 + 10 * lg(hz))
    sending_s = 2 * 32 * num_weights / (hz * math.log2(1 + 10 ** (snr_db / 10)))
    training_s = 6 * num_weights * 16 * steps / 1e7
    assert result["elapsed_s"] == pytest.approx(5 * (training_s + sending_s), rel=1e-3)
    assert result["spent_j"] == pytest.approx(5 * (0.1 * training_s + watts * sending_s), rel=1e-3)


def test_packets_are_lost_at_the_waterfall_rate():
    snr_db = 23.01 - SPECIFIED["free_space"](100, 5.9) - (-174 + 9 + 70)
    result = evaluate(
        "nearest", pair({"radio.waterfall_db": snr_db - 3, "num_rounds": 20}), range(50)
    )
    rate = 1 - math.exp(-(10**-0.3))
    assert result["lost_links"].mean() == pytest.approx(rate, abs=0.044)  # 4 standard errors
    assert result["links"].mean() == pytest.approx(1 - result["lost_links"].mean())


def test_at_fixed_power_a_weak_link_misses_the_deadline_and_the_round_waits_for_it():
    result = evaluate("nearest", pair({"radio.max_power_w": 1e-9}), [0]).iloc[0]
    assert (result["links"], result["missed_links"]) == (0, 1)
    assert result["latency_s"] == pytest.approx(0.1)


def test_training_that_outlasts_a_fixed_round_is_refused():
    with pytest.raises(ValueError, match=r"by clock\.flops.*do not fit"):
        cflenv.batched_env(tiny({"clock.flops": 10}))


def test_curves_are_drawn_against_time_and_energy(tmp_path):
    grid = {"radio.bandwidth_hz": [1e5, 1e7]}
    options = {"seeds": range(2), "tune": False, "metrics": "accuracy", "curves": True}
    benchmark("no_links", pair(), grid=grid, out=tmp_path, **options)
    names = {each.name for each in (tmp_path / "figures").iterdir()}
    assert {"sidelink_accuracy_by_time.pdf", "sidelink_accuracy_by_energy.pdf"} <= names
