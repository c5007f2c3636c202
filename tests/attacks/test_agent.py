"""Attackers that are agents: what their moves do, what they know, and their files."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file
from scenarios import tiny
from torch.nn.functional import normalize

import cflenv
from cflenv.attacks.agent import save_network, shipped_attackers
from cflenv.attacks.moves import DIRECTIONS, MOVE, SIGHTS
from cflenv.common.perceptron import Perceptron
from cflenv.envs.attackers import Attackers

QUIET = {"privacy.kind": "none", "learner.kind": "sgd", "power.kind": "penalized"}
ASK_ALL = torch.ones(2, 8, 6)


def started(overrides=None, kind="agent"):
    env = cflenv.batched_env(tiny(QUIET | {"attack.kind": kind} | (overrides or {})), 2)
    env.reset(0)
    return env


def moves(**parts):
    chosen = torch.zeros(2, 4, 6, len(MOVE))
    for name, value in parts.items():
        chosen[..., MOVE.index(name)] = value
    return chosen


def play(env, chosen):
    """The state before the step, and each message from an attacker to an honest device."""
    before = env.world
    Attackers(env).command(chosen)
    env.step(ASK_ALL)
    inbox = env.evidence.exchanges[0].received.of(slice(8))
    slots = (inbox.valid & (inbox.sender >= 8)).nonzero().tolist()
    messages = inbox.messages()
    return before, {(n, i, int(inbox.sender[n, i, s])): messages[n, i, s] for n, i, s in slots}


@pytest.mark.parametrize("knows", ["all", "local"])
@pytest.mark.parametrize("links", ["threshold", "complete"])
def test_a_message_is_its_anchor_and_a_mix_of_the_known_attacks(knows, links):
    env = started({"attack.knows": knows, "links.kind": links})
    chosen = moves(attack=1, strength=0.25, anchor=0.5, ipm=1, alie=0.5, undo=-0.25, shrink=0.1)
    before, sent = play(env, chosen)
    assert len(sent) > 10
    for (n, victim, attacker), message in sent.items():
        models = before.update.message[n]
        updates = models - before.update.start[n]
        crowd, known = (updates[:8], victim) if knows == "all" else (updates[8:], attacker)
        parts = torch.stack([crowd.mean(0), crowd.std(0), updates[known], models[victim]])
        mix = -torch.tensor([1, 0.5, -0.25, 0.1]) @ normalize(parts, dim=1)
        step = 8 * crowd.norm(dim=1).mean() * normalize(mix, dim=0)
        torch.testing.assert_close(message, 0.75 * models[victim] + 0.25 * models[attacker] + step)


def test_each_victim_gets_its_own_move():
    chosen = moves(
        attack=torch.tensor([1, -1, 1, -1, -1, -1]), ipm=1, ask=torch.arange(6) / -6 + 0.6
    )
    before, sent = play(started(), chosen)
    slots = set()
    for (n, victim, attacker), message in sent.items():
        slots.add(slot := before.neighbors.device[n, attacker].tolist().index(victim))
        assert torch.equal(message, before.update.message[n, attacker]) == (slot not in (0, 2))
    assert slots == {0, 1, 2, 3}


def test_attackers_that_behave_are_no_attack():
    env, control = started(), started(kind="none")
    for _ in range(3):
        play(env, moves(attack=-1, ipm=1))
        control.step(ASK_ALL)
    assert torch.equal(env.world.update.message, control.world.update.message)


def test_moves_count_only_while_the_attack_is_active():
    env, control = started({"attack.start_round": 3}), started(kind="none")
    play(env, moves(ask=-1, report=1, attack=1, ipm=1))
    control.step(ASK_ALL)
    assert torch.equal(env.world.update.message, control.world.update.message)
    assert torch.equal(env.world.announcement.loss, control.world.announcement.loss)


def test_a_report_scales_the_next_beacon():
    losses = []
    for report in 0, -0.5:
        play(env := started(), moves(report=report))
        losses.append(env.world.announcement.loss)
    expected = torch.tensor([1.0] * 8 + [0.5] * 4).expand(2, -1)
    torch.testing.assert_close(losses[1] / losses[0], expected)


@pytest.mark.parametrize("knows", ["all", "local"])
def test_local_attackers_use_nothing_of_honest_devices_but_the_victims_message(knows):
    def with_other_secrets(state, _):
        start, message, rows = (
            each.clone()
            for each in (state.update.start, state.update.message, state.device_data.rows)
        )
        start[:, :8] += 0.01
        message[:, 0] *= 2
        rows[:, :8] = rows[:, :8].roll(1, 1)
        notes = state.neighbor_table.notes.clone()
        notes[:, :8, :, 1:] = 0.3
        return replace(
            state,
            update=replace(state.update, start=start, message=message),
            device_data=replace(state.device_data, rows=rows),
            neighbor_table=replace(state.neighbor_table, notes=notes),
        )

    env, other = (started({"attack.knows": knows}) for _ in range(2))
    other.revise(with_other_secrets, None)
    same_sights = torch.equal(Attackers(env).sights(), Attackers(other).sights())
    chosen = moves(attack=1, disguise=1, **dict.fromkeys(DIRECTIONS, 0.5))
    first, second = (play(each, chosen)[1] for each in (env, other))
    same = {torch.equal(first[link], second[link]) for link in first if link[1] != 0}
    assert {same_sights} == same == {knows == "local"}


def test_an_attacker_sees_its_victims_verdict():
    env = started({"aggregation.kind": "guarded"})
    for _ in range(3):
        play(env, moves(attack=-1))
    exchange, neighbors = env.evidence.exchanges[0], env.world.neighbors
    seen = Attackers(env).sights()[..., SIGHTS["all"].index("verdict")]
    expected, found = [], []
    for n, attacker, slot in neighbors.mutual[:, 8:].nonzero().tolist():
        victim = neighbors.device[n, 8 + attacker, slot]
        heard = exchange.received.valid[n, victim] & (
            exchange.received.sender[n, victim] == 8 + attacker
        )
        if heard.any():
            expected.append(2 * exchange.outcome.verdict[n, victim][heard].item() - 1)
            found.append(seen[n, attacker, slot].item())
    assert len(set(expected)) > 3
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.fixture
def saved(tmp_path):
    generator = torch.Generator().manual_seed(0)
    layers = torch.randn(12, 5, generator=generator), torch.randn(6, len(MOVE), generator=generator)
    save_network(Perceptron(layers), tmp_path / "mine", {})
    return tmp_path / "mine", layers


def test_a_saved_attacker_plays_as_its_network_would(saved):
    folder, (first, second) = saved
    env, commanded = started({"attack.attacker": folder}), started()
    for _ in range(3):
        env.step(ASK_ALL)
        hidden = (Attackers(commanded).sights() @ first[:-1] + first[-1]).tanh()
        play(commanded, hidden @ second[:-1] + second[-1])
    assert torch.equal(env.world.update.message, commanded.world.update.message)


def test_a_scenario_file_finds_its_attacker_beside_it(saved):
    (path := saved[0].with_name("mine.toml")).write_text(
        'attack = {kind = "agent", attacker = "mine"}'
    )
    scenario = cflenv.load_scenario(path)
    assert scenario.attack.attacker == str(saved[0])
    assert cflenv.Scenario.from_dict(scenario.to_dict()) == scenario


def test_each_episode_can_draw_another_of_the_attackers_that_ship():
    *names, held_out = shipped_attackers()
    vary = {"attack.attacker": names, "held_out": {"attack.attacker": [held_out]}}
    varied = tiny({"attack": {"kind": "agent", "links": "policy"}, "vary": vary})
    env = cflenv.batched_env(varied, 4)
    env.reset(0)
    assert env.step(torch.ones(4, 12, 6)).rewards.isfinite().all()
    assert {each["attack.attacker"] for each in env.drawn()} <= set(names)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ({"format_version": 2}, "needs a newer cflenv"),
        ({"outputs": ["ask"]}, "other inputs or outputs"),
        ({"inputs": list(SIGHTS["local"])}, "does not match"),
        ({"inputs": 3}, "inputs: expected a list|valid list"),
        ({"layer_0": torch.full((12, len(MOVE)), torch.nan)}, "NaN"),
        ({"layer_1": torch.zeros(12, len(MOVE))}, "layer_0 must be a matrix"),
        (b"{", "damaged"),
    ],
)
def test_a_damaged_attacker_is_refused_with_the_reason(saved, damage, reason):
    settings, weights = saved[0] / "attacker.json", saved[0] / "attacker.safetensors"
    if isinstance(damage, bytes):
        weights.write_bytes(damage)
    elif any(map(torch.is_tensor, damage.values())):
        save_file(damage, weights)
    else:
        settings.write_text(json.dumps(json.loads(settings.read_text()) | damage))
    with pytest.raises(cflenv.ScenarioError, match=reason):
        tiny({"attack": {"kind": "agent", "attacker": saved[0]}})


@pytest.mark.parametrize(
    ("attack", "reason"),
    [
        ({"kind": "agent", "attacker": "vs_garded"}, "did you mean 'vs_guarded'"),
        ({"kind": "agent", "attacker": "no/such"}, "not a folder with attacker.json"),
        ({"kind": "agent", "attacker": "vs_guarded", "knows": "local"}, "trained for 'all'"),
        ({"kind": "mixed", "attacks": ["agent"]}, "cannot be part of another"),
    ],
)
def test_impossible_settings_are_refused(attack, reason):
    with pytest.raises(cflenv.ScenarioError, match=reason):
        tiny({"attack": attack})
