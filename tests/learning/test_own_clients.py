import json

import numpy as np
import pytest
import torch

import cflenv
from cflenv.learning.sources import read_dataset

RANDOM = np.random.default_rng(0)
SIZES = [6, 10, 15, 20, 25, 30]
SITE = np.repeat(list("abcdef"), SIZES)
LABEL = RANDOM.integers(2, size=len(SITE))
X = np.column_stack(
    [1000 + 300 * LABEL + RANDOM.integers(99, size=len(SITE)), RANDOM.random(len(SITE)).round(3)]
)
ROWS = [
    [site, f"{a:.0f}", f"{b}", f"{label}"]
    for site, (a, b), label in zip(SITE, X, LABEL, strict=True)
]
HEADER = ["site", "weight", "ratio", "label"]


def text(rows=ROWS, header=HEADER, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in [header, *rows])


def saved(folder, content, name="table.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(folder / name)


def started(source, overrides=None):
    settings = {"data.source": source, "network": {"num_honest": 4, "num_byzantine": 3}}
    settings |= {"privacy.kind": "none", "radio.bandwidth_hz": 1e9, "learner.kind": "sgd"}
    env = cflenv.batched_env(cflenv.load_scenario(settings).override(overrides or {}), 2)
    env.reset(0)
    return env


def assert_same(ours, theirs):
    for name in ("x_train", "y_train", "x_test", "y_test", "clients_train", "clients_test"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


SAVINGS = {
    "Excel": b"\xef\xbb\xbf" + text(end="\r\n").encode(),
    "German Excel": "sep=;\r\n" + text(separator=";").replace(".", ","),
    "old Mac": text(end="\r"),
    "titled": "Wards, by label,,\nExported: today\n\n" + text(),
    "tabs": text(separator="\t"),
    "typed": "\n" + text(header=["Site ", " WEIGHT", "Ratio", "Label"], separator=", ") + "\n \n",
    "quoted thousands": text([[f'"{s}"', f'"{int(a):,}"', b, y] for s, a, b, y in ROWS]),
    "empty columns and rows": text(end=",,\n") + ",,,,,\n",
    "pandas": text(
        [[str(n), *row[:3], row[3] + ".0"] for n, row in enumerate(ROWS)], ["", *HEADER]
    ),
}


@pytest.mark.parametrize("how", SAVINGS)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, how):
    clean = read_dataset(saved(tmp_path, text()))
    assert sorted(np.concatenate([clean.x_train, clean.x_test])[:, 0]) == sorted(X[:, 0])
    assert np.abs(np.bincount(clean.clients_test) - 0.2 * np.array(SIZES)).max() <= 1
    assert_same(read_dataset(saved(tmp_path, SAVINGS[how])), clean)


def with_cell(column, value):
    return text([*ROWS[:3], [*ROWS[3][:column], value, *ROWS[3][column + 1 :]], *ROWS[4:]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        (text([]), "a header, and no rows"),
        (with_cell(1, "?"), "line 5.*'weight' is '\\?'"),
        (with_cell(2, ""), "line 5.*'ratio'"),
        (with_cell(2, "nan"), "line 5.*'ratio'"),
        (with_cell(3, ""), "line 5.*'label' is empty"),
        (with_cell(0, "a."), "line 5.*'a\\.' here, and 'a' above"),
        (with_cell(3, "0.5"), "line 5.*not a whole number"),
        (with_cell(3, "1,1"), "line 5.*has 5 cells, but the header has 4"),
        (with_cell(0, '"a'), "unexpected end"),
        (text(header=[*HEADER[:3], "outcome"]), r"set data\.label_column"),
        (text(header=["site", "class", "ratio", "label"]), "2 columns could be the label"),
        (text().encode("utf-16"), "save the file as UTF-8"),
        (
            text([[f"n{n}", *row] for n, row in enumerate(ROWS)], ["name", *HEADER]),
            "ignore_columns",
        ),
    ],
    ids=range(14),
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=rf"table\.csv.*{message}"):
        read_dataset(saved(tmp_path, content))


def test_text_becomes_flags_and_a_split_column_is_obeyed(tmp_path):
    rows = [
        [*row, ["Red", "blue", "red"][n % 3], ["Train", "test"][n % 2]]
        for n, row in enumerate(ROWS)
    ]
    data = read_dataset(saved(tmp_path, text(rows, [*HEADER, "color", "split"])))
    np.testing.assert_array_equal(data.y_test, LABEL[1::2])
    assert data.x_train[:3, 2:].tolist() == [[0, 1], [0, 1], [1, 0]]


def test_npz_and_leaf_files_hold_clients_too(tmp_path):
    parts = {"train": slice(0, None, 2), "test": slice(1, None, 2)}
    columns = {"x": X, "y": LABEL, "clients": SITE}
    arrays = {
        f"{name}_{part}": each[parts[part]] for name, each in columns.items() for part in parts
    }
    np.savez(tmp_path / "data.npz", **arrays)
    for part in parts:
        x, y, site = (arrays[f"{name}_{part}"] for name in columns)
        users = {n: {"x": x[site == n].tolist(), "y": y[site == n].tolist()} for n in "abcdef"}
        (tmp_path / "leaf" / part).mkdir(parents=True)
        saved(tmp_path / "leaf" / part, json.dumps({"user_data": users}), "all.json")
    for source in tmp_path / "data.npz", tmp_path / "leaf":
        assert_same(read_dataset(str(source)), cflenv.Dataset(**arrays))
        assert cflenv.load_scenario({"data.source": source}).partition.kind == "given"
    with pytest.raises(ValueError, match="not LEAF's JSON with numbers"):
        read_dataset(
            saved(tmp_path, '{"user_data": {"a": {"x": ["to be"], "y": ["o"]}}}', "a.json")
        )


def test_each_device_is_one_client_and_is_also_tested_on_its_own_data(tmp_path):
    source = saved(tmp_path, text())
    env, data = started(source), read_dataset(source)
    shares, devices = env.world.device_data, env.simulation.devices
    env.step(torch.ones(2, 4, 6))
    owners = []
    for device in range(4):
        rows = shares.rows[1, device, : shares.count[1, device]].numpy()
        (owner,) = set(data.clients_train[rows])
        own = set(np.flatnonzero(data.clients_train == owner)) - set(devices.task.dealer.held_out)
        assert sorted(rows) == sorted(own)
        tested = data.clients_test == owner
        outputs = devices.objective.outputs(
            env.world.update.start[1, device], devices.task.test.inputs[tested]
        )
        accuracy = (outputs.argmax(-1).numpy() == data.y_test[tested]).mean()
        assert env.test()["local_accuracy"][1, device] == pytest.approx(accuracy)
        owners.append(owner)
    assert len(set(owners)) == 4


def test_a_chosen_partition_stays_and_too_few_clients_are_named(tmp_path):
    source = saved(tmp_path, text())
    chosen = cflenv.load_scenario({"data.source": source, "partition.kind": "dirichlet"})
    assert chosen.override({"num_rounds": 3}).partition.kind == "dirichlet"
    with pytest.raises(ValueError, match="has 6 clients, but 8 devices"):
        started(source, {"network.num_honest": 8})
    with pytest.raises(ValueError, match="needs data that names each sample's client"):
        started("digits", {"partition.kind": "given"})


def test_vectors_are_standardized_by_the_training_data_alone():
    data = cflenv.Dataset(X[:80], LABEL[:80], X[80:], LABEL[80:])
    scaled, raw = (
        started(data, {"data.standardize": each}).simulation.devices.task for each in (None, False)
    )
    expected = (X[80:] - X[:80].mean(0)) / X[:80].std(0)
    np.testing.assert_allclose(scaled.test.inputs, expected, atol=1e-4)
    np.testing.assert_allclose(raw.test.inputs, X[80:], rtol=1e-6)


@pytest.mark.parametrize("own_share", [None, 0.5])
def test_averaging_by_samples_believes_what_attackers_claim(tmp_path, own_share):
    rule = {"weighting": "samples", "self_weight": own_share}
    env = started(saved(tmp_path, text()), {"aggregation": rule, "attack.reported_samples": 10})
    sizes = env.world.device_data.count[0] * torch.tensor([1.0] * 4 + [10.0] * 3)
    env.step(torch.ones(2, 4, 6))
    (exchange,) = env.evidence.exchanges
    heard = torch.cat([exchange.own[0, :1], exchange.received.messages()[0, 0]])
    weights = torch.cat([sizes[:1], sizes[exchange.received.sender[0, 0]]])
    if own_share:
        weights[0] = weights[1:].sum()
    torch.testing.assert_close(exchange.outcome.model[0, 0], weights @ heard / weights.sum())
