"""Which requests are accepted."""

import hashlib
import hmac
import re

from starlette.exceptions import HTTPException
from starlette.requests import Request

from spikegate.server.config import TOKEN_VARIABLE, is_loopback

_AUTHORITY_PATTERN = re.compile(r"(?:https?://)?(?:\[(.+)\]|([^:]+))(?::\d+)?")
_PROXY_HEADERS = {b"forwarded", b"x-forwarded-for", b"x-real-ip"}


def is_local_request(request: Request) -> bool:
    """Return whether `request` comes from this machine, and not through a proxy or from another site's web page."""
    if request.client is None or not is_loopback(request.client.host):
        return False
    for name, value in request.scope["headers"]:
        if name in _PROXY_HEADERS:
            return False
        if name in (b"host", b"origin"):
            match = _AUTHORITY_PATTERN.fullmatch(value.decode("latin-1"))
            if not match or not is_loopback(match[1] or match[2]):
                return False
    return True


def authorize_request(request: Request, token: bytes | None, is_local: bool) -> None:
    """Raise an `HTTPException` unless `request` has the bearer `token` or, without one, `is_local`."""
    if token is None:
        if not is_local:
            raise HTTPException(
                403, f"this server has no token, so it accepts only local requests; set ${TOKEN_VARIABLE}"
            )
        return
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    # Digests have equal lengths, so the time does not reveal the token's length either.
    digests = (hashlib.sha256(value).digest() for value in (credentials.strip().encode("latin-1"), token))
    if not hmac.compare_digest(*digests) or scheme.lower() != "bearer":
        message = "a valid bearer token is required in the Authorization header"
        raise HTTPException(401, message, {"www-authenticate": "Bearer"})
