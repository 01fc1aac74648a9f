"""`evaluate`: attack a gateway, and compare it with the bare model and with each of its routes."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from spikegate.evaluation.attacked_samples import save_attacked_samples
from spikegate.evaluation.data.leakage import exclude_fitted_samples
from spikegate.evaluation.execution.config import ExecutionConfig
from spikegate.evaluation.execution.executor import JobExecutor
from spikegate.evaluation.report_builder import attach_examples, build_gateway_report
from spikegate.evaluation.request import EvaluationData, EvaluationRequest, train_surrogate
from spikegate.evaluation.suite import SuiteLike
from spikegate.evaluation.suite_run import run_suite
from spikegate.gateway import Gateway, Report
from spikegate.policies import Policy
from spikegate.utils import ParameterError


def evaluate(
    gateway: Gateway,
    samples: Any,
    labels: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    window: str | None = None,
    suite: SuiteLike = "default",
    seed: int = 0,
    seeds: int = 1,
    baseline: Policy | str | os.PathLike[str] | None = None,
    save_attacked: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    device: str | None = None,
    progress: bool | None = None,
) -> Report:
    """Run a suite's attacks against a gateway. Nothing is fitted or changed.

    Args:
        gateway: The gateway to evaluate.
        samples: Clean recordings or images, or footage if `window` is set. Samples that the calibration was fitted
            on are excluded, and the report notes it.
        labels: One class index for each sample. By default a `Dataset`'s labels, or else the model's predictions.
        groups: The person or camera of each sample. By default a `Dataset`'s groups. The report notes any that the
            calibration was fitted on.
        window: The duration of the model's input, such as "300ms". It marks `samples` as footage; see `calibrate`.
        suite: A `Suite`, a YAML file or the name of a built-in suite.
        seed: Seeds the sampling and the attacks.
        seeds: The number of runs, at most 100, with `seed`, `seed + 1` and so on. The report has their mean and spread.
        baseline: Another policy, evaluated on the same samples and seeds. The report then compares the two.
        save_attacked: A new or empty directory, in which each attack's samples are saved losslessly as a dataset.
        workers: The number of concurrent jobs. It does not affect the result.
        cluster: The address of a Ray cluster that runs the attacks. It does not affect the result.
        device: The torch device for gradients.
        progress: Whether to show progress bars. By default, only in a terminal or notebook.

    Returns:
        The accuracy of the bare model, of each route and of the gateway, on clean samples and under each attack.

    Raises:
        ParameterError: If an argument is invalid, or the calibration was fitted on every sample.
        ModelError: If the model's predictions contradict the labels or the calibration.
        CertificateError: If an attacked sample contradicts its original's certificate.
        OSError: If the cluster is unreachable.
    """
    if not isinstance(gateway, Gateway):
        message = f"gateway must be a Gateway; got {type(gateway).__name__}. For a bare model use audit"
        raise ParameterError(message, "gateway", gateway)
    baseline_policy = None if baseline is None else gateway.with_policy(baseline).policy
    execution = ExecutionConfig(seed, workers, cluster, device, progress)
    request = EvaluationRequest(samples, labels, groups, window, suite, seeds, save_attacked, execution)
    return request.run_seeds(gateway, partial(_evaluate_seed, baseline_policy))


def _evaluate_seed(
    baseline: Policy | None, data: EvaluationData, executor: JobExecutor, output_directory: Path | None
) -> Report:
    gateway, attacks, loaded = executor.gateway, data.suite.evaluated, data.select_samples(executor)
    gateway.classify(loaded.samples[:1])  # Fails early if the samples do not match the calibration.
    selection, notes = exclude_fitted_samples(gateway, loaded)
    overlaps_calibration = len(selection.samples) < len(loaded.samples)
    if overlaps_calibration and data.is_footage:
        notes.append("The remaining windows may be adjacent to them, which biases the results; use new footage.")
    dataset, context = data.create_context(selection, executor)
    if executor.config.cluster is not None and any(attack.needs_gradients for attack in attacks.values()):
        train_surrogate(context)  # Otherwise each worker would train the same one.
    run = run_suite(gateway, attacks, dataset, context, with_samples=output_directory is not None)
    if output_directory is not None:
        save_attacked_samples(run, selection.indices, output_directory)
    may_be_training_data = data.is_training_split or overlaps_calibration
    report = attach_examples(build_gateway_report(run, context, may_be_training_data), run, context)

    update: dict[str, Any] = {"notes": notes + report.notes}
    if baseline is not None:
        baseline_run = run_suite(gateway.with_policy(baseline), attacks, dataset, context)
        update["baseline"] = build_gateway_report(baseline_run, context, may_be_training_data)
    # These describe the calibration, so they hold under any policy.
    if gateway.calibrated and (fitted := gateway.calibrated.report):
        origin = {"calibration_data": fitted.provenance.data, "calibration_seed": fitted.provenance.seed}
        if fitted.provenance.data is None:  # The stored report is itself an evaluation.
            origin = {name: getattr(fitted.provenance, name) for name in origin}
        provenance = report.provenance.model_copy(update=origin)
        update |= {"sweeps": fitted.sweeps, "fitted_on": fitted.fitted_on, "provenance": provenance}
    return report.model_copy(update=update)
