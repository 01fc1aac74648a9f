"""The server's process: its socket, uvicorn and signals."""

import logging
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

import uvicorn

from spikegate.server.app import create_app
from spikegate.server.config import ServerConfig
from spikegate.server.http_protocol import LimitedHttpProtocol
from spikegate.server.service import GatewayService
from spikegate.utils import Keyword, ParameterError, to_microseconds

# Longer than the usual 60 s of load balancers, which would otherwise reuse a connection as it closes.
_KEEP_ALIVE_SECONDS = 75
_SHUTDOWN_SECONDS = 60

_logger = logging.getLogger("spikegate.server")


def run_server(create_service: Callable[[], GatewayService]) -> None:
    """Serve until SIGTERM or SIGINT, and then finish the requests in progress. SIGHUP reloads the service.

    Call it on the main thread, which receives the signals.

    Args:
        create_service: Returns the service. A SIGHUP during this call causes a reload after it.

    Raises:
        OSError: If the address cannot be bound.
        ParameterError: If the TLS certificate or key is invalid.
    """
    # `SimpleQueue.put` is reentrant, so a signal handler may call it. False stops the thread.
    reload_requests = SimpleQueue[bool]()

    def process_reloads(service: GatewayService) -> None:
        while reload_requests.get():
            service.reload()

    with _install_signal_handlers({"SIGHUP": lambda *_: reload_requests.put(True)}):
        service = create_service()
        threading.Thread(target=process_reloads, args=(service,), name="spikegate-reload").start()
        try:
            _serve_until_shutdown(service)
        finally:
            reload_requests.put(False)


def _serve_until_shutdown(service: GatewayService) -> None:
    server = create_server(service)

    def request_shutdown(*_: Any) -> None:
        server.should_exit = True

    # uvicorn raises the signal again after its shutdown, which by default would give a non-zero exit status.
    handlers = {"SIGTERM": request_shutdown, "SIGINT": request_shutdown}
    with _install_signal_handlers(handlers), bind_socket(service.config) as listener:
        host, port = listener.getsockname()[:2]
        url = f"{'https' if server.config.ssl else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        _logger.info("listening", extra={"fields": {"url": url, "model": service.name}})
        server.run([listener])
    _logger.info("stopped")


def create_server(service: GatewayService) -> uvicorn.Server:
    """Return a uvicorn server for `service` that has not started.

    Raises:
        ParameterError: If the TLS certificate or key is invalid.
    """
    config = service.config
    protocol: Any = partial(LimitedHttpProtocol, timeout_seconds=to_microseconds(config.request_timeout) / 1e6)
    uvicorn_config = uvicorn.Config(
        create_app(service),
        http=protocol,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        ssl_certfile=config.tls_certificate,
        ssl_keyfile=config.tls_key,
    )
    try:
        uvicorn_config.load()
    except OSError as error:
        raise ParameterError(
            t"{Keyword('tls_certificate', str(config.tls_certificate))} must be a PEM certificate whose private key "
            t"is in that file or in {Keyword('tls_key')}: {error.strerror}",
            "tls_certificate",
            config.tls_certificate,
        ) from None
    return uvicorn.Server(uvicorn_config)


def bind_socket(config: ServerConfig) -> socket.socket:
    """Return a socket that listens at the address in `config`."""
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    listener = socket.create_server((config.host, config.port), family=family)
    # Connections inherit this. Without it, a response's body waits up to 40 ms for the acknowledgment of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


@contextmanager
def _install_signal_handlers(handlers: dict[str, Callable[..., None]]) -> Iterator[None]:
    # Windows has no SIGHUP.
    previous = {
        number: signal.signal(number, handlers[number.name]) for number in signal.Signals if number.name in handlers
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
