"""`spikegate calibrate`: from a model and clean samples to a bundle, a policy and a report."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from spikegate.cli.options import (
    DataOptions,
    ForceOption,
    GroupsOption,
    JsonOption,
    ModelOptions,
    RunOptions,
    WindowOption,
    fraction_option,
)
from spikegate.utils import ParameterError


def calibrate_gateway(
    samples: Annotated[Path, typer.Argument(help="Clean samples: class directories, a zip or an .npz. Or footage.")],
    model_options: ModelOptions,
    data_options: DataOptions,
    run_options: RunOptions,
    bundle: Annotated[Path, typer.Option("--out", "-o", help="The bundle to write.")] = Path("gateway.spikegate"),
    evaluation: Annotated[
        Path | None, typer.Option(help="Samples for the report. Default: the test split, or else 15%.")
    ] = None,
    false_alarm_rate: Annotated[float, fraction_option(help="The fraction of clean input that may be flagged.")] = 0.01,
    window: WindowOption = None,
    alarms_per_hour: Annotated[float | None, typer.Option(help="With --window, the false alarms to allow.")] = None,
    max_queries: Annotated[int | None, typer.Option(help="The maximum number of queries of a slow model.")] = None,
    latency_budget: Annotated[
        str | None, typer.Option(help="The time that the route of unflagged input may add, such as 500us.")
    ] = None,
    groups: GroupsOption = None,
    class_names: Annotated[str | None, typer.Option(help="The model's classes in order, with commas.")] = None,
    checkpoints: Annotated[
        Path | None, typer.Option(help="The directory from which a run resumes. Default: a hidden one beside --out.")
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Attack the model, fit the defenses and a policy, and evaluate them. An interrupted run resumes."""
    from spikegate.calibration import calibrate
    from spikegate.cli.input_paths import open_samples, read_groups
    from spikegate.cli.output_files import check_outputs, list_bundle_paths, print_result, save_results
    from spikegate.inputs import dataset_splits, is_dataset

    check_outputs(list_bundle_paths(bundle).values(), force, inputs=[samples, evaluation])
    model, extra_classifiers = model_options.load_model(), model_options.load_classifiers()
    if set(extra_classifiers) - {"hardened"}:
        message = "calibrate takes one further classifier, a robust one: --hardened MODEL"
        raise ParameterError(message, "classifier", model_options.classifier)
    samples.stat()
    has_splits = window is None and data_options.split is None and is_dataset(samples)
    has_test_split = has_splits and {"train", "test"} <= set(dataset_splits(samples))
    evaluation = evaluation or (samples if has_test_split else None)

    training_samples = open_samples(samples, data_options, "train", window)
    evaluation_samples = evaluation and open_samples(evaluation, data_options, "test", window)
    checkpoint_directory = checkpoints or bundle.with_name(f".{bundle.name}.resume")
    gateway = calibrate(
        model,
        training_samples,
        window=window,
        false_alarm_rate=false_alarm_rate,
        alarms_per_hour=alarms_per_hour,
        max_queries=max_queries,
        latency_budget=latency_budget,
        evaluation=evaluation_samples,
        hardened=extra_classifiers.get("hardened"),
        checkpoints=checkpoint_directory,
        class_names=[name.strip() for name in class_names.split(",")] if class_names else None,
        groups=read_groups(training_samples, groups),
        evaluation_groups=read_groups(evaluation_samples, groups) if evaluation else None,
        **run_options.to_keywords(),
    )
    paths = save_results(gateway, bundle, run_options.pictures)
    if checkpoints is None:
        with suppress(OSError):
            checkpoint_directory.rmdir()
    print_result(paths, as_json)
