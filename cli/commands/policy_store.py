"""`spikegate policy store`: put an edited policy into a bundle."""

from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from spikegate.cli.console import print_json, print_line
from spikegate.cli.options import (
    DataOptions,
    ForceOption,
    GroupsOption,
    ImportOption,
    JsonOption,
    ModelOptions,
    ReportOptions,
    RunOptions,
    WindowOption,
)
from spikegate.utils import ParameterError


def store_policy(
    bundle: Annotated[Path, typer.Argument(help="The bundle to change.")],
    model_options: ModelOptions | None,
    data_options: DataOptions,
    run_options: RunOptions,
    report_options: ReportOptions,
    policy_name: Annotated[
        str | None, typer.Argument(metavar="[POLICY]", help="A file or built-in name. Default: BUNDLE.policy.yaml.")
    ] = None,
    evaluation: Annotated[
        Path | None, typer.Option(help="Clean samples on which to evaluate the change. Needs --model.")
    ] = None,
    window: WindowOption = None,
    groups: GroupsOption = None,
    output_path: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write a new bundle, and leave BUNDLE unchanged.")
    ] = None,
    imports: ImportOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Check a policy against a bundle and store it there. With --evaluation, first measure the change."""
    from dataclasses import replace

    from spikegate.cli.model_loading import load_gateway
    from spikegate.cli.output_files import check_outputs, save_bundle, write_text
    from spikegate.cli.policy_loading import get_sibling_path, read_policy_document
    from spikegate.cli.report_run import ReportRun
    from spikegate.cli.user_code import import_modules
    from spikegate.gateway import read_bundle
    from spikegate.policies import Policy

    if evaluation and model_options is None:
        raise ParameterError(f"--evaluation {evaluation} needs --model", "model")
    if evaluation is None and report_options != ReportOptions():
        raise ParameterError("limits, --seeds, --tables and --save-attacked need --evaluation SAMPLES", "evaluation")
    import_modules(imports)
    stored_policy, _ = read_bundle(bundle)
    policy_name = policy_name or str(get_sibling_path(bundle, "policy.yaml"))
    new_text = read_policy_document(policy_name).text
    if model_options:
        gateway = model_options.load_gateway(str(bundle), policy_name)
    else:
        gateway = load_gateway(str(bundle), None, policy_name, {})

    destination = output_path or bundle
    is_in_place = destination.exists() and destination.samefile(bundle)
    paths = {"bundle": destination, "policy": get_sibling_path(destination, "policy.yaml")}
    check_outputs([destination], force or is_in_place)
    replaceable_texts = {new_text.encode(), stored_policy.text.encode()}
    check_outputs(
        [paths["policy"]], force or (paths["policy"].is_file() and paths["policy"].read_bytes() in replaceable_texts)
    )

    run = report = None
    if evaluation:
        run = ReportRun(get_sibling_path(destination, "evaluation.html"), run_options, report_options, force)
        report = run.evaluate_gateway(gateway, evaluation, data_options, window, groups, Policy(stored_policy))
        if run.list_violations(report):
            run.print_result(report, as_json)
        if gateway.calibrated:
            gateway = gateway.replace(calibrated=replace(gateway.calibrated, report=report))
    if is_in_place and new_text != stored_policy.text:
        backup_paths = (get_sibling_path(bundle, f"policy.{number}.yaml") for number in count(1))
        paths["previous"] = next(path for path in backup_paths if not path.exists())
        write_text(paths["previous"], stored_policy.text)
    save_bundle(gateway, destination)

    if run and report:
        run.paths |= paths
        run.print_result(report, as_json)
    elif as_json:
        print_json({"files": {key: str(path) for key, path in paths.items()}})
    else:
        previous = f" The previous policy is in {paths['previous']}." if "previous" in paths else ""
        print_line(f"Stored {policy_name} in {destination}.{previous}")
        if gateway.calibrated and gateway.calibrated.report and not gateway.report:
            print_line("This policy is not evaluated; to measure it, add --evaluation SAMPLES --model MODEL.")
