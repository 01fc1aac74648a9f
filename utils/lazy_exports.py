"""Package interfaces that import each name on first use, so that serving never imports torch."""

import ast
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from spikegate.utils.optional_dependencies import require_extras


def export_lazily(package_name: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for a package, from the imports in its `if TYPE_CHECKING` block.

    That block is then the one list of exports that type checkers, import-linter and the interpreter all read.
    """
    namespace = vars(sys.modules[package_name])
    origins = {
        alias.name: node.module
        for block in ast.parse(Path(namespace["__file__"]).read_bytes()).body
        if isinstance(block, ast.If)
        for node in block.body
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
    }

    def import_attribute(name: str) -> Any:
        if name not in origins:
            raise AttributeError(f"module {package_name!r} has no attribute {name!r}")
        with require_extras(name):
            namespace[name] = getattr(import_module(origins[name]), name)
        return namespace[name]

    return import_attribute, lambda: sorted({*namespace, *origins})
