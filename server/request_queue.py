"""Admission of requests: bounded memory for their bodies, and a bounded queue for the worker threads."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from spikegate.networks import JSON_LENGTH_HEADER
from spikegate.server.config import ServerConfig
from spikegate.utils import LimitError

# The memory for all bodies together, as a multiple of `max_body_bytes`.
_BUFFERED_BODY_COUNT = 8
# A body of up to this size is received even if stalled uploads have exhausted that memory.
_EXEMPT_BODY_BYTES = 256 * 2**10
# A thread that waits for a remote model uses no core.
_MIN_PROXY_THREADS = 16


class RequestQueue:
    """Receives bodies on the event loop, and processes them on threads. Only one event loop may use it.

    A request joins the queue only when its body is complete, so a slow client occupies no slot and no thread.

    Args:
        config: The limits.
        is_proxy: Whether the gateway queries a remote model.

    Attributes:
        length: The number of requests that are queued or running.
    """

    def __init__(self, config: ServerConfig, is_proxy: bool) -> None:
        thread_count = config.threads or max(os.process_cpu_count() or 1, _MIN_PROXY_THREADS if is_proxy else 1)
        self.length = 0
        self._capacity = thread_count + config.max_queued_requests
        self._max_body_bytes, self._max_json_bytes = config.max_body_bytes, config.max_json_bytes
        self._buffered_bytes = 0
        self._executor = ThreadPoolExecutor(thread_count, "spikegate-server")

    async def process_request(
        self, request: Request, create_response: Callable[[bytes], Response], has_json: bool
    ) -> Response:
        """Return the result of `create_response` for the body of `request`, which starts with JSON if `has_json`.

        Raises:
            LimitError: If the body or its JSON is too large.
            HTTPException: If the queue or the memory for bodies is full, or the body was not delivered.
        """
        headers = request.headers
        declared_size = _parse_length(headers.get("content-length")) or 0
        json_size = _parse_length(headers.get(JSON_LENGTH_HEADER)) if has_json else 0
        self._check_capacity(declared_size, json_size)
        chunks, size = [], 0
        try:
            async for chunk in request.stream():
                chunks.append(chunk)
                size += len(chunk)
                self._buffered_bytes += len(chunk)
                self._check_capacity(size, json_size)
            # uvicorn discards the body of an upgrade request, and an empty camera file would be a valid recording.
            if not size and "upgrade" in headers:
                raise HTTPException(400, "the Upgrade header is not supported; set the client to HTTP/1.1")
            body = b"".join(chunks)
            chunks.clear()
            self.length += 1
            try:
                return await asyncio.get_running_loop().run_in_executor(self._executor, create_response, body)
            finally:
                self.length -= 1
        finally:
            self._buffered_bytes -= size

    def _check_capacity(self, body_size: int, json_size: int | None) -> None:
        """Raise an error if a body cannot be admitted. With `json_size=None`, all of it is JSON."""
        if body_size > self._max_body_bytes:
            raise LimitError(f"the body exceeds the limit of {self._max_body_bytes:,} bytes")
        if (body_size if json_size is None else json_size) > self._max_json_bytes:
            raise LimitError(f"the JSON exceeds the limit of {self._max_json_bytes:,} bytes; send a binary tensor")
        is_memory_full = self._buffered_bytes > _BUFFERED_BODY_COUNT * self._max_body_bytes
        if self.length >= self._capacity or (is_memory_full and body_size > _EXEMPT_BODY_BYTES):
            raise HTTPException(503, "the request queue is full; retry later", {"retry-after": "1"})


def _parse_length(header_value: str | None) -> int | None:
    return int(header_value) if header_value and header_value.isdecimal() and len(header_value) < 20 else None
