import gzip
import struct

import numpy as np
import pytest
from scenarios import tiny

import cflenv
from cflenv.learning.partitions import Dirichlet, Iid, Shards

LABELS = np.repeat(np.arange(10), 1000)


def class_shares(partition, num_devices):
    samples = partition(LABELS, num_devices, np.random.default_rng(0))
    return samples, np.stack(
        [np.bincount(row, minlength=10) for row in LABELS[samples]]
    ) / samples.shape[1]


@pytest.mark.parametrize("kind", [Iid, Dirichlet, Shards])
def test_devices_share_no_sample_while_there_are_enough(kind):
    samples, _ = class_shares(kind(samples_per_device=100), 10)
    assert len(np.unique(samples)) == 1000


@pytest.mark.parametrize("alpha", [0.01, 0.5, 10])
def test_dirichlet_shares_have_the_closed_form_variance(alpha):
    _, shares = class_shares(Dirichlet(alpha=alpha, samples_per_device=500), 400)
    expected = 0.1 * 0.9 * (500 + 10 * alpha) / (1 + 10 * alpha) / 500
    assert shares.var() == pytest.approx(expected, rel=0.1)


def test_shards_hold_few_classes_and_cover_them_all_evenly():
    _, shares = class_shares(Shards(), 10)
    assert (shares > 0).sum(1).max() == 2
    assert shares.sum(0) == pytest.approx(np.ones(10))


def write_idx(folder, compress):
    generator = np.random.default_rng(0)
    for split, count in (("train", 60), ("t10k", 9)):
        images = generator.integers(0, 256, (count, 8, 8), dtype=np.uint8)
        for name, values in (
            ("images-idx3", images),
            ("labels-idx1", np.arange(count, dtype=np.uint8) % 3),
        ):
            content = (
                struct.pack(f">{1 + values.ndim}I", 0x800 + values.ndim, *values.shape)
                + values.tobytes()
            )
            path = folder / f"{split}-{name}-ubyte{'.gz' * compress}"
            path.write_bytes(gzip.compress(content) if compress else content)
    return images


@pytest.mark.parametrize("compress", [False, True])
def test_a_folder_of_idx_files_is_read(compress, tmp_path):
    images = write_idx(tmp_path, compress)
    scenario = tiny({"data": {"source": tmp_path, "downsample": 1}, "privacy.kind": "none"})
    task = cflenv.batched_env(scenario).simulation.devices.task
    np.testing.assert_allclose(task.test.inputs, images.reshape(9, 64) / 255, atol=1e-6)
    assert task.test.targets.argmax(-1).tolist() == [0, 1, 2] * 3

    cut = next(tmp_path.glob("train-images*"))
    cut.write_bytes(cut.read_bytes()[:-20])
    with pytest.raises(ValueError, match="train-images"):
        cflenv.batched_env(scenario)
