"""The built-in policies and suites, and their lookup by name."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.configs.lookup import list_builtin_policies, list_builtin_suites, resolve_config
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = ["list_builtin_policies", "list_builtin_suites", "resolve_config"]
