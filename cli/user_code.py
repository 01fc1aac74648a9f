"""Import the Python code that the command line names, and no other file beside it.

The code's directory is not added to `sys.path`: a library's later import of `h5py`, or of an optional package that is
not installed, would then run any file of that name in a directory of untrusted data.
"""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from operator import attrgetter
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from spikegate.utils import ParameterError


def import_modules(names: Sequence[str] | None) -> None:
    """Import each of `names`: a `.py` file, or a module in the working directory or the environment."""
    for name in names or ():
        _import_module(name)


def import_attribute(reference: str) -> Any:
    """Return the object that `module:attribute` names. With a trailing `()`, return the result of calling it.

    Raises:
        ParameterError: If the module has no such attribute.
    """
    module_name, _, attribute_name = reference.rpartition(":")
    module = _import_module(module_name)
    try:
        attribute = attrgetter(attribute_name.removesuffix("()"))(module)
    except AttributeError as error:
        message = f"cannot load {reference}: {error}; name a variable of that module, or a factory followed by ()"
        raise ParameterError(message, "model", reference) from error
    return attribute() if attribute_name.endswith("()") else attribute


class _SiblingFinder:
    """The last finder on `sys.meta_path`. It finds a module in the directory of the user's code that imports it."""

    def __init__(self) -> None:
        self.directories: dict[str, str] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        frame: FrameType | None = sys._getframe(1)
        while frame and _get_package_name(frame) in ("importlib", "_frozen_importlib"):
            frame = frame.f_back
        directory = self.directories.get(_get_package_name(frame)) if frame and path is None else None
        if directory is None or (spec := PathFinder.find_spec(name, [directory])) is None:
            return None
        self.directories[name] = directory
        return spec


_finder = _SiblingFinder()


def _get_package_name(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]


def _import_module(name: str) -> ModuleType:
    if name.endswith(".py"):
        path = Path(name).resolve(strict=True)
        name = path.stem.replace(".", "_")
        # A file such as `random.py` must not replace the module that libraries import by that name.
        while (other_spec := importlib.util.find_spec(name)) and other_spec.origin != str(path):
            name += "_"
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        return _execute_spec(spec, path.parent)
    package_name = name.partition(".")[0]
    spec = PathFinder.find_spec(package_name, [str(Path.cwd())])
    # A directory without `__init__.py` has no origin, and yields to an installed package, as it does in Python.
    if spec and package_name not in sys.modules and (spec.origin or not importlib.util.find_spec(package_name)):
        _execute_spec(spec, Path.cwd())
    return importlib.import_module(name)


def _execute_spec(spec: ModuleSpec, directory: Path) -> ModuleType:
    if spec.name in sys.modules:
        return sys.modules[spec.name]
    if _finder not in sys.meta_path:
        sys.meta_path.append(_finder)
    _finder.directories[spec.name] = str(directory)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    assert spec.loader is not None
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise
    return module
