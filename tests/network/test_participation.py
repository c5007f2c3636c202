import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from network_helpers import ask, light_env, random_for

import cflenv
from cflenv.network.quantization import quantize


def test_churn_has_its_stationary_share_and_its_rate():
    env = light_env({"network.mean_online_s": 6, "network.mean_offline_s": 3}, 1)
    present, availability = torch.ones(2000, 12, dtype=torch.bool), env.simulation.availability
    first = availability.start(present, random_for(2000))
    second = availability.advance(first, present, first.charge, 1.0, random_for(2000, 1))
    for participation in (first, second):
        assert participation.active.float().mean().item() == pytest.approx(2 / 3, abs=0.012)
    left = (~second.active[first.active]).float().mean().item()
    assert left == pytest.approx((1 - math.exp(-0.5)) / 3, abs=0.012)


def test_an_absent_device_has_no_links_keeps_its_model_and_is_paid_for_it():
    env = light_env({"network.mean_online_s": 3, "network.mean_offline_s": 3})
    for _ in range(6):
        before = env.world
        away = ~before.participation.active
        step = env.step(ask(env, 6))
        inbox, gone = env.evidence.exchanges[0].inbox, away[:, :8]
        assert gone.any()
        assert not inbox.valid[away].any()
        assert not (
            inbox.valid & away.gather(1, inbox.sender.flatten(1)).view_as(inbox.valid)
        ).any()
        assert torch.equal(env.world.update.start[gone], before.update.start[gone])
        assert torch.equal(step.info["active"] == 0, gone)
        assert torch.equal(step.rewards[gone], step.info["reward_loss"][gone])
        assert (step.rewards[gone] < 0).all()
        assert not step.observations["mask"][~env.world.participation.active[:, :8]].any()


def test_a_battery_pays_for_sending_and_training_until_it_is_empty():
    env = light_env({"power.battery_j": 0.01, "power.compute_w": 0.002})
    spent_j = torch.zeros(4, 8)
    for _ in range(11):
        step = env.step(ask(env))
        assert not step.info["energy_j"][spent_j > 0.01001].any()
        spent_j += step.info["energy_j"]
        left = (1 - spent_j / 0.01).clamp(min=0)
        torch.testing.assert_close(step.observations["battery"][..., 0], left)
    assert not env.world.participation.active[:, :8].any()
    assert env.world.participation.active[:, 8:].all()


def test_a_device_observes_the_loss_that_it_was_last_paid_for():
    env = light_env({})
    assert not env.reset(0)["own_loss"].any()
    step = env.step(ask(env))
    torch.testing.assert_close(step.observations["own_loss"][..., 0], -step.info["reward_loss"] / 5)


def test_training_alone_costs_its_power_times_its_time():
    env = light_env({"power.compute_w": 2.0, "clock.compute_s": 0.25})
    assert env.step(ask(env, 0)).info["energy_j"].unique().tolist() == [0.5]


@pytest.mark.parametrize(("links", "duration_s"), [("threshold", 2.0), ("clusters", 2.5)])
def test_a_further_exchange_lengthens_the_round(links, duration_s):
    env = light_env({"links.kind": links, "network.round_s": 2})
    assert env.step(ask(env)).info["duration_s"].unique().tolist() == [duration_s]


@given(st.integers(2, 16), st.integers(1, 600))
def test_rounding_uses_few_levels_keeps_signs_and_stays_within_a_step(bits, num_values):
    messages = random_for(2).normal("messages", 3, num_values)
    rounded = quantize(messages, bits, random_for(2))
    step = messages.abs().max() / (2 ** (bits - 1) - 1)
    assert (rounded - messages).abs().max() <= step * 1.01
    assert (rounded * messages >= 0).all()
    assert len(rounded[0, 0, :256].unique()) < 2**bits


def test_rounding_is_unbiased_and_leaves_zero_and_hostile_messages_as_they_are():
    message = torch.tensor([1.0, 0.3, -0.55, 0.0])
    rounded = quantize(message.expand(4000, 1, 4), 2, random_for(4000))
    torch.testing.assert_close(rounded.mean(0)[0], message, atol=0.03, rtol=0)
    extremes = torch.tensor([[[0.0, 0.0], [math.inf, 1.0], [math.nan, 1.0]]])
    zeros, *hostile = quantize(extremes, 8, random_for(1))[0]
    assert zeros.tolist() == [0, 0]
    assert not any(each.isfinite().all() for each in hostile)


def test_fewer_bits_shrink_the_payload_and_reach_the_receiver():
    exact, coarse = light_env({}), light_env({"radio.bits_per_value": 4})
    assert coarse.simulation.payload_bits == 340 * 4 + 2 * 32
    energy_j = [env.step(ask(env, 1)).info["energy_j"].sum() for env in (exact, coarse)]
    assert energy_j[1] < energy_j[0] / 10
    assert len(coarse.evidence.exchanges[0].inbox.pool[0, 0, :256].unique()) <= 15


@pytest.fixture
def trace(tmp_path):
    """Node n drives along y = 10 n at 1 m/s; node 3 is there from 4 s to 6 s only."""
    rows = [f"{n},{t},{1e6 + t},{10 * n}" for n in range(3) for t in (0, 10)]
    path = tmp_path / "cars.csv"
    path.write_text("\n".join(["id,time,x,y", *rows, "3,4,1000004,30", "3,6,1000006,30"]))
    return {"mobility.kind": "trace", "mobility.path": path, "network.num_byzantine": 1}


def paths(env, num_rounds):
    motions = [env.world.motion]
    for _ in range(num_rounds):
        env.step(ask(env))
        motions.append(env.world.motion)
    position_m = torch.stack([each.position_m for each in motions])
    return position_m, torch.stack([each.present for each in motions])


@pytest.mark.parametrize(
    ("at_end", "x_m", "num_present"),
    [("loop", [5, -5, -4], [3, 3, 3]), ("hold", [5, 5, 5], [3, 3, 3]), ("leave", [5], [3, 0, 0])],
)
def test_devices_follow_the_trace_to_its_end_and_past_it(trace, at_end, x_m, num_present):
    with pytest.warns(UserWarning, match="too few nodes at a time for 5 devices"):
        env = light_env(trace | {"network.num_honest": 4, "mobility.at_end": at_end}, 1)
    position_m, present = paths(env, 12)
    assert present.sum(-1)[:, 0].tolist() == [3, 3, 3, 3, 4, 4, 4, 3, 3, 3, *num_present]
    assert sorted(position_m[5][present[5]].tolist()) == [[0, -15], [0, -5], [0, 5], [0, 15]]
    assert position_m[10:][present[10:]][::3, 0].tolist() == x_m


def test_each_seed_draws_its_own_window_and_nodes_that_are_in_it(trace):
    settings = trace | {"network.num_honest": 1, "mobility.window_s": 1}
    env = light_env(settings, 40)
    start_s, nodes = env.world.motion.plan
    assert 0 <= start_s.min() < 1 < 8 < start_s.max() <= 9
    assert nodes[:, 1].unique().tolist() == [0, 1, 2, 3]
    assert (((start_s >= 3) & (start_s <= 6)) | (nodes != 3).all(-1)).all()
    assert torch.equal(light_env(settings, 1, seed=7).world.motion.plan[1][0], nodes[7])


def test_windows_with_a_node_for_every_device_are_preferred(trace):
    env = light_env(trace | {"network.num_honest": 3, "mobility.window_s": 2}, 10)
    start_s, _ = env.world.motion.plan
    assert 2 <= start_s.min() < start_s.max() <= 6


def test_reader_options_are_saved_and_checked(trace, tmp_path):
    trace |= {"network.num_honest": 3}
    scenario = cflenv.load_scenario("small", trace | {"mobility.options": {"max_gap_s": 5}})
    cflenv.batched_env(scenario).reset(0)
    scenario.save(tmp_path / "saved.toml")
    assert cflenv.load_scenario(tmp_path / "saved.toml") == scenario
    env = cflenv.batched_env(tmp_path / "saved.toml")
    env.reset(0)
    assert paths(env, 1)[1].sum((1, 2)).tolist() == [3, 0]
    with pytest.raises(cflenv.ScenarioError, match="did you mean 'max_gap_s'"):
        scenario.override({"mobility.options": {"max_gap": 5}})
    with pytest.raises(ValueError, match=r"start_s \(50.0\) lies outside"):
        light_env(trace | {"mobility.start_s": 50})
    with pytest.raises(FileNotFoundError, match=r"missing\.csv"):
        light_env(trace | {"mobility.path": tmp_path / "missing.csv"})
