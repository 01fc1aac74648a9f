"""An HTTP server for a gateway, which implements the Open Inference Protocol (KServe v2)."""

from typing import TYPE_CHECKING

from spikegate.utils import export_lazily

if TYPE_CHECKING:
    from spikegate.server.app import create_app
    from spikegate.server.config import ServerConfig
    from spikegate.server.json_logging import configure_logging
    from spikegate.server.runner import run_server
    from spikegate.server.service import GatewayService
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = ["GatewayService", "ServerConfig", "configure_logging", "create_app", "run_server"]
