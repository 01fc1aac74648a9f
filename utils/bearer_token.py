"""Bearer tokens from a file or the environment. No error quotes one."""

import os
import re
from pathlib import Path

from spikegate.utils.errors import ParameterError

_MAX_TOKEN_LENGTH = 8192


def read_token(path: str | os.PathLike[str] | None, variable: str | None) -> str | None:
    """Return the token in the file `path` or else in the environment `variable`, or `None` if neither is set.

    Raises:
        OSError: If the file is unreadable.
        ParameterError: If the token is empty or cannot be sent in an HTTP header.
    """
    if path is not None:
        with Path(path).expanduser().open(encoding="utf-8-sig", errors="replace") as file:
            return validate_token(file.read(2 * _MAX_TOKEN_LENGTH), f"the token in {path}")
    if variable is not None and variable in os.environ:
        return validate_token(os.environ[variable], f"the token in ${variable}")
    return None


def validate_token(token: object, description: str) -> str:
    """Return `token` without surrounding whitespace.

    Raises:
        ParameterError: If it is empty or cannot be sent in an HTTP header. The message starts with `description`.
    """
    if not isinstance(token, str) or not re.fullmatch(f"[!-~]{{1,{_MAX_TOKEN_LENGTH}}}", token.strip()):
        message = f"{description} must be 1 to {_MAX_TOKEN_LENGTH} printable ASCII characters without spaces"
        raise ParameterError(message, "token")
    return token.strip()
