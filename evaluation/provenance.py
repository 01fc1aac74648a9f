"""The versions of the packages that a result depends on."""

from importlib.metadata import PackageNotFoundError, version

RECORDED_PACKAGES = "spikegate", "numpy", "numba", "onnxruntime", "torch", "spikingjelly"


def get_package_version(package: str) -> str:
    """Return the installed version of `package`, or "unknown"."""
    try:
        return version(package)
    except PackageNotFoundError:
        return "unknown"
