"""An unset bandwidth follows the model, so that links stay as affordable as in the preset."""

import pytest
import torch

import cflenv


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
