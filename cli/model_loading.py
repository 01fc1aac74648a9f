"""Build the classifiers and the gateway that the command line names."""

import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from spikegate import classifiers
from spikegate.classifiers import Classifier
from spikegate.cli.errors import format_option
from spikegate.cli.policy_loading import check_policy_file, is_policy_name, load_policy
from spikegate.cli.user_code import import_attribute
from spikegate.gateway import Gateway
from spikegate.inputs import Binning, DirectCoding, Encoding, RateCoding
from spikegate.utils import Keyword, ParameterError, SpikegateError

# The keywords of adapters and encodings whose options have other names, since commands use those names too.
MODEL_OPTION_NAMES = {"encoding": "steps", "mode": "rate_coding", "seed": "coding_seed"} | {
    name: f"model_{name}"
    for name in ("output", "threads", "token_file", "token_variable", "ca_file", "timeout", "retries")
}


def load_gateway(
    bundle: str, model: Classifier | None, policy: str | None, classifiers: Mapping[str, Classifier], **options: Any
) -> Gateway:
    """Return the gateway of `ModelOptions.load_gateway`, around a `model` and `classifiers` that are already loaded.

    Raises:
        ParameterError: If `policy` is `None`, and the policy file beside `bundle` has edits that are not stored.
    """
    if is_policy_name(bundle):
        options.pop("check_model", None)
        return Gateway(model, load_policy(policy) or bundle, classifiers=classifiers, **options)
    gateway = Gateway.load(bundle, model, load_policy(policy), classifiers, **options)
    if policy is None:
        check_policy_file(Path(bundle), gateway.policy.document)
    return gateway


def load_model(model: str, options: Mapping[str, Any] | None = None) -> Classifier:
    """Return the classifier that `model` names.

    Args:
        model: An ONNX or NIR file, a URL, or `module:attribute` naming an adapter, a torch network or a function.
            With a trailing `()`, the attribute is a factory of one. Only this last form runs code.
        options: The fields of `ModelOptions` that the user set.

    Raises:
        SpikegateError: If `model` cannot be resolved, or its adapter refuses `options`.
    """
    keywords = {option: keyword for keyword, option in MODEL_OPTION_NAMES.items() if keyword != "encoding"}
    settings = {keywords.get(name, name): _parse_value(name, value) for name, value in (options or {}).items()}
    try:
        return _create_adapter(model, settings)
    except SpikegateError as error:
        raise type(error)(error.format_message(_format_model_option), error.parameter, error.value) from error


def _create_adapter(model: str, settings: dict[str, Any]) -> Classifier:
    option_names = list(settings)
    if encoding := _extract_encoding(settings):
        settings["encoding"] = encoding
    source: Any = model
    adapter: type[Classifier]
    if model.lower().startswith(("http://", "https://")):
        adapter = classifiers.RemoteClassifier
    elif (suffix := Path(model).suffix.lower()) in (".onnx", ".nir"):
        Path(model).expanduser().stat()
        adapter = classifiers.OnnxClassifier if suffix == ".onnx" else classifiers.NirClassifier
    elif not all(model.rpartition(":")) or Path(model).exists():
        raise ParameterError(
            t"{Keyword('model', model)} is not an .onnx or .nir file, a URL or module:attribute. Build the network and "
            t"load its weights in a Python file, and name it as in {Keyword('model', 'model.py:net')}",
            "model",
            model,
        )
    elif isinstance(source := import_attribute(model), Classifier):
        if option_names:
            message = t"{model} is an adapter with its own settings; omit the model options, such as "
            raise ParameterError(message + t"{Keyword(option_names[0])}", "model", model)
        return source
    elif isinstance(source, type):
        raise ParameterError(t"{model} is a class; to instantiate it, pass {Keyword('model', model + '()')}", "model")
    else:
        is_torch_module = "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module)
        adapter = classifiers.TorchClassifier if is_torch_module else classifiers.FunctionClassifier
    parameters = inspect.signature(adapter).parameters
    for name in settings.keys() - parameters.keys():
        message = t"{Keyword(name)} does not apply to this model, which is wrapped in {adapter.__name__}; omit it"
        raise ParameterError(message, name, settings[name])
    # An ONNX file may store its encoding.
    has_time_axis = "T" in settings.get("layout", "") and adapter.__name__ != "OnnxClassifier"
    if encoding is None and (has_time_axis or parameters["encoding"].default is inspect.Parameter.empty):
        raise ParameterError(t"the model needs its number of time steps, as in {Keyword('steps', 10)}", "steps")
    return adapter(source, **settings)


def _extract_encoding(settings: dict[str, Any]) -> Encoding | None:
    """Remove the encoding's keywords from `settings`, and return that encoding."""
    steps = settings.pop("steps", None)
    keywords = {
        encoding_class: {name: settings.pop(name) for name in names if name in settings}
        for encoding_class, names in (
            (Binning, inspect.signature(Binning).parameters),
            (RateCoding, inspect.signature(RateCoding).parameters),
            (DirectCoding, ["direct_coding"]),
        )
    }
    selected = {encoding_class: next(iter(values)) for encoding_class, values in keywords.items() if values}
    first_name, second_name, *_ = *selected.values(), None, None
    if first_name and second_name:
        message = t"{Keyword(first_name)} and {Keyword(second_name)} belong to different encodings; pass only one"
        raise ParameterError(message, second_name)
    if steps is None:
        if first_name:
            raise ParameterError(t"{Keyword(first_name)} needs {Keyword('steps')}, the number of time steps", "steps")
        return None
    encoding_class = next(iter(selected), Binning)
    return DirectCoding(steps) if encoding_class is DirectCoding else encoding_class(steps, **keywords[encoding_class])


def _parse_value(option: str, value: Any) -> Any:
    """Convert the text of an option that has several types, or a compound one, to the library's value."""
    match option:
        case "dt" | "model_output":
            with suppress(ValueError):
                return float(value) if option == "dt" else int(value)
        case "normalise":
            try:
                return tuple([float(number) for number in text.split(",")] for text in value)
            except ValueError:
                message = f"--normalise takes MEAN STD, such as 0.5,0.5,0.4 0.2,0.2,0.3; got {' '.join(value)}"
                raise ParameterError(message, option, value) from None
        case "state":
            return parse_assignments(option, value, "INPUT=OUTPUT")
        case "providers":
            entries = (entry.split(",") for entry in value)
            return [(name, parse_assignments(option, pairs, "NAME,KEY=VALUE")) for name, *pairs in entries]
    return value


def parse_assignments(option: str, entries: list[str], syntax: str) -> dict[str, str]:
    """Return the `KEY=VALUE` `entries` of `option` as a mapping.

    Raises:
        ParameterError: With the expected `syntax`, if an entry has no key or no value.
    """
    for entry in entries:
        if not all(entry.partition("=")):
            raise ParameterError(f"--{option} takes {syntax}; got {entry!r}", option, entry)
    return dict(entry.split("=", 1) for entry in entries)


def _format_model_option(keyword: Keyword) -> str:
    return format_option(keyword, MODEL_OPTION_NAMES)
