"""Exceptions as responses in the protocol's error form."""

import logging

from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from spikegate.server.json_logging import describe_exception
from spikegate.utils import LimitError, ModelError, ModelUnavailableError, SpikegateError

_MAX_MESSAGE_LENGTH = 1000

_logger = logging.getLogger("spikegate.server")


def encode_error(message: str) -> bytes:
    """Return the JSON body of an error response."""
    return to_json({"error": message[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode()})


async def handle_error(request: Request, error: Exception) -> Response:
    """Log `error` and return its response.

    Only the client is told why its request is invalid, since the reason may quote the sample. Only the log has the
    cause of the server's own failure.
    """
    headers, fields = None, {}
    match error:
        case HTTPException():
            status, message, headers = error.status_code, error.detail, error.headers
        case ClientDisconnect():
            status, message = 400, "the body is incomplete"
        case ModelUnavailableError():
            status, message, fields = 503, "the guarded model is unavailable; retry later", {"reason": str(error)}
        case LimitError():
            status, message = 413, str(error)
        case SpikegateError() if not isinstance(error, ModelError):
            status, message = 422, str(error)
        case _:
            status, message = 500, "the model or the gateway failed; see the server's log"
            fields = describe_exception(error)
    _logger.log(
        logging.ERROR if status >= 500 else logging.INFO,
        "request failed",
        extra={"fields": {"status": status, "client": request.client and request.client.host, **fields}},
    )
    return Response(encode_error(message), status, headers, "application/json")
