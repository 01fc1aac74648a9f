"""Exceptions as one-line messages and exit statuses."""

import os
import shlex
import sysconfig
import traceback
from collections.abc import Mapping
from enum import IntEnum

from spikegate.cli.console import print_diagnostic
from spikegate.utils import Keyword, SpikegateError

TRACEBACK_VARIABLE = "SPIKEGATE_TRACEBACK"
# The library's keywords whose options have other names. `--step` is the model's time step.
OPTION_NAMES = {"step": "frame_step", "output": "model_output", "encoding": "steps", "per_hour": "alarms_per_hour"}
# The fix for a library error that names no keyword, by the error's parameter and value.
_HINTS = {
    ("samples", "images"): "; --steps alone bins events, so add --direct-coding or --rate-coding bernoulli",
    ("samples", "events"): "; for recordings, omit --direct-coding and --rate-coding",
}


class ExitStatus(IntEnum):
    """The non-zero exit statuses. They differ so that a script can tell a weak gateway from an error."""

    INVALID_INPUT = 1
    USAGE_ERROR = 2
    UNMET_REQUIREMENT = 3


def format_option(keyword: Keyword, option_names: Mapping[str, str] = OPTION_NAMES) -> str:
    """Return `keyword` as a command-line option, such as `--time-unit` or `--window 300ms`."""
    name = option_names.get(keyword.name, keyword.name).replace("_", "-")
    if keyword.example is False:
        return f"--no-{name}"
    has_value = keyword.example is not None and keyword.example is not True and keyword.name != "encoding"
    return f"--{name} {shlex.quote(str(keyword.example))}" if has_value else f"--{name}"


def report_error(error: Exception) -> ExitStatus:
    """Print `error` on one line of standard error, and return its exit status."""
    if os.environ.get(TRACEBACK_VARIABLE):
        for line in "".join(traceback.format_exception(error)).splitlines():
            print_diagnostic(line)
    status = ExitStatus.INVALID_INPUT
    match error:
        case SpikegateError():
            hint = _HINTS.get((error.parameter or "", error.value), "") if isinstance(error.value, str) else ""
            message = error.format_message(format_option) + hint
        case OSError() if error.filename and error.strerror:
            message = f"{error.filename}: {error.strerror}"
        case ImportError() | OSError():
            message = str(error)
        # The class of a usage error is click's or typer's own, depending on the version of typer.
        case object(format_message=format_usage_error):
            message, status = f"{format_usage_error()} (see --help)", ExitStatus.USAGE_ERROR
        case _:
            message = f"{type(error).__name__}{_locate_error(error)}: {error} ({TRACEBACK_VARIABLE}=1 shows details)"
    print_diagnostic(" ".join(["error:", *message.split()]))
    return status


def _locate_error(error: Exception) -> str:
    """Return the innermost line of the user's own code that `error` passed through, or "" if there is none."""
    for frame, line_number in reversed(list(traceback.walk_tb(error.__traceback__))):
        file_name, module_name = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
        is_library = file_name.startswith(("<", sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")))
        if not is_library and module_name.partition(".")[0] != "spikegate":
            return f" in {file_name}, line {line_number}"
    return ""
