"""`spikegate audit`: attack a bare model."""

from pathlib import Path
from typing import Annotated

import typer

from spikegate.cli.options import (
    DataOptions,
    ForceOption,
    JsonOption,
    ModelOptions,
    ReportOptions,
    RunOptions,
    WindowOption,
)
from spikegate.utils import ParameterError


def audit_model(
    samples: Annotated[Path, typer.Argument(help="Clean samples: class directories, a zip or an .npz. Or footage.")],
    model_options: ModelOptions,
    data_options: DataOptions,
    run_options: RunOptions,
    report_options: ReportOptions,
    window: WindowOption = None,
    output_path: Annotated[Path, typer.Option("--out", "-o", help="The report to write.")] = Path("audit.html"),
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Attack the bare model, and report how fragile it is. No defense is trained."""
    from spikegate.cli.input_paths import open_samples
    from spikegate.cli.report_run import ReportRun

    if model_options.classifier or model_options.hardened:
        raise ParameterError("audit attacks only --model; omit --classifier and --hardened", "classifier")
    model, source = model_options.load_model(), open_samples(samples, data_options, "test", window)
    run = ReportRun(output_path, run_options, report_options, force)
    run.print_result(run.audit_model(model, source, window), as_json)
