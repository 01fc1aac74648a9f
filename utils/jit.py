"""The decorator that compiles every numba kernel."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

_BLAS_MODULE = "scipy.linalg.cython_blas"


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a `numba.njit` decorator that releases the GIL, and caches machine code if a directory is writable.

    Args:
        **options: Further options of `numba.njit`.
    """

    def decorate_function(function: Callable[..., Any]) -> Any:
        kernel = numba.njit(nogil=True, **options)(function)
        # numba raises if no cache directory is writable. A shared temporary directory is unsafe: the cache is a pickle.
        with suppress(RuntimeError):
            kernel.enable_caching()
        return kernel

    return decorate_function


def initialize_numba_without_scipy() -> None:
    """Run a first kernel with SciPy's BLAS hidden. Call it only while the process has one thread.

    On its first call numba imports `scipy.linalg`, if installed, which takes a tenth of a short command. It only
    selects the inner product of a compiled `np.convolve`; other linear algebra imports it when it is compiled.
    """
    if _BLAS_MODULE in sys.modules:
        return
    sys.modules[_BLAS_MODULE] = None  # type: ignore[assignment]
    try:
        _run_empty_kernel()
    finally:
        del sys.modules[_BLAS_MODULE]


@compile_kernel()
def _run_empty_kernel() -> None:
    pass
