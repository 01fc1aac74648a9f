"""`spikegate evaluate`: run new attacks on a saved gateway."""

from pathlib import Path
from typing import Annotated

import typer

from spikegate.cli.options import (
    BundleArgument,
    DataOptions,
    ForceOption,
    GroupsOption,
    JsonOption,
    ModelOptions,
    PolicyOption,
    ReportOptions,
    RunOptions,
    WindowOption,
)


def evaluate_gateway(
    bundle: BundleArgument,
    samples: Annotated[Path, typer.Argument(help="Clean samples that the calibration did not use.")],
    model_options: ModelOptions,
    data_options: DataOptions,
    run_options: RunOptions,
    report_options: ReportOptions,
    policy: PolicyOption = None,
    window: WindowOption = None,
    groups: GroupsOption = None,
    compare: Annotated[bool, typer.Option(help="With --policy, also run the stored one and show the changes.")] = True,
    baseline: Annotated[str | None, typer.Option(help="Another policy to compare with.")] = None,
    output_path: Annotated[
        Path | None, typer.Option("--out", "-o", help="The report to write. Default: BUNDLE.evaluation.html.")
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run a suite's attacks against the bare model, each route and the gateway. No defense is trained."""
    from spikegate.cli.policy_loading import get_sibling_path, load_policy
    from spikegate.cli.report_run import ReportRun

    gateway = model_options.load_gateway(bundle, policy)
    baseline_policy = load_policy(baseline or (bundle if policy not in (None, bundle) and compare else None))
    run = ReportRun(
        output_path or get_sibling_path(Path(bundle), "evaluation.html"), run_options, report_options, force
    )
    run.print_result(run.evaluate_gateway(gateway, samples, data_options, window, groups, baseline_policy), as_json)
