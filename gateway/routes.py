"""A route: filters, then one classifier or a weighted vote of several."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spikegate.alleviators import Filter, Purifier, Purify
from spikegate.classifiers import NO_DECISION, Classifier, Predictions
from spikegate.detectors import EventScores
from spikegate.gateway.artifacts import CalibrationArtifacts
from spikegate.inputs import Events, Sample, as_sample, as_samples, get_input_kind, get_shape
from spikegate.policies import FILTERS, Policy
from spikegate.utils import ModelError, ParameterError, format_unknown_name


@dataclass(frozen=True)
class Route:
    """Filters each sample, then takes the weighted sum of its classifiers' scores.

    Attributes:
        filters: Applied in order.
        weighted_classifiers: Pairs of classifier and weight. Without any, the route rejects its input.
    """

    filters: Sequence[Filter]
    weighted_classifiers: Sequence[tuple[Classifier, float]] = ()

    def __call__(self, samples: Iterable[Any], key: bytes = b"") -> Predictions:
        """Filter and classify `samples`. `key` seeds the classifiers' randomness."""
        return self.classify_filtered([self.apply_filters(sample) for sample in as_samples(samples)], key)

    def apply_filters(self, sample: Sample, event_scores: EventScores | None = None) -> Any:
        """Return the filtered sample.

        Args:
            sample: A validated recording or image.
            event_scores: The scorer's result for `sample`. A purifier reuses it if no filter has changed the sample.

        Raises:
            ParameterError: If a filter returns another kind or shape of sample.
        """
        filtered = sample
        for sample_filter in self.filters:
            filtered = _apply_filter(sample_filter, filtered, event_scores if filtered is sample else None)
        return filtered

    def trace_filters(self, sample: Sample, event_scores: EventScores | None = None) -> tuple[Any, list[int]]:
        """Return the result of `apply_filters`, and each filter's number of removed events or changed pixel values."""
        filtered, counts = sample, []
        for sample_filter in self.filters:
            before = filtered
            filtered = _apply_filter(sample_filter, before, event_scores if before is sample else None)
            counts.append(
                len(before) - len(filtered) if isinstance(sample, Events) else int(np.sum(before != filtered))
            )
        return filtered, counts

    def classify_filtered(self, filtered: Sequence[Sample], key: bytes = b"") -> Predictions:
        """Classify the already `filtered` samples, with one call of each classifier. `key` seeds their randomness."""
        if not self.weighted_classifiers:
            return Predictions(np.full(len(filtered), NO_DECISION), None)
        predictions = [classifier(filtered, key=key) for classifier, _ in self.weighted_classifiers]
        if len(predictions) == 1:
            return predictions[0]
        return combine_predictions(predictions, [weight for _, weight in self.weighted_classifiers])


def combine_predictions(predictions: Sequence[Predictions], weights: Sequence[float]) -> Predictions:
    """Return the weighted sum of several classifiers' predictions for one batch.

    Args:
        predictions: One per classifier. A classifier that returns only labels adds its weight to that label.
        weights: One per classifier.

    Raises:
        ModelError: If the classifiers have different numbers of classes.
    """
    score_widths = {prediction.scores.shape[1] for prediction in predictions if prediction.scores is not None}
    min_class_count = 1 + max(int(prediction.labels.max(initial=1)) for prediction in predictions)
    class_count = max(score_widths, default=min_class_count)
    if len(score_widths) > 1 or min_class_count > class_count:
        counts = " and ".join(map(str, sorted(score_widths | {max(class_count, min_class_count)})))
        raise ModelError(f"the classifiers in a vote must share their classes, but they have {counts}", "classifiers")
    total = np.zeros((len(predictions[0].labels), class_count), np.float32)
    for prediction, weight in zip(predictions, weights, strict=True):
        total += np.float32(weight) * prediction.to_scores(class_count)
    combined = Predictions.from_scores(total)
    # With only labels, the number of columns would depend on the batch.
    return combined if score_widths else Predictions(combined.labels, None)


def bind_route(
    policy: Policy, route: str, classifiers: Mapping[str, Classifier] | None, artifacts: CalibrationArtifacts | None
) -> Route:
    """Resolve the names in one route of a policy.

    Args:
        policy: Defines the route.
        route: The route's name.
        classifiers: The available classifiers by name, or `None` for a route that only filters.
        artifacts: Has the fitted settings, and the scorer that turns each `purify` step into a `Purifier`.

    Raises:
        DocumentError: If the route needs a classifier or a scorer that is missing.
    """
    plan = policy.routes[route]
    filters, scorer = list(plan.filters), artifacts.scorer if artifacts else None
    for index, step in enumerate(filters):
        filter_name = plan.filter_names[index].partition("#")[0]
        if plan.is_fitted and artifacts and filter_name in artifacts.filter_settings:
            filters[index] = step = FILTERS.build(filter_name, artifacts.filter_settings[filter_name])
        if isinstance(step, Purify):
            if scorer is None:
                key_path = ("routes", route, "filters", index)
                raise policy.document.create_error(key_path, "purify needs a calibration on events; run calibrate")
            filters[index] = Purifier(scorer, step.threshold)
    if classifiers is None:
        return Route(tuple(filters))
    for name in plan.classifier_weights:
        if name not in classifiers:
            problem = f"no {name} model was calibrated" if name in ("hardened", "certified") else None
            raise policy.document.create_error(
                ("routes", route, "classifier"),
                f"{problem or format_unknown_name('classifier', name, classifiers)} "
                f"(to use one of your own, pass classifiers={{{name!r}: ...}})",
            )
    return Route(tuple(filters), tuple((classifiers[name], weight) for name, weight in plan.classifier_weights.items()))


def _apply_filter(sample_filter: Filter, sample: Any, event_scores: EventScores | None) -> Sample:
    result = sample_filter(sample, event_scores) if isinstance(sample_filter, Purifier) else sample_filter(sample)
    if not isinstance(result, type(sample)) or get_shape(result := as_sample(result)) != get_shape(sample):
        message = f"the filter {sample_filter!r} must return {get_input_kind(sample)} of the same shape as its input"
        raise ParameterError(message, "filters", sample_filter)
    return result
