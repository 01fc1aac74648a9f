"""`calibrate`: from a model and clean samples to an evaluated gateway."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from spikegate.calibration.config import CalibrationConfig
from spikegate.calibration.context import CalibrationContext, create_context
from spikegate.calibration.defense_training import describe_certified_shortage, train_defenses
from spikegate.calibration.policy_search.stage import SearchResult, search_policy
from spikegate.calibration.splits import DataSplits, InputData, split_data
from spikegate.classifiers import Classifier
from spikegate.evaluation import (
    DIRECT_ROUTE,
    ExecutionConfig,
    JobExecutor,
    SuiteLike,
    build_trial_policy,
    check_cluster,
    connect_cluster,
    evaluate_gateway,
    hash_samples,
)
from spikegate.gateway import CalibrationArtifacts, Gateway, InputProfile, Report
from spikegate.networks import resolve_device
from spikegate.policies import read_filter_settings


def calibrate(
    model: Classifier,
    samples: Any,
    labels: ArrayLike | None = None,
    *,
    window: str | None = None,
    suite: SuiteLike = "default",
    seed: int = 0,
    false_alarm_rate: float = 0.01,
    alarms_per_hour: float | None = None,
    max_queries: int | None = None,
    latency_budget: str | None = None,
    evaluation: Any = None,
    evaluation_labels: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    evaluation_groups: ArrayLike | None = None,
    hardened: Classifier | None = None,
    class_names: Sequence[str] | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    device: str | None = None,
    progress: bool | None = None,
) -> Gateway:
    """Attack a model, fit defenses and a policy to it, and evaluate them.

    Args:
        model: The classifier to guard. It is queried, never changed.
        samples: At least 30 distinct clean recordings or images, preferably not from the model's training set.
            With `window`, unlabelled footage: `Events`, a path, packets, a function that returns packets, or a list
            of these.
        labels: One class index for each sample. By default a `Dataset`'s labels, or else the model's predictions.
        window: The duration of the model's input, such as "300ms". It marks `samples` and `evaluation` as footage.
        suite: A `Suite`, a YAML file or the name of a built-in suite. For footage, "default" means "live".
        seed: Seeds the splits, the training and the attacks.
        false_alarm_rate: The fraction of clean inputs that the detector may flag, at most 0.5. The report notes it if
            the samples support only a higher rate.
        alarms_per_hour: For footage, the rate of false alarms to which the alarm level is fitted.
        max_queries: A hard limit, at least 2,000, on the number of samples passed to `model` over all stages.
        latency_budget: The time, such as "500us", that the route of unflagged input may add to the model's latency,
            measured on this machine.
        evaluation: Samples for the report. By default, 15% of `samples` are withheld from all fitting.
        evaluation_labels: The labels of `evaluation`.
        groups: The person or camera of each sample; by default a `Dataset`'s. Each group stays in one split, so the
            threshold is set, and the report measured, on groups that the training did not see.
        evaluation_groups: The groups of `evaluation`, which must all differ from `groups`.
        hardened: A robust classifier to use instead of training one.
        class_names: The name of each class index. By default, those of a `Dataset`.
        checkpoints: A directory for intermediate results, from which an interrupted run resumes.
        workers: The number of concurrent jobs. It does not affect the result.
        cluster: The address of a Ray cluster that runs the training and the attacks: "auto", "HOST:PORT" or
            "ray://HOST:PORT". It does not affect the result, and cannot be combined with `max_queries`.
        device: The torch device for training and gradients. Results on a GPU are not reproducible from `seed`.
        progress: Whether to show progress bars. By default, only in a terminal or notebook.

    Returns:
        The calibrated gateway. Its evaluation is `gateway.report`.

    Raises:
        ParameterError: If an argument is invalid, or the samples are insufficient.
        ModelError: If the model's predictions contradict the labels.
        OSError: If the cluster is unreachable.
    """
    data = InputData(samples, labels, evaluation, evaluation_labels, class_names, groups, evaluation_groups)
    config = CalibrationConfig(window, false_alarm_rate, alarms_per_hour, latency_budget, hardened, checkpoints)
    classifiers = {} if hardened is None else {"hardened": hardened}
    gateway = Gateway(model, build_trial_policy([DIRECT_ROUTE]), classifiers=classifiers)
    executor = JobExecutor(ExecutionConfig(seed, workers, cluster, device, progress, max_queries), gateway)
    resolve_device(device)  # Fails before the first query if the device is unusable.

    with connect_cluster(cluster):
        check_cluster(executor, gateway)
        splits, suite = split_data(data, suite, config, executor)
        check_cluster(executor, suite)
        profile = _profile_model(model, splits, config)
        context = create_context(config, suite, splits, profile, executor)
        artifacts = train_defenses(context)
        artifacts = _fit_thresholds(artifacts, context)
        search = search_policy(artifacts, context)
        artifacts = replace(artifacts, filter_settings=read_filter_settings(search.policy.document))
        report = _evaluate_calibration(artifacts, search, context, is_withheld=evaluation is None)

    context.executor.checkpoints.delete_files()
    return gateway.replace(policy=search.policy, calibrated=replace(artifacts, report=report))


def _profile_model(model: Classifier, splits: DataSplits, config: CalibrationConfig) -> InputProfile:
    """Return the input profile, after checking the evaluation samples and the user's hardened model against it."""
    dataset = splits.all_samples
    profile = InputProfile.from_samples(
        model,
        dataset.samples,
        dataset.predictions,
        class_count=dataset.class_count,
        class_names=splits.class_names,
        false_alarm_rate=config.false_alarm_rate,
    )
    for sample in splits.evaluation.samples:
        profile.trim_sample(sample)  # Rejects footage before the long stages.
    if config.hardened is not None:
        profile.check_predictions(config.hardened(splits.training.samples[:8]), "the hardened model")
    return profile


def _fit_thresholds(artifacts: CalibrationArtifacts, context: CalibrationContext) -> CalibrationArtifacts:
    """Fit the detector's threshold on the tuning split, and the alarm level if `alarms_per_hour` is set."""
    assert artifacts.detector is not None
    config, samples = context.config, context.splits.tuning.samples
    detector, debounce = artifacts.detector.fit_threshold(samples, config.false_alarm_rate), artifacts.debounce
    if config.alarms_per_hour is not None:
        windows = ((window, detector.detect([window])[0]) for window in context.splits.alarm_windows)
        debounce = debounce.fit_level(windows, config.alarms_per_hour, samples[0].duration)
    return replace(artifacts, detector=detector, debounce=debounce)


def _evaluate_calibration(
    artifacts: CalibrationArtifacts, search: SearchResult, context: CalibrationContext, is_withheld: bool
) -> Report:
    """Evaluate the fitted gateway, and add to the report what only the calibration knows."""
    splits = context.splits
    gateway = context.executor.gateway.replace(policy=search.policy, calibrated=artifacts)
    report = evaluate_gateway(gateway, splits.evaluation, context, may_be_training_data=is_withheld)
    fitted_groups = [
        group for part in (splits.training, splits.tuning) if part.groups is not None for group in part.groups
    ]
    return report.model_copy(
        update={
            "samples": {"training": len(splits.training), "tuning": len(splits.tuning)} | report.samples,
            "sweeps": search.sweeps,
            "fitted_on": hash_samples(
                splits.training.samples + splits.tuning.samples, artifacts.key, fitted_groups or None
            ),
            "notes": [
                *report.notes,
                *_describe_supported_rates(artifacts, context),
                *describe_certified_shortage(context),
                *search.notes,
            ],
            "provenance": report.provenance.model_copy(update={"data": splits.all_samples.compute_digest().hex()[:16]}),
        }
    )


def _describe_supported_rates(artifacts: CalibrationArtifacts, context: CalibrationContext) -> Iterator[str]:
    assert artifacts.detector is not None
    requested, supported = context.config.false_alarm_rate, artifacts.detector.false_alarm_rate
    if supported > requested:
        yield (
            f"{len(context.splits.tuning)} clean samples set the threshold; they support a false-alarm rate of "
            f"{supported:.2%}, not the requested {requested:.2%}."
        )
    requested_per_hour, per_hour = context.config.alarms_per_hour, artifacts.debounce.per_hour
    if requested_per_hour is not None and per_hour is not None:
        shortfall = f", not the requested {requested_per_hour:g}; call refit_alarms with more footage to lower it"
        yield f"The footage supports {per_hour:.3g} false alarms per hour{shortfall * (per_hour > requested_per_hour)}."
