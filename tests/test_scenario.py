from pathlib import Path

import numpy as np
import pytest
from pydantic.json_schema import GenerateJsonSchema

import cflenv
from cflenv.common.settings import Settings
from cflenv.scenario import presets


@pytest.mark.parametrize("name", presets())
def test_a_saved_preset_loads_as_it_was(name, tmp_path):
    scenario = cflenv.load_scenario(name)
    scenario.save(tmp_path / "saved.toml")
    assert cflenv.load_scenario(tmp_path / "saved.toml") == scenario


def test_a_file_need_give_only_what_differs_from_small(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes(
        b'\xef\xbb\xbf[attack]\r\nreported_loss = true\r\n[data]\r\nsource = "idx"\r\n'
    )
    expected = cflenv.load_scenario("small", {"data.source": tmp_path / "idx"})
    assert cflenv.load_scenario(path) == expected


@pytest.mark.parametrize("order", [1, -1])
def test_a_new_kind_keeps_only_the_shared_settings(order):
    before = cflenv.load_scenario("small", {"learner": {"batch_size": 5, "prior_precision": 3}})
    after = before.override(
        dict([("learner.kind", "sgd"), ("learner.learning_rate", 0.7)][::order])
    )
    assert after.learner == cflenv.Learner.build(
        {"kind": "sgd", "batch_size": 5, "learning_rate": 0.7}
    )
    assert before.override({"learner.kind": "bayes"}) == before


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"network.num_honst": 3}, "network: unknown key 'num_honst'; did you mean 'num_honest'"),
        ({"netwrk.num_honest": 3}, "unknown key 'netwrk'; did you mean 'network'"),
        ({"attack.kind": "randm"}, "attack: unknown kind 'randm'; did you mean 'random'"),
        ({"attack": "random"}, "set attack.kind"),
        ({"network.num_honest": 0}, "network.num_honest: .* 1, got 0"),
        ({"network.num_honest": True}, "num_honest takes a number, got True"),
        ({"learner.batch_size": -1}, "learner.batch_size: .*got -1"),
        ({"radio.noise_w": float("nan")}, "radio.noise_w: .*finite"),
        ({"network.num_curious": 9}, r"num_curious \(9\) exceeds num_honest \(8\)"),
        ({"links": {"kind": "graph", "edges": [[0, 12]]}}, "from 0 to 11"),
        ({"links.kind": "graph"}, "links.edges: a value is required"),
        ({"num_rounds.x": 5}, "num_rounds.x"),
        ({"num_honest": 3}, "did you mean 'network.num_honest'"),
        (
            {"learner.learning_rate": 1},
            "'bayes' has no key 'learning_rate'; kinds that do: adam, sgd",
        ),
        ({"model.hidden": 32}, "model.hidden: expected a list in brackets"),
        ({"model.hidden": [8, 10**6]}, "model.hidden.1: the limit is 100,000, got 1000000"),
        ({"model.hidden": [1] * 33}, "model.hidden: the limit is 32 entries"),
        ({"radio.num_bands": 10**30}, "radio.num_bands: the limit is 1,000,000,000"),
        ({"radio.noise_w": 1e-300}, "radio.noise_w: must be at least 1e-30"),
        ({"reward.delay_weight": 1e300}, r"reward.delay_weight: the limit is 1e\+30"),
        (
            {"attack": {"kind": "adaptive", "payload": {"kind": "alie", "num_trials": 101}}},
            "attack.payload.num_trials: the limit is 100",
        ),
    ],
)
def test_a_bad_setting_is_named(overrides, cause):
    with pytest.raises(cflenv.ScenarioError, match=cause):
        cflenv.load_scenario("small", overrides)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"format_version = 2", "newer"),
        (b"format_version = '1'", "whole number"),
        (b"", "no settings"),
        (b"[network]\nnum_honest = ", "bad.toml: .*(line 2|end of document)"),
        ("num_rounds = 3".encode("utf-16"), "UTF-8"),
        (b"a = " + b"[" * 5000, "bad.toml: .*recursion"),
        (b"#" * 10_000_001, "bad.toml: holds 10,000,001 bytes, past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(content, cause, tmp_path):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(cflenv.ScenarioError, match=cause):
        cflenv.load_scenario(tmp_path / "bad.toml")


@pytest.mark.parametrize(
    "text",
    [
        'attack.kind = "mine"',
        'attack.kind = "mine:Evil"',
        'attack.kind = "mine.py:Evil"',
        'model = { kind = "module", module = "mine.net" }',
        'plugins = ["mine.py"]',
    ],
)
def test_a_file_never_runs_code_that_it_names(text, here, monkeypatch):
    monkeypatch.syspath_prepend(here)
    (here / "mine.py").write_text("open('ran', 'w').close()")
    (here / "named.toml").write_text(text)
    with pytest.raises(cflenv.ScenarioError):
        cflenv.load_scenario("named.toml")
    assert not (here / "ran").exists()


def test_every_number_of_a_built_in_setting_has_a_limit():
    def unbounded(schema):
        if isinstance(schema, list):
            return any(map(unbounded, schema))
        if not isinstance(schema, dict):
            return False
        is_number = schema.get("type") in ("integer", "number") and "enum" not in schema
        return (is_number and "maximum" not in schema) or unbounded(list(schema.values()))

    sections = [each for _, each in cflenv.Scenario() if isinstance(each, Settings)]
    kinds = [kind for each in sections for kind in getattr(each, "kinds", {0: type(each)}).values()]
    for kind in kinds:
        if kind.__module__.startswith("cflenv."):
            assert not unbounded(kind.model_json_schema(schema_generator=AnyClass)), kind


class AnyClass(GenerateJsonSchema):
    ignored_warning_kinds = frozenset({"non-serializable-default"})

    def is_instance_schema(self, schema):
        return {}


@pytest.mark.parametrize(
    ("kind", "key", "limit"),
    [
        ("sgd", "learner.local_steps", 10_000),
        ("geometric_median", "aggregation.num_steps", 10_000),
        ("shards", "partition.shards_per_device", 10_000),
        ("regression", "data.dimension", 10_000),
        ("regression", "data.adaptation_size", 10_000),
        ("ipm", "attack.num_trials", 100),
        ("adaptive", "attack.num_trials", 100),
        ("dlg", "privacy.restarts", 100),
        ("dlg", "privacy.iterations", 100_000),
    ],
)
def test_a_limit_is_the_one_in_the_manual(kind, key, limit):
    rows = (Path(__file__).parents[1] / "docs/scenarios.md").read_text("utf-8").splitlines()
    assert any(f"`{key}`" in row and f"| {limit:,} |" in row for row in rows)
    scenario = cflenv.load_scenario("small", {f"{key.split('.')[0]}.kind": kind, key: limit})
    with pytest.raises(cflenv.ScenarioError, match=f"{key}: the limit is {limit:,}"):
        scenario.override({key: limit + 1})


@pytest.mark.parametrize(
    "overrides",
    [
        {"network.num_curious": True},
        {"radio.bandwidth_hz": True},
        {"power.battery_j": np.True_},
        {"model.hidden": [4, True]},
        {"mobility": {"kind": "static", "positions_m": [[0, False]]}},
        {"learner": {"kind": "meta", "adaptation_rate": True}},
        {"links": {"kind": "graph", "edges": [[0, True]]}},
        {"attack": {"kind": "mixed", "attacks": [{"kind": "ipm", "strength": True}]}},
    ],
    ids=str,
)
def test_true_is_no_number(overrides):
    with pytest.raises(cflenv.ScenarioError, match="takes a number"):
        cflenv.load_scenario("small", overrides)


def test_a_part_is_not_silently_replaced_by_a_kind_beside_it():
    with pytest.raises(cflenv.ScenarioError, match="given both"):
        cflenv.load_scenario("small", {"model.kind": "linear", "model": cflenv.Scenario().model})


def test_a_dict_is_a_scenario():
    for name in presets():
        assert cflenv.load_scenario(cflenv.load_scenario(name).to_dict()) == cflenv.load_scenario(
            name
        )
    env = cflenv.sb3_env({"network.num_honest": 3, "attack": {"kind": "ipm"}})
    assert (env.num_envs, env.batched.scenario.attack.kind) == (3, "ipm")
    with pytest.raises(
        cflenv.ScenarioError, match="a path, a dict, a Scenario or a list of them, got 16"
    ):
        cflenv.sb3_env(16)


def test_a_users_kind_cannot_replace_a_built_in_one():
    with pytest.raises(TypeError, match="'mean' is taken"):

        class Mean(cflenv.Rule):
            def __call__(self, own, inbox, context, memory): ...


@pytest.mark.parametrize(
    ("overrides", "num_networks"),
    [
        ({"model.hidden": [10**5] * 3}, 1),
        ({"learner.batch_size": 10**9}, 1),
        ({}, 10**9),
        # In these the messages and the batches fit, but not what is computed from them.
        ({"data.kind": "regression", "model.hidden": [10**5], "learner.batch_size": 10**6}, 1),
        ({"model": {"kind": "cnn", "channels": [512, 512]}, "learner.batch_size": 10**4}, 1),
        ({"data": {"kind": "regression", "dimension": 5000, "adaptation_size": 10**4}}, 100),
    ],
)
def test_what_cannot_fit_in_memory_is_refused_with_the_estimate(overrides, num_networks):
    with pytest.raises(MemoryError, match=r"need about [\d,.]+ GB"):
        cflenv.batched_env(cflenv.load_scenario("small", overrides), num_networks)
