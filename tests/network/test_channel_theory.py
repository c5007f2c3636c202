import math

import pytest
import torch
from network_helpers import ask, light_env, random_for, totals
from scipy import special, stats

import cflenv
from cflenv.network.channel import Pairs, PathLoss, Rayleigh, Rician, scattered

NUM_PAIRS = 20_000
# The Kolmogorov-Smirnov distance that an exact model exceeds once in 1,000 samples of this size.
KS_LIMIT = 1.95 / math.sqrt(NUM_PAIRS)
SAMPLING_ERROR = 4 / math.sqrt(NUM_PAIRS)


def two_devices(first_m=(0.0, 0.0), second_m=(1.0, 0.0), round_s=1.0):
    position_m = torch.tensor([first_m, second_m]).expand(NUM_PAIRS, 2, 2)
    return Pairs.of(torch.tensor([[1], [0]]).expand(NUM_PAIRS, 2, 1), position_m, round_s)


def gain_db(channel, round=0, **ends):
    return 10 * channel(two_devices(**ends), random_for(NUM_PAIRS, round)).true[:, 0, 0].log10()


def correlation(first, second):
    return torch.corrcoef(torch.stack([first.flatten(), second.flatten()]))[0, 1].item()


@pytest.mark.parametrize("doppler_hz", [None, 30.0])
@pytest.mark.parametrize("k", [None, 0.0, 4.0])
def test_amplitude_and_outage_follow_rayleigh_and_rice(k, doppler_hz):
    kind = Rayleigh if k is None else lambda **settings: Rician(k_factor=k, **settings)
    gain = 10 ** (gain_db(kind(doppler_hz=doppler_hz), round=3) / 10)
    k = k or 0
    amplitude = stats.rice(math.sqrt(2 * k), scale=math.sqrt(0.5 / (k + 1)))
    distance = stats.kstest(gain.sqrt(), amplitude.cdf).statistic
    outage, expected = (gain < 0.1).float().mean().item(), amplitude.cdf(math.sqrt(0.1))
    print(f"KS {distance:.4f}; outage at -10 dB {outage:.4f} against {expected:.4f}")
    assert distance < KS_LIMIT
    assert outage == pytest.approx(expected, abs=SAMPLING_ERROR * math.sqrt(expected))


@pytest.mark.parametrize("first_round", [0, 900_000])
def test_autocorrelation_is_bessel(first_round):
    pairs, doppler_hz = two_devices(round_s=0.01), 13.0
    first = scattered(pairs, random_for(NUM_PAIRS, first_round), doppler_hz)[:, 0]
    errors = []
    for lag in (1, 2, 3, 5, 9, 20):
        later = scattered(pairs, random_for(NUM_PAIRS, first_round + lag), doppler_hz)[:, 0]
        measured = (first * later.conj()).mean().item()
        errors.append(abs(measured - special.j0(math.tau * doppler_hz * 0.01 * lag)))
    print(f"largest error of the autocorrelation {max(errors):.4f}")
    assert max(errors) < SAMPLING_ERROR


def test_path_loss_has_its_exponent_and_intercept():
    channel = PathLoss(path_loss_exponent=3.5, loss_at_1m_db=40)
    assert gain_db(channel, second_m=(60.0, 80.0))[0].item() == pytest.approx(-110)
    assert gain_db(channel, second_m=(0.0, 0.0))[0].item() == pytest.approx(-40)


def test_shadowing_is_log_normal_and_decorrelates_with_distance():
    channel = PathLoss(path_loss_exponent=0, shadowing_db=8, shadowing_distance_m=50)
    shadow_db = gain_db(channel)
    distance = stats.kstest(shadow_db, stats.norm(0, 8).cdf).statistic
    moved_one = correlation(shadow_db, gain_db(channel, round=5, first_m=(30.0, 40.0)))
    moved_both = correlation(shadow_db, gain_db(channel, first_m=(0.0, 10.0), second_m=(16.0, 0.0)))
    print(f"deviation {shadow_db.std():.3f} dB; KS {distance:.4f}; {moved_one=} {moved_both=}")
    assert shadow_db.std().item() == pytest.approx(8, rel=SAMPLING_ERROR / math.sqrt(2))
    assert distance < KS_LIMIT
    assert moved_one == pytest.approx(math.exp(-1), abs=SAMPLING_ERROR)
    assert moved_both == pytest.approx(math.exp(-0.5), abs=SAMPLING_ERROR)


def test_gains_and_estimates_are_reciprocal():
    channel = Rician(shadowing_db=6, doppler_hz=50, estimate_age_s=0.002, estimate_error_db=2)
    gains = channel(two_devices((5.0, 9.0), (70.0, -3.0)), random_for(NUM_PAIRS, 2))
    torch.testing.assert_close(gains.true[:, 0], gains.true[:, 1])
    torch.testing.assert_close(gains.estimate[:, 0], gains.estimate[:, 1])


def test_a_stale_estimate_misses_as_often_as_theory_says():
    channel, margin = Rayleigh(doppler_hz=100, estimate_age_s=0.001), 2
    gains = channel(two_devices(), random_for(NUM_PAIRS))
    squared = special.j0(math.tau * 0.1) ** 2
    # The distribution function of the ratio of two correlated exponential variables.
    expected = 0.5 - 0.5 * (margin - 1) / math.sqrt((margin + 1) ** 2 - 4 * squared * margin)
    missed = (gains.true * margin < gains.estimate).float().mean().item()
    print(f"missed {missed:.4f} against {expected:.4f}")
    assert missed == pytest.approx(expected, abs=SAMPLING_ERROR / 2)
    assert correlation(gains.true, gains.estimate) == pytest.approx(squared, abs=SAMPLING_ERROR)


def test_a_noisy_estimate_misses_the_deadline_with_the_gaussian_tail():
    settings = {"channel.estimate_error_db": 3, "radio.margin_db": 3, "power.kind": "penalized"}
    means = totals(light_env(settings | {"network.num_byzantine": 0}, 16), 20)
    share = means["missed_links"] / (means["missed_links"] + means["links"])
    print(f"missed {share:.4f} against {stats.norm.sf(1):.4f}")
    assert share == pytest.approx(stats.norm.sf(1), abs=0.025)
    assert means["latency_s"] <= 0.5


def test_a_device_observes_its_estimate_and_not_the_truth():
    env = light_env({"channel.estimate_error_db": 3})
    observed = env.step(ask(env)).observations["gain"]
    gains = env.world.gains
    torch.testing.assert_close(observed, (gains.estimate[:, :8].log10() / 6 + 1).clamp(-1, 1))
    assert not torch.allclose(gains.estimate, gains.true)


def test_interference_agrees_with_a_plain_loop():
    env = light_env({"radio.num_bands": 3, "radio.margin_db": 3, "power.kind": "penalized"}, 1)
    world, air, radio = env.world, env.simulation.physical_layer, env.scenario.radio
    phase = cflenv.network.links.Phase(world.neighbors, world.neighbors.mutual)
    transfer = air.transmit(phase, world.gains, world.motion.position_m, world.random)
    everyone = torch.arange(12).expand(1, 12, 12)
    gain = air.gains(everyone, world.motion.position_m, world.random).true[0].double()
    band, power_w = world.random.integers("band", 3, 12)[0], transfer.power_w[0].double()
    assert transfer.sent.sum() > 20
    for sender, slot in transfer.sent[0].nonzero().tolist():
        receiver, num_links = world.neighbors.device[0, sender, slot], phase.sends[0, sender].sum()
        interference_w = sum(
            power_w[other].sum() * gain[other, receiver] / num_links
            for other in range(12)
            if other not in (sender, receiver) and band[other] == band[sender]
        )
        sinr = power_w[sender, slot] * gain[sender, receiver] / (radio.noise_w + interference_w)
        rate_bps = radio.bandwidth_hz / num_links * math.log2(1 + sinr)
        assert transfer.delay_s[0, sender, slot] == pytest.approx(
            air.payload_bits / rate_bps.item(), 1e-3
        )


def test_staleness_without_doppler_is_refused():
    with pytest.raises(cflenv.ScenarioError, match="estimate_age_s needs doppler_hz"):
        cflenv.load_scenario("small", {"channel.estimate_age_s": 0.01})
