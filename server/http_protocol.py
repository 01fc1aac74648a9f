"""The limits that an ASGI application cannot enforce, because they apply before it receives a request."""

import asyncio
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from spikegate.server.config import MAX_HEADER_BYTES
from spikegate.server.errors import encode_error


class LimitedHttpProtocol(HttpToolsProtocol):
    """uvicorn's protocol, which by itself buffers headers of any size and waits for a request indefinitely.

    Args:
        timeout_seconds: The time limit for receiving one request.
    """

    def __init__(self, *args: Any, timeout_seconds: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._timeout_seconds = timeout_seconds
        self._timer: asyncio.TimerHandle | None = None
        # The bytes received since the parser last delivered a complete header section or a part of a body.
        self._pending_bytes = 0
        self._is_receiving = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._pending_bytes += len(data)
        super().data_received(data)
        # Blank lines between requests cancel uvicorn's keep-alive timer, but begin no message.
        if self._pending_bytes and self._timer is None:
            self._start_timer()
        if self._pending_bytes > MAX_HEADER_BYTES:
            self._refuse_request(413, f"the headers exceed the limit of {MAX_HEADER_BYTES:,} bytes")

    def on_message_begin(self) -> None:
        self._is_receiving = True
        self._start_timer()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._pending_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._pending_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_receiving = False
        # If the response preceded the end of the request, uvicorn's keep-alive timer is no longer running.
        if not self.cycle.response_complete:
            self._cancel_timer()
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse_request(400, "the request is not valid HTTP")

    def _start_timer(self) -> None:
        self._cancel_timer()
        self._timer = self.loop.call_later(self._timeout_seconds, self._handle_timeout)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _handle_timeout(self) -> None:
        is_answered = self.cycle is not None and self.cycle.scope is self.scope and self.cycle.response_started
        if self._is_receiving and not is_answered:
            self._refuse_request(408, f"the request did not arrive within {self._timeout_seconds:g} s")
        self.transport.close()

    def _refuse_request(self, status: int, message: str) -> None:
        if not self.transport.is_closing():
            body = encode_error(message)
            head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nconnection: close\r\n"
            head += f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
            self.transport.write(head.encode() + body)
            self.transport.close()
