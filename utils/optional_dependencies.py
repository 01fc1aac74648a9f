"""Errors for optional dependencies that are not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

_EXTRA_MODULES = {
    "calibration": "torch spikingjelly sklearn scipy onnx onnxscript foolbox eagerpy matplotlib jinja2 platformdirs",
    "files": "flatbuffers h5py lz4 PIL",
    "nir": "nir",
    "ray": "ray",
    "serve": "httptools httpx prometheus_client starlette uvicorn",
}


@contextmanager
def require_extras(feature: str) -> Iterator[None]:
    """Make a `ModuleNotFoundError` in the block name the extra that `feature` needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        for extra, modules in _EXTRA_MODULES.items():
            if error.name in modules.split():
                message = f"{feature} needs {error.name}; install it with: pip install 'spikegate[{extra}]'"
                raise ModuleNotFoundError(message, name=error.name) from None
        raise
