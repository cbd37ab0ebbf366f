"""How kernels are compiled and cached."""

import inspect
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import caching, event
from numba.core.runtime.nrt import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}


def _use_cache_folder() -> Path | None:
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("stripscan") / "kernels")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    os.environ["NUMBA_CACHE_DIR"] = numba.config.CACHE_DIR = str(folder)  # type: ignore[attr-defined]
    return folder if os.access(folder, os.W_OK) else None


_CACHE = _use_cache_folder()


class _Notice(event.Listener):
    """Says why the first run is slow, once for all its processes."""

    said = False

    def on_start(self, _: object) -> None:
        if _Notice.said:
            return
        _Notice.said = True
        if _CACHE:
            marker = _CACHE / "compiling"
            if marker.exists() and time.time() - marker.stat().st_mtime < 60:
                return
            marker.touch()
        kept = "later runs reuse them" if _CACHE else "set NUMBA_CACHE_DIR to a writable folder to keep them"
        print(f"stripscan: compiling kernels, which takes up to a minute; {kept}", file=sys.stderr)

    def on_end(self, _: object) -> None:
        pass


def _ingredients(function: Callable[..., Any]) -> Iterator[str]:
    """All that is compiled into a kernel: the files of it and of what it calls, and the constants that they name."""
    source = Path(function.__code__.co_filename).stat()
    yield f"{function.__module__} {source.st_mtime} {source.st_size}"
    for name in function.__code__.co_names:
        value: Any = function.__globals__.get(name)
        if isinstance(value, int | float | tuple):
            yield f"{name} {value}"
        elif type(value).__module__.startswith("numba") and inspect.isfunction(callee := inspect.unwrap(value)):
            yield from _ingredients(callee)


_FunctionCache: Any = caching.FunctionCache


class _Cache(_FunctionCache):  # type: ignore[misc]
    """Numba's cache, except that it sees changes in other files, and that damage only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = sorted(set(_ingredients(function)))

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first load its whole compiler, and SciPy: a third of a worker's start-up. Running needs only this.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except (OSError, EOFError, UnpicklingError):
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, data)


def array(dtype: str, ndim: int, *, writable: bool = False, contiguous: bool = True) -> Any:
    """An array type for a signature. The read-only form accepts writable arrays too."""
    return numba.types.Array(getattr(numba.types, dtype), ndim, "C" if contiguous else "A", readonly=not writable)


PIXELS = (array("uint8", 2), array("uint16", 2))  # a band has one or the other


def kernel(*signatures: Any, **options: Any) -> Callable[[Function], Function]:
    """Compile a function at import, for these signatures alone, so that nothing compiles while steel is passing.

    With no signature it is a helper for other kernels. Import a helper by its own name, not through its module, so
    that the cache sees when it changes.
    """
    options = {"fastmath": FAST_MATH, "error_model": "numpy", "nogil": True, **options}

    def compile_function(function: Function) -> Function:
        compiled: Any = numba.njit(**options)(function)
        if _CACHE and signatures:
            compiled._cache = _Cache(function)
        for signature in signatures:
            with event.install_listener("numba:compile", _Notice()):
                compiled.compile(signature)
        if signatures:
            compiled.disable_compile()
        return cast(Function, compiled)

    return compile_function
