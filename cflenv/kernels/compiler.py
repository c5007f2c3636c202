"""How kernels are compiled, and when their cached machine code is renewed."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

# Machine code holds its callees and constants, but Numba watches only the function's own file.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_SOURCES_DIGEST = hashlib.sha256(_SOURCES).digest()
_PLACES = caching.UserProvidedCacheLocator, caching.InTreeCacheLocator, caching.UserWideCacheLocator


class PackageLocator:
    """Keeps the cache where Numba would, and renews it when any file of this package changes."""

    @staticmethod
    def from_function(function: Callable[..., Any], path: str) -> Any:
        for place in _PLACES:
            if locator := place.from_function(function, path):
                locator.get_source_stamp = lambda: _SOURCES_DIGEST
                return locator
        return None


def compiled(function: Callable[..., Any]) -> Any:
    """Compiles a function when it is first called, and keeps the result on disk."""
    # Reordering sums lets loops vectorize; NaN and infinity keep their meaning.
    options = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "nogil": True}
    # The setting is the whole process's, and is read only while a function is decorated.
    usual_locators = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{PackageLocator.__name__}"
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        return numba.njit(function, **options)
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = usual_locators
