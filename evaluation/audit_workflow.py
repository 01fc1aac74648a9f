"""`audit`: attack a bare model."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikegate.attacks import ATTACKS, Attack, create_minimal_attack
from spikegate.classifiers import Classifier
from spikegate.evaluation.attacked_samples import save_attacked_samples
from spikegate.evaluation.budget_curves import build_least_budget_curve
from spikegate.evaluation.execution.config import ExecutionConfig
from spikegate.evaluation.execution.executor import JobExecutor
from spikegate.evaluation.report_builder import attach_examples, build_report
from spikegate.evaluation.request import EvaluationData, EvaluationRequest, train_surrogate
from spikegate.evaluation.route_spec import DIRECT_ROUTE, build_trial_policy
from spikegate.evaluation.suite import SuiteLike
from spikegate.evaluation.suite_run import SuiteRun, run_suite
from spikegate.gateway import BARE, AuditedSample, AuditResult, Gateway, Rate, Report, ReportRow, describe_encoding
from spikegate.inputs import Dataset, InputKind, describe_size, get_shape
from spikegate.utils import ParameterError


def audit(
    model: Classifier,
    samples: Any,
    labels: ArrayLike | None = None,
    *,
    window: str | None = None,
    suite: SuiteLike = "default",
    seed: int = 0,
    seeds: int = 1,
    save_attacked: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    device: str | None = None,
    progress: bool | None = None,
) -> Report:
    """Attack an unguarded model. Nothing is fitted, except a surrogate for a model without gradients.

    Args:
        model: The classifier. It is queried, never changed.
        samples: Clean recordings or images that it was not trained on, or footage if `window` is set.
        labels: One class index for each sample. By default a `Dataset`'s labels, or else the model's predictions.
        window: As for `evaluate`.
        suite: A `Suite`, a YAML file or the name of a built-in suite. "default" means "audit", and for footage "live".
            Attacks on a gateway's detector and routes do not apply.
        seed: As for `evaluate`.
        seeds: As for `evaluate`.
        save_attacked: As for `evaluate`.
        workers: As for `evaluate`.
        cluster: As for `evaluate`.
        device: As for `evaluate`.
        progress: As for `evaluate`.

    Returns:
        The accuracy under each attack and in the per-sample worst case. `report.audit` has each sample's least budget.

    Raises:
        ParameterError: If an argument is invalid.
        ModelError: If the model's predictions contradict the labels.
        OSError: If the cluster is unreachable.
    """
    if model is None or isinstance(model, Gateway):
        raise ParameterError(
            f"model must be a classifier; got {type(model).__name__}. For a gateway use evaluate", "model"
        )
    suite = "audit" if suite == "default" and window is None else suite
    execution = ExecutionConfig(seed, workers, cluster, device, progress)
    request = EvaluationRequest(samples, labels, None, window, suite, seeds, save_attacked, execution)
    return request.run_seeds(Gateway(model, build_trial_policy([DIRECT_ROUTE])), _audit_seed)


def _audit_seed(data: EvaluationData, executor: JobExecutor, output_directory: Path | None) -> Report:
    selection = data.select_samples(executor)
    dataset, context = data.create_context(selection, executor)
    listed = data.suite.evaluated
    attacks = {title: attack for title, attack in listed.items() if not (attack.is_adaptive or attack.needs_detector)}
    searches = _select_searches(attacks, dataset.kind)
    surrogate_query_count = train_surrogate(context)
    with_samples = output_directory is not None
    run = run_suite(executor.gateway, searches | attacks, dataset, context, with_samples=with_samples)
    if output_directory is not None:
        save_attacked_samples(run, selection.indices, output_directory, [BARE])

    # A search raises its budget until it succeeds, so in the worst case it would hide every other attack.
    fixed_attacks = {title: attack for title, attack in run.attacks.items() if title not in searches}
    report = build_report(replace(run, attacks=fixed_attacks), context, data.is_training_split)
    source = data.samples if isinstance(data.samples, Dataset) else None
    samples = _list_samples(run, list(fixed_attacks), selection.indices, None if source is None else source.names)
    max_budget = max(search.limit or 0 for search in searches.values())
    result = AuditResult(
        input_size=describe_size(dataset.kind, get_shape(dataset.samples[0])),
        encoding=describe_encoding(executor.gateway.model.encoding),
        class_names=list(source.class_names) if source and data.labels is None else [],
        samples=samples,
        curve=build_least_budget_curve(samples, dataset.kind, max_budget),
        queries={
            "attacks": sum(run.outcomes[title].query_count for title in fixed_attacks),
            "least-budget search": sum(run.outcomes[title].query_count for title in searches),
            "surrogate": surrogate_query_count,
        },
    )
    omitted_titles = [title for title in listed if title not in attacks]
    notes = [f"These need a gateway and were omitted: {', '.join(omitted_titles)}."] if omitted_titles else []
    if surrogate_query_count:
        notes.append("An attacker who has the model's own gradients may need a much smaller budget.")
    worst_case = report.worst_case and _to_bare_row(report.worst_case).model_copy(
        update={"name": "worst case", "knowledge": "the model"}
    )
    update = {
        "clean": _to_bare_row(report.clean),
        "attacks": list(map(_to_bare_row, report.attacks)),
        "harmless": list(map(_to_bare_row, report.harmless)),
        "worst_unaware": None,
        "worst": worst_case,
        "before_attack": Rate.from_mask([sample.is_correct for sample in samples]),
        "notes": report.notes + notes,
        "audit": result,
    }
    return attach_examples(report.model_copy(update=update), run, context)


def _select_searches(attacks: dict[str, Attack], kind: InputKind) -> dict[str, Attack]:
    """Return the least-budget attacks among `attacks`, or else the default one."""
    default = create_minimal_attack(kind)
    listed = {title: attack for title, attack in attacks.items() if isinstance(attack, type(default))}
    return listed or {str(ATTACKS.find_name(default)): default}


def _list_samples(
    run: SuiteRun, fixed_titles: list[str], source_indices: NDArray[np.intp], names: NDArray[np.object_] | None
) -> list[AuditedSample]:
    """Return each attacked sample's result, in the user's order."""
    samples, outcomes = [], {title: run.outcomes[title] for title in run.attacks}
    for position, index in enumerate(run.attacked_indices):
        sizes = {
            title: outcome.sizes[position] for title, outcome in outcomes.items() if not outcome.correct[BARE][position]
        }
        is_correct = bool(run.clean.correct[BARE][index])
        least_title = min(sizes, key=sizes.__getitem__, default=None) if is_correct else None
        samples.append(
            AuditedSample(
                index=source_indices[index],
                name=None if names is None else str(names[source_indices[index]]),
                label=run.dataset.labels[index],
                is_correct=is_correct,
                broken_by=[title for title in fixed_titles if title in sizes],
                least_budget=sizes.get(least_title or "") if is_correct else 0.0,
                least_budget_attack=least_title,
            )
        )
    return sorted(samples, key=lambda sample: sample.index)


def _to_bare_row(row: ReportRow) -> ReportRow:
    """Return `row` without the direct gateway through which the attacks reached the model."""
    accuracy = row.accuracy[BARE]
    update = {
        "accuracy": {BARE: accuracy},
        "flagged": Rate(count=0, total=accuracy.total),
        "flagged_of_successful": Rate(count=0, total=row.flagged_of_successful.total),
        "wrong_unflagged": Rate(count=accuracy.total - accuracy.count, total=accuracy.total),
        "knowledge": "model answers" if row.knows_gateway else row.knowledge,
        "knows_gateway": False,
        "kinds": {},
        "routes": {},
        "strengths": [],
    }
    return row.model_copy(update=update)
