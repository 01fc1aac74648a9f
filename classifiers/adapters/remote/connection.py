"""HTTP requests to one inference server: authentication, TLS, timeouts and retries."""

import os
import ssl
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from spikegate.networks import ErrorResponse, parse_message
from spikegate.utils import (
    FileFormatError,
    ModelError,
    ModelUnavailableError,
    ParameterError,
    escape_control_characters,
    read_token,
    require_extras,
    to_microseconds,
    validate_token,
)

with require_extras("RemoteClassifier"):
    import httpx

MAX_RESPONSE_BYTES = 256 * 2**20

_TRANSIENT_STATUSES = {429, 502, 503, 504}
_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.1, 5.0
_MAX_QUOTED_CHARACTERS = 300


@dataclass(frozen=True)
class ConnectionConfig:
    """The settings of a `Connection`, as in `RemoteClassifier`. They hold no secret, so they can be pickled."""

    timeout: str
    retries: int
    token_file: str | os.PathLike[str] | None = None
    token_variable: str | None = None
    ca_file: str | os.PathLike[str] | None = None
    needs_token: bool = False


class Connection:
    """A thread-safe pool of connections. Its pickle omits the token, which is read again from its source.

    Args:
        config: The settings.
        token: The token, if it is neither in `config.token_file` nor in `config.token_variable`.

    Raises:
        ParameterError: If the token is invalid or missing, or `config.ca_file` has no certificate.
    """

    def __init__(self, config: ConnectionConfig, token: str | None = None) -> None:
        self._config = config
        self._timeout_seconds = to_microseconds(config.timeout, "timeout") / 1e6
        self._token = _resolve_token(config, token)
        authorization = {"authorization": f"Bearer {self._token}"} if self._token else {}
        # A redirect, or a proxy that the environment names, would send the token or the samples to another host.
        self._client = httpx.Client(
            headers={"accept-encoding": "identity", **authorization},
            timeout=self._timeout_seconds,
            verify=_create_tls_context(config.ca_file),
            follow_redirects=False,
            trust_env=False,
        )
        weakref.finalize(self, self._client.close)

    def send_request(
        self, url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> tuple[bytes, Mapping[str, str]]:
        """Send a POST with `body`, or else a GET, and return the response's body and headers.

        Raises:
            ModelUnavailableError: If every attempt times out, cannot connect or finds the server overloaded.
            ModelError: If the server refuses the request.
        """
        for attempt in range(self._config.retries + 1):
            if attempt:
                time.sleep(min(_FIRST_RETRY_SECONDS * 2 ** (attempt - 1), _MAX_RETRY_SECONDS))
            try:
                response, content = self._send_attempt(url, body, headers)
            except httpx.TransportError as error:
                reason = f"{type(error).__name__}: {self._quote_text(str(error))}"
                continue
            if response.status_code == 200:
                return content, response.headers
            if response.status_code not in _TRANSIENT_STATUSES:
                raise ModelError(f"{url} responded with {self._describe_refusal(response, content)}", "url", url)
            reason = f"status {response.status_code}"
        message = f"{url} is unavailable ({reason}; attempts: {attempt + 1}, timeout: {self._config.timeout})"
        raise ModelUnavailableError(message, "url", url)

    def is_reachable(self, url: str) -> bool:
        """Return whether one GET of `url` succeeds."""
        try:
            return self._send_attempt(url, None, None)[0].status_code == 200
        except httpx.TransportError, ModelError:
            return False

    def _send_attempt(
        self, url: str, body: bytes | None, headers: Mapping[str, str] | None
    ) -> tuple[httpx.Response, bytes]:
        # The client's timeout applies to each read, so it does not bound a response that arrives slowly.
        deadline, content = time.monotonic() + self._timeout_seconds, bytearray()
        with self._client.stream("GET" if body is None else "POST", url, content=body, headers=headers) as response:
            for chunk in response.iter_raw():
                content += chunk
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("timed out")
                if len(content) > MAX_RESPONSE_BYTES:
                    raise ModelError(f"the response of {url} exceeds {MAX_RESPONSE_BYTES:,} bytes; lower batch_size")
        return response, bytes(content)

    def _describe_refusal(self, response: httpx.Response, content: bytes) -> str:
        description = f"status {response.status_code}"
        with suppress(FileFormatError):
            description += f": {self._quote_text(parse_message(ErrorResponse, content).error)}"
        if response.status_code in (401, 403):
            description += f"; {'check the' if self._token else 'supply a'} bearer token"
        if response.is_redirect:
            description += "; redirects are not followed, so use the final URL"
        return description

    def _quote_text(self, text: str) -> str:
        """Return a server's `text`, shortened, and without the token in case the server echoed it."""
        redacted = text.replace(self._token, "[token]") if self._token else text
        return escape_control_characters(redacted[:_MAX_QUOTED_CHARACTERS])

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self._config,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def _resolve_token(config: ConnectionConfig, token: str | None) -> str | None:
    if token is not None:
        return validate_token(token, "token")
    token = read_token(config.token_file, config.token_variable)
    if token is None and config.token_variable is not None:
        message = f"the environment variable {config.token_variable} is not set; export the model's token in it"
        raise ParameterError(message, "token_variable", config.token_variable)
    if token is None and config.needs_token:
        message = "a pickled RemoteClassifier omits token=; use token_file= or token_variable= for other processes"
        raise ParameterError(message, "token")
    return token


def _create_tls_context(ca_file: str | os.PathLike[str] | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=None if ca_file is None else Path(ca_file).expanduser())
    except OSError as error:
        message = f"ca_file must be a file of PEM certificates; got {str(ca_file)!r}: {error.strerror}"
        raise ParameterError(message, "ca_file", ca_file) from None
