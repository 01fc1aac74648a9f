"""The server's settings and limits."""

import ipaddress
import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

from pydantic import Field

from spikegate.inputs import MAX_EVENTS, SensorSide
from spikegate.utils import Duration, Flag, Keyword, ParameterError, PositiveInteger, ValidatedFields, read_token

TOKEN_VARIABLE = "SPIKEGATE_TOKEN"
MIN_TOKEN_LENGTH = 16
MAX_HEADER_BYTES = 16 * 2**10


@dataclass(frozen=True, kw_only=True)
class ServerConfig(ValidatedFields):
    """The settings of a `GatewayService`.

    Args:
        host: The address to bind. Any but a loopback address needs a token.
        port: The port to bind, or 0 for any free one.
        token_file: A file that holds the bearer token. By default it is read from `$SPIKEGATE_TOKEN`.
        label_only: Whether `label` is the only output. By default it is, unless both `host` and the client are local.
        tls_certificate: A PEM certificate chain, to serve https.
        tls_key: Its PEM private key, if that is in another file.
        width: The sensor's width, for a gateway without a calibration.
        height: Likewise, its height.
        threads: The number of requests that are classified at once. By default one per core, and with a remote
            model at least 16.
        max_queued_requests: The number of further requests that may wait for a thread.
        max_body_bytes: The size limit of a body, both before and after decompression.
        max_json_bytes: The size limit of a body's JSON, which takes far more memory to parse than binary data.
        max_events: The limit on a recording's event count.
        request_timeout: The time limit for receiving a request.

    Raises:
        ParameterError: If a value is invalid.
    """

    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    token_file: str | os.PathLike[str] | None = None
    label_only: Flag | None = None
    tls_certificate: str | os.PathLike[str] | None = None
    tls_key: str | os.PathLike[str] | None = None
    width: SensorSide | None = None
    height: SensorSide | None = None
    threads: PositiveInteger | None = None
    max_queued_requests: PositiveInteger = 64
    max_body_bytes: PositiveInteger = 32 * 2**20
    max_json_bytes: PositiveInteger = 8 * 2**20
    max_events: Annotated[int, Field(ge=1, le=MAX_EVENTS)] = 1_000_000
    request_timeout: Duration = "30s"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tls_key is not None and self.tls_certificate is None:
            raise ParameterError(t"{Keyword('tls_key')} needs {Keyword('tls_certificate')}", "tls_certificate")

    def read_token(self) -> str | None:
        """Return the token that clients must send, or `None` if a loopback server has none.

        Raises:
            ParameterError: If the token is too short, or is missing although `host` is not a loopback address.
        """
        token = read_token(self.token_file, TOKEN_VARIABLE)
        if token is None and not is_loopback(self.host):
            raise ParameterError(
                t"{Keyword('host', self.host)} is not a loopback address, so it needs a bearer token; "
                t"set ${TOKEN_VARIABLE} or {Keyword('token_file')}",
                "host",
                self.host,
            )
        if token is not None and len(token) < MIN_TOKEN_LENGTH:
            message = f"the token must have at least {MIN_TOKEN_LENGTH} characters, as from `openssl rand -hex 32`"
            raise ParameterError(message, "token")
        return token

    def is_label_only(self, is_local_client: bool) -> bool:
        """Return whether a client receives only the label."""
        return not (is_local_client and is_loopback(self.host)) if self.label_only is None else self.label_only


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address. No name is resolved."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
