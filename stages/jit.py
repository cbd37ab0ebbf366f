"""How kernels are compiled and cached."""

import os
from collections.abc import Callable
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}


def _use_cache_folder() -> bool:
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("stripscan") / "kernels")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    os.environ["NUMBA_CACHE_DIR"] = numba.config.CACHE_DIR = str(folder)  # type: ignore[attr-defined]
    return os.access(folder, os.W_OK)


_CACHE = _use_cache_folder()


def array(dtype: str, ndim: int, *, writable: bool = False) -> Any:
    """A C-contiguous array type for a signature. The read-only form accepts writable arrays too."""
    return numba.types.Array(getattr(numba.types, dtype), ndim, "C", readonly=not writable)


def kernel(*signatures: Any, **options: Any) -> Callable[[Function], Function]:
    """Compile a function at import, for these signatures alone, so that nothing compiles while steel is passing.

    With no signature it is a helper for other kernels. Kernels that call each other must share a file, because the
    cache does not see an edit to another one.
    """
    options = {"fastmath": FAST_MATH, "error_model": "numpy", "nogil": True, **options}

    def compile_function(function: Function) -> Function:
        compiled: Any = numba.njit(cache=_CACHE and bool(signatures), **options)(function)
        for signature in signatures:
            try:
                compiled.compile(signature)
            except (EOFError, UnpicklingError):  # a damaged cache file
                compiled._cache.flush()
                compiled.compile(signature)
        if signatures:
            compiled.disable_compile()
        return cast(Function, compiled)

    return compile_function
