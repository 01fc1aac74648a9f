"""The `spikegate` command."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.cli.app import main
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = ["main"]
