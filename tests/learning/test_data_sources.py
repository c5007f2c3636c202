import contextlib
import gzip
import hashlib
import io
import struct
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import cflenv
from cflenv.learning import downloads, sources
from cflenv.learning.dataset import Dataset
from cflenv.learning.sources import read_dataset

IMAGES = np.random.default_rng(0).integers(256, size=(12, 6, 6), dtype=np.uint8)
COLORS = np.random.default_rng(1).integers(256, size=(12, 3, 32, 32), dtype=np.uint8)
LABELS = np.arange(12, dtype=np.uint8) % 3


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


IDX_FILES = {
    f"{split}-{part}-idx{array.ndim}-ubyte.gz": gzip.compress(idx(array[:count]), mtime=0)
    for split, count in (("train", 12), ("t10k", 4))
    for part, array in (("images", IMAGES), ("labels", LABELS))
}
CIFAR_FILES = {
    name: np.c_[LABELS, COLORS.reshape(12, -1)][2 * number : 2 * number + 2].tobytes()
    for number, name in enumerate([*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"])
}


def tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


NPZ = npz(X_train=IMAGES, y_train=LABELS, X_test=IMAGES[:4], y_test=LABELS[:4])


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return str(folder)


@pytest.mark.parametrize("layout", ["gz", "plain", "unpacked by a browser", "npz"])
def test_files_give_back_their_images(tmp_path, layout):
    plain = {name: gzip.decompress(content) for name, content in IDX_FILES.items()}
    files = {
        "gz": IDX_FILES,
        "plain": {name[:-3].replace("-idx", ".idx"): content for name, content in plain.items()},
        "unpacked by a browser": plain,
        "npz": {"set.npz": NPZ},
    }[layout]
    data = read_dataset(write(tmp_path, files) + ("/set.npz" if layout == "npz" else ""))
    assert np.array_equal(data.x_train[:, 0], IMAGES)
    assert np.array_equal(data.y_test, LABELS[:4])


def four_files(prefix, images, labels):
    """``images`` and ``labels`` are each the end of a name, and the content."""
    return {
        f"{prefix}-{split}-{ending}": content
        for split in ("train", "test")
        for ending, content in (images, labels)
    }


def emnist(split, labels):
    images = "images-idx3-ubyte.gz", gzip.compress(idx(IMAGES.transpose(0, 2, 1)))
    files = four_files(f"emnist-{split}", images, ("labels-idx1-ubyte", idx(labels)))
    return files | {f"emnist-{split}-mapping.txt": b"1 65 97\n"}


# QMNIST has eight integers for each image, of which the class is the first.
QMNIST_LABELS = np.r_[0xC02, 12, 8, np.c_[LABELS, np.full((12, 7), 2578)].ravel()].astype(">i4")


@pytest.mark.parametrize(
    "files",
    [
        emnist("letters", LABELS + 1),
        four_files(
            "qmnist",
            ("images-idx3-ubyte", idx(IMAGES)),
            ("labels-idx2-int.gz", gzip.compress(QMNIST_LABELS.tobytes())),
        ),
        four_files("kmnist", ("imgs.npz", npz(arr_0=IMAGES)), ("labels.npz", npz(arr_0=LABELS))),
    ],
)
def test_sets_like_mnist_are_found_and_stand_upright(tmp_path, files):
    data = read_dataset(write(tmp_path, files | {f"._{max(files)}": b"left by macOS"}))
    assert np.array_equal(data.x_train[:, 0], IMAGES)
    assert np.array_equal(data.y_test, LABELS)
    (tmp_path / max(files)).unlink()
    with pytest.raises(FileNotFoundError, match=f"has no {max(files).partition('labels')[0]}lab"):
        read_dataset(str(tmp_path))


def test_one_of_several_sets_in_a_folder_is_chosen_by_a_file(tmp_path):
    folder = write(tmp_path, emnist("letters", LABELS + 1) | emnist("digits", LABELS % 2))
    with pytest.raises(ValueError, match=r"several data sets.*emnist-digits-.*emnist-letters-"):
        read_dataset(folder)
    for split, classes in (("letters", [1, 2, 3]), ("digits", [0, 1])):
        data = read_dataset(f"{folder}/emnist-{split}-train-images-idx3-ubyte.gz")
        assert data.classes.tolist() == classes


def test_a_whole_set_may_be_named_like_a_part_of_one(tmp_path):
    data = read_dataset(write(tmp_path, {"my_train_images.npz": NPZ}) + "/my_train_images.npz")
    assert np.array_equal(data.x_train[:, 0], IMAGES)


@pytest.mark.parametrize("files", [CIFAR_FILES, {"cifar-10-binary.tar.gz": tar(CIFAR_FILES)}])
def test_cifar_keeps_its_colors_through_to_a_step(tmp_path, files):
    settings = {"data.source": write(tmp_path, files), "data.validation_size": 3}
    env = cflenv.batched_env(cflenv.load_scenario("small", settings | {"privacy.kind": "none"}))
    env.reset(0)
    task = env.simulation.devices.task
    assert task.input_shape == (3, 16, 16)
    blue = task.test.inputs[1].view(3, 16, 16)[2, 0, 0].item()
    assert blue == pytest.approx(COLORS[11, 2, :2, :2].mean() / 255)
    assert env.step(torch.ones(1, 8, 6)).rewards.isfinite().all()


def test_arrays_may_have_channels_last_or_be_vectors_with_any_labels():
    last = np.moveaxis(COLORS, 1, 3)
    assert np.array_equal(Dataset(last, LABELS[:, None], last, LABELS).x_test, COLORS)
    vectors = Dataset(torch.eye(3) * 7, [-1, 1, 5.0], np.eye(3), [5, 5, 1])
    data = cflenv.load_scenario(
        {"data": {"source": vectors, "validation_size": 1, "standardize": False}}
    ).data
    task = data.load(torch.device("cpu"))
    assert (task.input_shape, task.num_outputs, task.train.inputs.max()) == ((3,), 3, 7)
    assert task.test.targets.argmax(-1).tolist() == [2, 2, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_train": np.eye(3)[LABELS]}, "y_train must hold one label for each of 12"),
        ({"y_test": LABELS / 2}, "whole numbers or strings"),
        ({"x_test": IMAGES[:, :5]}, r"\(1, 6, 6\) in x_train but \(1, 5, 6\)"),
        ({"x_test": IMAGES / 255 - 0.5}, "scale both alike"),
        ({"x_train": IMAGES * np.nan}, "x_train holds NaN"),
        ({"x_train": LABELS}, "a vector or an image"),
        ({"y_train": LABELS * 0, "y_test": LABELS * 0}, "two classes"),
        ({"y_train": LABELS.astype(object)}, "allow_pickle"),
        ({"y_test": None}, "no array y_test"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(tmp_path, change, message):
    arrays = {"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES, "y_test": LABELS} | change
    content = npz(**{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(ValueError, match=rf"bad\.npz.*{message}"):
        read_dataset(write(tmp_path, {"bad.npz": content}) + "/bad.npz")


@pytest.mark.parametrize(
    "files", [IDX_FILES, CIFAR_FILES, {"set.tar.gz": tar(CIFAR_FILES)}, {"set.npz": NPZ}]
)
def test_each_format_has_the_limit_on_size(tmp_path, monkeypatch, files):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", IMAGES.size - 1)
    source = write(tmp_path, files) + (f"/{min(files)}" if len(files) == 1 else "")
    with pytest.raises(ValueError, match="past the limit of 431"):
        read_dataset(source)


@pytest.mark.parametrize("shape", [b"(12, 6, 6", b"(9999999999999,)"])
def test_an_array_with_a_false_header_is_named(tmp_path, shape):
    with zipfile.ZipFile(io.BytesIO(NPZ)) as good, zipfile.ZipFile(tmp_path / "a.npz", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, good.read(name).replace(b"(12, 6, 6), }      ", shape + b", }"))
    with pytest.raises(ValueError, match=r"a\.npz"):
        read_dataset(str(tmp_path / "a.npz"))


def test_a_wrong_name_or_the_pickled_cifar_gets_a_hint(tmp_path):
    with pytest.raises(FileNotFoundError, match="did you mean 'fashion_mnist'"):
        read_dataset(str(tmp_path / "fashion-mnist"))
    with pytest.raises(ValueError, match="only the binary version"):
        read_dataset(write(tmp_path, {"data_batch_1": b"\x80\x02"}))


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["set.npz", "set.tar.gz", "train-images-idx3-ubyte.gz"]),
    st.floats(0, 1),
    st.none() | st.binary(min_size=1, max_size=4),
)
def test_a_cut_or_corrupted_file_loads_or_is_named_in_an_error(tmp_path, name, where, patch):
    files = IDX_FILES | {"set.npz": NPZ, "set.tar.gz": tar(CIFAR_FILES)}
    content, at = files[name], int(where * len(files[name]))
    files[name] = content[:at] + (patch + content[at + len(patch) :] if patch else b"")
    source = write(tmp_path, files) + (f"/{name}" if name.startswith("set") else "")
    try:
        outcome = read_dataset(source)
    except ValueError as error:
        outcome = str(error)
    assert isinstance(outcome, Dataset) or name in outcome


@pytest.fixture
def mirrors(tmp_path, monkeypatch):
    """Points ``mnist`` at folders of a loopback server. Returns the list of requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            _, mirror, name = self.path.split("/")
            requests.append(mirror)
            content = IDX_FILES[name]
            self.send_response(404 if mirror == "gone" else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write({"cut": content[:9], "wrong": content[::-1]}.get(mirror, content))

        def log_message(self, *args):
            pass

    def use(*names):
        urls = tuple(f"http://127.0.0.1:{server.server_port}/{name}/" for name in names)
        sums = {name: hashlib.sha256(content).hexdigest() for name, content in IDX_FILES.items()}
        monkeypatch.setitem(downloads.DOWNLOADS, "mnist", downloads.Download(urls, sums))
        return requests

    monkeypatch.setenv("CFLENV_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield use
        server.shutdown()


def test_a_download_tries_each_mirror_happens_once_and_mends_its_cache(mirrors, tmp_path, capsys):
    requests = mirrors("gone", "wrong", "cut", "good")
    assert np.array_equal(read_dataset("mnist").x_train[:, 0], IMAGES)
    assert requests == ["gone", "wrong", "cut", "good"] * 4
    assert "100%" in capsys.readouterr().err
    requests.clear()
    read_dataset("mnist")
    assert not requests
    (tmp_path / "mnist" / "t10k-labels-idx1-ubyte.gz").write_bytes(b"damaged")
    assert np.array_equal(read_dataset("mnist").y_test, LABELS[:4])
    assert requests.count("good") == 1


def test_a_failed_download_leaves_nothing_and_says_what_to_do(mirrors, tmp_path):
    mirrors("gone", "wrong", "cut")
    with pytest.raises(downloads.DownloadError, match=r"(?s)put it in .*404.*does not match"):
        read_dataset("mnist")
    assert not list((tmp_path / "mnist").iterdir())
