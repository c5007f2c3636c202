"""The data sets that are known by name, and fetched once."""

import os
from dataclasses import dataclass
from pathlib import Path

CACHE_VARIABLE = "CFLENV_DATA"


@dataclass(frozen=True)
class Download:
    mirrors: tuple[str, ...]
    checksums: dict[str, str]  # by file name


DOWNLOADS = {
    "mnist": Download(
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        {
            "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion_mnist": Download(
        (
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        {
            "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "cifar10": Download(
        ("https://www.cs.toronto.edu/~kriz/", "https://cave.cs.toronto.edu/kriz/"),
        {
            "cifar-10-binary.tar.gz": (
                "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
            )
        },
    ),
}


class DownloadError(OSError):
    """No mirror gave a file with the right checksum."""


def cache_folder() -> Path:
    # Most scenarios keep nothing, and should not wait for this import.
    import pooch

    return Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("cflenv")).expanduser()


def fetch(name: str) -> Path:
    """The folder that holds a data set's files, each downloaded if it is missing or damaged.

    A file takes its place in the cache only once its checksum is right.
    """
    import pooch

    download = DOWNLOADS[name]
    folder = cache_folder() / name
    for file_name, checksum in download.checksums.items():
        failures = []
        for mirror in download.mirrors:
            try:
                pooch.retrieve(mirror + file_name, checksum, file_name, folder, progressbar=True)
                break
            except (OSError, ValueError) as error:
                failures.append(f"\n  {mirror}: {error}")
        else:
            raise DownloadError(
                f"could not download {file_name}; put it in {folder}, or set data.source to a "
                f"folder that holds {name}{''.join(failures)}"
            )
    return folder
