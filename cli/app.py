"""The list of commands, and the entry point."""

import atexit
import dataclasses
import functools
import gc
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Union, get_args, get_origin

import typer

from spikegate.cli.commands.audit import audit_model
from spikegate.cli.commands.calibrate import calibrate_gateway
from spikegate.cli.commands.classify import classify_inputs
from spikegate.cli.commands.demo import run_demo
from spikegate.cli.commands.evaluate import evaluate_gateway
from spikegate.cli.commands.explain import explain_input
from spikegate.cli.commands.filter import filter_file
from spikegate.cli.commands.policy import check_policy, print_schema, show_policy
from spikegate.cli.commands.policy_store import store_policy
from spikegate.cli.commands.refit import refit_bundle
from spikegate.cli.commands.serve import serve_bundle
from spikegate.cli.commands.tables import compare_report_files, export_table
from spikegate.cli.console import capture_warnings, print_line
from spikegate.cli.errors import report_error
from spikegate.utils import require_extras

type Command = Callable[..., None]

# In the order of the help text. A command's docstring is its help.
COMMANDS: dict[str, Command] = {
    "demo": run_demo,
    "audit": audit_model,
    "calibrate": calibrate_gateway,
    "classify": classify_inputs,
    "explain": explain_input,
    "evaluate": evaluate_gateway,
    "table": export_table,
    "compare": compare_report_files,
    "filter": filter_file,
    "refit": refit_bundle,
    "serve": serve_bundle,
}
POLICY_COMMANDS: dict[str, Command] = {
    "check": check_policy,
    "show": show_policy,
    "store": store_policy,
    "schema": print_schema,
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line and exit. A user's error prints one line and gives a non-zero status.

    Args:
        arguments: The arguments after the program name. By default, those of the process.
    """
    if arguments is None:
        # Imports create a million long-lived objects. Scanning them, also at exit, would take a quarter of a short run.
        gc.set_threshold(200_000)
        atexit.register(_skip_final_collection)
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        with require_extras(f"spikegate {arguments[0]}"), capture_warnings():
            status = _build_app(arguments)(arguments, prog_name="spikegate", standalone_mode=False)
    except Exception as error:
        status = report_error(error)
    sys.exit(status or 0)


def _skip_final_collection() -> None:
    # torch loads extensions that report each uncollected object as a leak.
    if "torch" not in sys.modules:
        gc.freeze()


def _build_app(arguments: Sequence[str]) -> typer.Typer:
    """Return the application, with the options of only the commands in `arguments`, since each takes time to build."""
    app = typer.Typer(
        help="Guard a spiking neural network classifier against adversarial input.",
        callback=_declare_global_options,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    policy_app = typer.Typer(help="Check, print and store policies.")
    app.add_typer(policy_app, name="policy")
    for parent, commands in ((app, COMMANDS), (policy_app, POLICY_COMMANDS)):
        for name, command in commands.items():
            parent.command(name, help=command.__doc__)(
                _flatten_option_groups(command) if name in arguments else lambda: None
            )
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print_line(f"spikegate {version('spikegate')}")
        raise typer.Exit


def _declare_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _flatten_option_groups(command: Command) -> Command:
    """Wrap `command` so that each parameter whose type is a dataclass becomes one option per field.

    If the type is `Group | None`, the group's first field is optional too, and the argument is `None` without it.
    """
    options: dict[str, inspect.Parameter] = {}
    groups: dict[str, Any] = {}
    parameters = inspect.signature(command).parameters
    for name, parameter in parameters.items():
        is_optional = get_origin(parameter.annotation) is Union
        group = get_args(parameter.annotation)[0] if is_optional else parameter.annotation
        if not (isinstance(group, type) and dataclasses.is_dataclass(group)):
            options[name] = parameter
            continue
        groups[name] = group
        for field in dataclasses.fields(group):
            required_default = None if is_optional else parameter.empty
            default = required_default if field.default is dataclasses.MISSING else field.default
            options[field.name] = parameter.replace(name=field.name, annotation=field.type, default=default)

    def create_group(group: Any, arguments: dict[str, Any]) -> Any:
        first_field, *_ = fields = dataclasses.fields(group)
        is_omitted = first_field.default is dataclasses.MISSING and arguments[first_field.name] is None
        return None if is_omitted else group(*(arguments[field.name] for field in fields))

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def run_command(**arguments: Any) -> None:
        command(
            **{
                name: create_group(groups[name], arguments) if name in groups else arguments[name]
                for name in parameters
            }
        )

    signature = inspect.Signature([option.replace(kind=option.KEYWORD_ONLY) for option in options.values()])
    run_command.__signature__ = signature  # type: ignore[attr-defined]
    run_command.__annotations__ = {name: option.annotation for name, option in options.items()}
    return run_command
