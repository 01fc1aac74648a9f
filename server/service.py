"""The served gateway, and its replacement while requests are in progress."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from spikegate.gateway import Counters, Gateway
from spikegate.server.config import ServerConfig
from spikegate.server.json_logging import describe_exception
from spikegate.server.tensors import ModelSignature
from spikegate.utils import ParameterError, SpikegateError

# A count of `Counters`, by field name and by route or kind, which is "" for a plain count.
type Totals = Counter[tuple[str, str]]

_logger = logging.getLogger("spikegate.server")


@dataclass(eq=False)
class Deployment:
    """Everything that one load produced. A request uses one deployment throughout."""

    gateway: Gateway
    signature: ModelSignature
    token: bytes | None = field(repr=False)
    request_count: int = 0


class GatewayService:
    """A gateway to serve, with its name and settings. It is thread-safe.

    Args:
        load_gateway: Returns the gateway. It is called now, and by each `reload`.
        name: The model's name in URLs.
        config: The settings and limits.

    Attributes:
        deployment: The deployment that serves new requests.
        reload_counts: The number of reloads by result: "success" or "failure".

    Raises:
        ParameterError: If `name` is invalid, or `config` lacks a token or does not fit the gateway.
    """

    def __init__(self, load_gateway: Callable[[], Gateway], name: str, config: ServerConfig | None = None) -> None:
        if not isinstance(name, str) or not name.strip(".") or "/" in name or not name.isprintable():
            raise ParameterError(f"name must be one segment of a URL's path; got {name!r}", "name", name)
        self.name, self.config = name, config or ServerConfig()
        self.reload_counts = {"success": 0, "failure": 0}
        self._load_gateway = load_gateway
        self._lock, self._reload_lock = threading.Lock(), threading.Lock()
        self._replaced: list[Deployment] = []
        self._finished_totals: Totals = Counter()
        self.deployment = self._load_deployment()

    def reload(self) -> bool:
        """Load the gateway and the token again, and return whether that succeeded. If not, the old ones stay."""
        with self._reload_lock:
            try:
                deployment = self._load_deployment()
            except Exception as error:  # The user's model may raise anything.
                self.reload_counts["failure"] += 1
                is_expected = isinstance(error, SpikegateError | OSError)
                fields = {"reason": str(error)} if is_expected else describe_exception(error)
                _logger.error("reload failed; the old gateway still serves", extra={"fields": fields})
                return False
            with self._lock:
                if deployment.gateway is not self.deployment.gateway:
                    self._replaced.append(self.deployment)
                self.deployment = deployment
                self._release_finished()
            self.reload_counts["success"] += 1
            _logger.info("reloaded")
            return True

    @contextmanager
    def acquire_deployment(self) -> Iterator[Deployment]:
        """Yield the current deployment. Its verdicts in the block are counted even if it is replaced meanwhile."""
        with self._lock:
            deployment = self.deployment
            deployment.request_count += 1
        try:
            yield deployment
        finally:
            with self._lock:
                deployment.request_count -= 1
                self._release_finished()

    def get_totals(self) -> Totals:
        """Return the counts of all gateways since the service started."""
        with self._lock:
            totals = self._finished_totals.copy()
            for deployment in (*self._replaced, self.deployment):
                totals.update(_to_totals(deployment.gateway.counters))
            return totals

    def _load_deployment(self) -> Deployment:
        token = self.config.read_token()
        gateway = self._load_gateway()
        return Deployment(gateway, ModelSignature.from_gateway(gateway, self.config), token.encode() if token else None)

    def _release_finished(self) -> None:
        for deployment in [deployment for deployment in self._replaced if not deployment.request_count]:
            self._finished_totals.update(_to_totals(deployment.gateway.counters))
            self._replaced.remove(deployment)


def _to_totals(counters: Counters) -> Totals:
    totals = Counter({(name, ""): getattr(counters, name) for name in ("inputs", "undecided", "changed")})
    for name in ("routes", "kinds"):
        totals.update({(name, key): count for key, count in getattr(counters, name).items()})
    return totals
