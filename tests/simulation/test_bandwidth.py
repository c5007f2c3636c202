"""An unset bandwidth follows the model, so that links stay as affordable as in the preset."""

import numpy as np
import pytest
import torch
from scenarios import tiny

import cflenv
from cflenv.experiments import evaluate
from cflenv.policies.baselines.simple import Nearest
from cflenv.simulation.bandwidth import PRESET_DISTANCE_M


def environment(preset="small", overrides=None):
    return cflenv.batched_env(
        cflenv.load_scenario(preset, {"privacy.kind": "none", **(overrides or {})})
    )


@pytest.mark.parametrize(
    ("preset", "bandwidth_hz"), [("small", 83_550), ("paper", 1e6), ("meta", 41_775)]
)
def test_the_presets_have_their_published_bandwidths(preset, bandwidth_hz):
    assert environment(preset).bandwidth_hz == bandwidth_hz


@pytest.mark.parametrize(
    "change", [{"data.downsample": 1}, {"model.hidden": [64]}, {"model.kind": "cnn"}], ids=str
)
def test_another_model_leaves_the_cost_of_links_as_it_is(change):
    changed, preset = (environment("small", each).reset(0)["power"] for each in (change, {}))
    torch.testing.assert_close(changed, preset)


@pytest.mark.parametrize("change", [{"learner.kind": "sgd"}, {"radio.bits_per_value": 8}], ids=str)
def test_a_shorter_message_is_a_real_saving(change):
    assert environment("small", change).bandwidth_hz == environment().bandwidth_hz


def test_a_bandwidth_that_is_set_stays_and_an_unset_one_is_saved_as_such(tmp_path):
    wider = {"model.hidden": [64]}
    assert environment("small", wider | {"radio.bandwidth_hz": 83_550}).bandwidth_hz == 83_550
    cflenv.load_scenario("small").save(tmp_path / "saved.toml")
    num_weights = 197 * 64 + 65 * 10
    assert environment(tmp_path / "saved.toml", wider).bandwidth_hz == pytest.approx(
        83_550 * num_weights / 3322
    )


def links_on_a_trace(folder, side_m, overrides=None):
    """The messages and the dropped links per device and round, among twelve who stand still."""
    points = np.random.default_rng(0).uniform(0, side_m, (12, 2))
    rows = [
        f"{node},{time},{x},{y}" for node, (x, y) in enumerate(points) for time in range(0, 101, 10)
    ]
    path = folder / f"{side_m}.csv"
    path.write_text("\n".join(["id,time,x_m,y_m", *rows]))
    mobility = {"kind": "trace", "path": path}
    scenario = {"mobility": mobility, "data.downsample": 7, "num_rounds": 10, **(overrides or {})}
    results = evaluate(Nearest(num_links=3), scenario, range(2))
    return results["links"].mean(), results["dropped_links"].mean()


@pytest.mark.parametrize("side_m", [30, 50_000])
def test_three_links_are_affordable_at_any_scale_of_a_trace(tmp_path, side_m):
    links, dropped = links_on_a_trace(tmp_path, side_m)
    assert links == pytest.approx(links_on_a_trace(tmp_path, 1500)[0], abs=0.4)
    assert dropped < 0.4


def test_a_bandwidth_that_is_set_does_not_follow_a_trace(tmp_path):
    fixed = {"radio.bandwidth_hz": environment("small", {"data.downsample": 7}).bandwidth_hz}
    assert links_on_a_trace(tmp_path, 50_000, fixed)[1] > 1


def test_the_reference_distance_is_that_of_the_presets_disc():
    position = cflenv.batched_env(tiny(), 200).reset(0)["position"]
    assert 1000 * position[:, :, 3].norm(dim=-1).median() == pytest.approx(
        PRESET_DISTANCE_M, rel=0.05
    )
