"""General utilities, independent of events, models and policies."""

from typing import TYPE_CHECKING

from spikegate.utils.lazy_exports import export_lazily

if TYPE_CHECKING:
    from spikegate.utils.arithmetic import divide_rounding_up
    from spikegate.utils.atomic_write import write_atomically
    from spikegate.utils.bearer_token import read_token, validate_token
    from spikegate.utils.durations import MAX_TIME, Duration, format_duration, to_microseconds
    from spikegate.utils.errors import (
        BundleError,
        FileFormatError,
        Keyword,
        LimitError,
        ModelError,
        ModelUnavailableError,
        ParameterError,
        SensorSizeError,
        SpikegateError,
        format_unknown_name,
    )
    from spikegate.utils.jit import compile_kernel, initialize_numba_without_scipy
    from spikegate.utils.optional_dependencies import require_extras
    from spikegate.utils.registry import NAME_PATTERN, Registry
    from spikegate.utils.terminal import escape_control_characters
    from spikegate.utils.validation import (
        Flag,
        Fraction,
        NonNegativeInteger,
        PositiveInteger,
        ValidatedFields,
        is_constraint,
        validate_arguments,
        validate_value,
    )
    from spikegate.utils.yaml_document import MAX_YAML_BYTES, Document, DocumentError, StrictModel
    from spikegate.utils.yaml_parser import KeyPath, parse_scalar
else:
    __getattr__, __dir__ = export_lazily(__name__)

__all__ = [
    "MAX_TIME",
    "MAX_YAML_BYTES",
    "NAME_PATTERN",
    "BundleError",
    "Document",
    "DocumentError",
    "Duration",
    "FileFormatError",
    "Flag",
    "Fraction",
    "KeyPath",
    "Keyword",
    "LimitError",
    "ModelError",
    "ModelUnavailableError",
    "NonNegativeInteger",
    "ParameterError",
    "PositiveInteger",
    "Registry",
    "SensorSizeError",
    "SpikegateError",
    "StrictModel",
    "ValidatedFields",
    "compile_kernel",
    "divide_rounding_up",
    "escape_control_characters",
    "export_lazily",
    "format_duration",
    "format_unknown_name",
    "initialize_numba_without_scipy",
    "is_constraint",
    "parse_scalar",
    "read_token",
    "require_extras",
    "to_microseconds",
    "validate_arguments",
    "validate_token",
    "validate_value",
    "write_atomically",
]
