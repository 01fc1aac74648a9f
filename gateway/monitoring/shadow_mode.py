"""Shadow mode: return the bare model's prediction, and log the verdict that would have applied."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from spikegate.classifiers import Classifier
from spikegate.gateway.input_limits import FLOOD_ROUTE
from spikegate.gateway.pipeline import Pipeline
from spikegate.gateway.verdict import Verdict
from spikegate.inputs import Sample

_logger = logging.getLogger("spikegate.shadow")


def compute_shadow_verdicts(
    model: Classifier, pipeline: Pipeline, batch: Sequence[Sample], guarded_verdicts: Sequence[Verdict]
) -> list[Verdict]:
    """Return the bare model's verdicts, with the guarded ones attached and logged.

    Args:
        model: Called only for samples that did not already reach it alone and unfiltered.
        pipeline: The pipeline that produced `guarded_verdicts`.
        batch: The unfiltered samples.
        guarded_verdicts: One per sample.
    """
    verdicts = [to_shadow_verdict(guarded) for guarded in guarded_verdicts]
    bare_routes = {name for name, plan in pipeline.policy.routes.items() if list(plan.classifier_weights) == ["model"]}
    # A flood is too large to pass to the model.
    defended_indices = [
        index
        for index, guarded in enumerate(guarded_verdicts)
        if guarded.route != FLOOD_ROUTE and (guarded.removed or guarded.route not in bare_routes)
    ]
    predictions = model([batch[index] for index in defended_indices], key=pipeline.key)
    for row, index in enumerate(defended_indices):
        verdicts[index] = replace(verdicts[index], **pipeline.get_prediction_fields(predictions, row, batch[index]))
    for verdict, guarded in zip(verdicts, guarded_verdicts, strict=True):
        level = logging.INFO if verdict.attacked else logging.DEBUG
        _logger.log(
            level if guarded.label == verdict.label else logging.WARNING,
            "the model predicted %s, and the gateway would have predicted %s by route %s (strength %.2f, kind %s)",
            *(verdict.label, guarded.label, guarded.route, guarded.strength or 0, guarded.kind),
            extra={"verdict": guarded},
        )
    return verdicts


def to_shadow_verdict(guarded: Verdict) -> Verdict:
    """Return a verdict that reports no filtering and no proof, and has `guarded` attached."""
    radius = None if guarded.certified_radius is None else 0
    return replace(guarded, route="shadow", removed={}, guarded=guarded, certified_radius=radius)
