"""The files that commands write: their names, the checks that protect existing ones, and the printed result."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from spikegate import reporting
from spikegate.cli.console import print_diagnostic, print_json, print_line, print_text
from spikegate.cli.policy_loading import get_sibling_path
from spikegate.gateway import Gateway, Report
from spikegate.utils import ParameterError, write_atomically


def check_outputs(paths: Iterable[Path], force: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Create the parent directories of `paths`, and raise now if a write would fail or lose data after a long run.

    Args:
        paths: The files that the command will write.
        force: Whether existing files may be replaced.
        inputs: Files that are never replaced.

    Raises:
        OSError: If a path is not writable.
        ParameterError: If a path is one of `inputs`, or exists without `force`.
    """
    input_paths = [path for path in inputs if path and path.exists()]
    for path in paths:
        if path.exists() and any(map(path.samefile, input_paths)):
            raise ParameterError(f"{path} is an input file; write to another file", "out", path)
        if path.is_file() and not force:
            raise ParameterError(f"{path} exists; write to another path, or pass --force to replace it", "out", path)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            raise OSError(f"cannot write {path}, which is a directory or in a read-only one; choose another path")


def prepare_report_paths(path: Path, force: bool) -> dict[str, Path]:
    """Return the checked HTML and JSON paths of the report `path`. An earlier report is replaced, with a note."""
    paths = reporting.resolve_report_paths(path)
    # `resolve_report_paths` has refused a JSON file that is not a report.
    is_earlier_report = paths["figures"].is_file()
    check_outputs(paths.values(), force or is_earlier_report)
    if is_earlier_report and not force:
        print_diagnostic(f"note: this run replaces the earlier report {path}")
    return paths


def list_bundle_paths(bundle: Path) -> dict[str, Path]:
    """Return `bundle` and its sibling policy and report files, by `--json` key."""
    report_paths = reporting.resolve_report_paths(get_sibling_path(bundle, "report.html"))
    return {"bundle": bundle, "policy": get_sibling_path(bundle, "policy.yaml"), **report_paths}


def write_text(path: Path, text: str) -> None:
    """Atomically write `text` to `path` as UTF-8, with its line endings unchanged."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(text.encode())


def save_bundle(gateway: Gateway, bundle: Path) -> None:
    """Write `gateway` to `bundle`, and its policy to the sibling file."""
    gateway.save(bundle)
    write_text(get_sibling_path(bundle, "policy.yaml"), gateway.policy.text)


def save_results(gateway: Gateway, bundle: Path, pictures: bool = True) -> dict[str, Path]:
    """Write the files of `list_bundle_paths` for `gateway`, and return their paths."""
    paths = list_bundle_paths(bundle)
    save_bundle(gateway, bundle)
    reporting.write_report(gateway, paths["report"], pictures=pictures)
    return paths


def print_result(paths: Mapping[str, Path], as_json: bool, **extra_keys: Any) -> None:
    """Print the report at `paths["figures"]`, then `paths`. `extra_keys` are printed only `as_json`."""
    report_data = json.loads(paths["figures"].read_bytes())
    if as_json:
        print_json({"files": {key: str(path) for key, path in paths.items()}, "report": report_data, **extra_keys})
        return
    print_text(f"{Report.model_validate(report_data)}\n\n")
    for key, path in paths.items():
        print_line(f"{key + ':':9}{path}")
