import numpy as np
import pytest
import torch
from network_helpers import random_for

import cflenv
from cflenv.experiments import train
from cflenv.policies.differences import differences
from cflenv.policies.shipped import nearest_preset, tuned_for

SPELLED_OUT = {"data.validation_size": 100, "partition.samples_per_device": 500}


@pytest.mark.parametrize("name", ["small", "private", "vehicular", "meta", "city"])
def test_a_file_that_spells_out_what_a_preset_leaves_unset_is_that_preset(name):
    preset = cflenv.load_scenario(name)
    older = preset.override(
        SPELLED_OUT | {"radio.bandwidth_hz": 41_775 if name == "meta" else 83_550}
    )
    assert differences(older, preset) == differences(preset, older) == {}
    assert nearest_preset(older) == name
    assert differences(tuned_for("trust", older), preset) == {}


@pytest.mark.parametrize("key", SPELLED_OUT)
def test_another_value_is_a_difference_from_both_sides(key):
    small = cflenv.load_scenario("small")
    assert differences(small.override({key: 50}), small) == {key: 50}
    assert differences(small, small.override({key: 50})) == {key: None}


@pytest.mark.parametrize(
    ("class_sizes", "kind", "different"),
    [
        ([3100, 3100], "iid", set()),
        ([3000, 3000], "iid", {"partition.samples_per_device"}),
        ([4600, 4600], "dirichlet", set()),
        ([600, 600], "shards", {"partition.samples_per_device"}),
        ([6200, 30], "iid", {"data.validation_size"}),
    ],
)
def test_a_value_differs_from_unset_where_it_deals_other_rows(
    tmp_path, class_sizes, kind, different
):
    labels = np.repeat([0, 1], class_sizes)
    rows = np.arange(len(labels), dtype=float)[:, None]
    np.savez(tmp_path / "a.npz", x_train=rows, y_train=labels, x_test=rows, y_test=labels)
    settings = {"data.source": tmp_path / "a.npz", "partition.kind": kind, "privacy.kind": "none"}
    unset = cflenv.load_scenario("small", settings)

    def dealt(scenario):
        task = scenario.data.load(torch.device("cpu"))
        shares = task.deal(scenario.partition, 12, random_for(1))
        return task.draw(shares, random_for(1), "batch", 12, 500).inputs, task.validation.inputs

    for key, value in SPELLED_OUT.items():
        given = unset.override({key: value})
        assert all(map(torch.equal, dealt(given), dealt(unset), strict=True)) == (
            key not in different
        )
    assert differences(unset.override(SPELLED_OUT), unset).keys() == different


def test_other_data_is_not_loaded_to_be_compared():
    absent = cflenv.load_scenario("small", {"data.source": "absent.npz", "privacy.kind": "none"})
    assert "data.source" in differences(absent, cflenv.load_scenario("city"))


def test_a_run_that_spells_the_values_out_resumes_without_them(tmp_path):
    unset = cflenv.load_scenario("small", {"num_rounds": 2})
    options = {"steps": 32, "num_networks": 1, "ppo_settings": {"n_steps": 2, "batch_size": 16}}

    def stop(row):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(unset.override(SPELLED_OUT), tmp_path / "run", **options, report=stop)
    rows = []
    train(unset, tmp_path / "run", **options, report=rows.append)
    assert [row["steps"] for row in rows] == [32]
