"""From validated samples to verdicts: detect, select a route, filter, classify."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spikegate.classifiers import NO_DECISION, Certificate, Classifier, Predictions
from spikegate.detectors import Detection, EventScores
from spikegate.gateway.artifacts import CalibrationArtifacts
from spikegate.gateway.concurrency import map_in_threads
from spikegate.gateway.input_limits import LIMIT_DETECTIONS, LimitCheck, check_event_counts
from spikegate.gateway.routes import Route, bind_route
from spikegate.gateway.verdict import Verdict
from spikegate.inputs import Events, Sample, compute_flood_limit, get_input_kind, is_empty
from spikegate.policies import Policy


class FilterTrace(NamedTuple):
    """One sample after detection and filtering.

    Attributes:
        detection: `None` without a detector.
        route: As in `Verdict`.
        filtered: What the route's classifiers receive.
        removed: As in `Verdict`.
        certificate: The certified classifier's, if a rule or the route needed it.
        is_undecidable: Whether the sample violates an input limit, so that `route` is not one of the policy's.
        certified_radius: What is proven for the whole gateway, if the route is certified.
    """

    detection: Detection | None
    route: str
    filtered: Any
    removed: dict[str, int]
    certificate: Certificate | None = None
    is_undecidable: bool = False
    certified_radius: int | float = 0


class Pipeline:
    """A policy bound to a calibration and to classifiers. It keeps no state between calls.

    Args:
        policy: The routes and rules.
        artifacts: The calibration, if there is one.
        classifiers: Every classifier by its name in the policy, or `None` for a pipeline that only filters.

    Attributes:
        max_event_count: A recording with more events is a flood. `None` means `compute_flood_limit` of its own size.
        certified_routes: The routes that send unfiltered input to the calibration's certified classifier alone.

    Raises:
        DocumentError: If the policy needs a classifier or a scorer that is missing.
    """

    def __init__(
        self, policy: Policy, artifacts: CalibrationArtifacts | None, classifiers: Mapping[str, Classifier] | None
    ) -> None:
        self.policy = policy
        self.profile = artifacts.profile if artifacts else None
        self.detector = artifacts.detector if artifacts else None
        self.scorer = artifacts.scorer if artifacts else None
        self.key = artifacts.key if artifacts else b""
        self.certified = artifacts.certified if artifacts else None
        self.max_event_count = self.profile.max_event_count if self.profile else None
        self.routes = {name: bind_route(policy, name, classifiers, artifacts) for name in policy.routes}
        self.certified_routes = {
            name
            for name, route in self.routes.items()
            if not route.filters and [classifier for classifier, _ in route.weighted_classifiers] == [self.certified]
        }
        if policy.radius_rule_index is not None and self.certified is None and (artifacts or classifiers):
            message = (
                "a condition on the radius or margin needs a calibration with a certified classifier; calibrate again"
            )
            raise policy.document.create_error(("rules", policy.radius_rule_index, "when"), message)

    def check_sample(self, sample: Sample) -> None:
        """Raise a `ParameterError` if `sample` does not fit the calibration or the policy's filters."""
        if self.profile:
            self.profile.check_sample(sample)
        if self.policy.accepts not in (None, get_input_kind(sample)):
            self.policy.validate_input_kind(get_input_kind(sample))

    def score_events(self, sample: Sample) -> EventScores | None:
        """Return the event scores that the detector and all routes can share; `None` for images or without a scorer."""
        return self.scorer(sample) if self.scorer and isinstance(sample, Events) else None

    def filter_sample(
        self, sample: Sample, event_scores: EventScores | None = None, route: str | None = None
    ) -> FilterTrace:
        """Run the detector, and then the filters of the route that the policy selects.

        Args:
            sample: Has passed `check_sample`.
            event_scores: The result of `score_events(sample)`, if the caller already has it.
            route: The route to take instead, without running the detector.
        """
        detection = certificate = None
        if route is None and self.certified and self.policy.radius_rule_index is not None:
            certificate = self.certified.certify(sample)
        if route is None and self.detector:
            event_scores = self.score_events(sample) if event_scores is None else event_scores
            [detection] = self.detector.detect([sample], [event_scores])
            route = self.policy.select_route(detection, certificate)
        route = route or self.policy.rules[0].route
        filtered, counts = self.routes[route].trace_filters(sample, event_scores)
        removed = dict(zip(self.policy.routes[route].filter_names, counts, strict=True))
        if certificate is None and self.certified and route in self.certified_routes:
            certificate = self.certified.certify(sample)
        return FilterTrace(detection, route, filtered, removed, certificate)

    def trace_sample(self, sample: Sample, event_scores: EventScores | None = None) -> FilterTrace:
        """Trim `sample`, apply the input limits, and then run `filter_sample`, whose arguments these are."""
        trimmed = self.profile.trim_sample(sample) if self.profile else sample
        overrun = {} if trimmed is sample or len(trimmed) == len(sample) else {"overrun": len(sample) - len(trimmed)}
        limit = self._check_limits(sample, trimmed) if isinstance(sample, Events) else None
        if limit and limit.route:
            return FilterTrace(LIMIT_DETECTIONS[limit.route], limit.route, trimmed, overrun, is_undecidable=True)
        trace = self.filter_sample(trimmed, event_scores if trimmed is sample else None)
        # Deleting the first events of a recording with no stated start would shift every frame.
        if trace.certificate and trace.route in self.certified_routes and not getattr(sample, "start_inferred", False):
            step_count = self.policy.count_stable_steps(trace.certificate, self.certified_routes)
            step_count = min(step_count, limit.edit_count) if limit else step_count
            trace = trace._replace(certified_radius=trace.certificate.to_distance(step_count))
        return trace._replace(removed=overrun | trace.removed) if overrun else trace

    def trace_batch(
        self, batch: Sequence[Sample], event_scores: Sequence[EventScores | None] | None = None, workers: int = 1
    ) -> list[FilterTrace]:
        """Check `batch`, and return `trace_sample` of each sample. The arguments are those of `compute_verdicts`."""
        if batch:
            self.check_sample(batch[0])
        arguments = zip(batch, event_scores or [None] * len(batch), strict=True)
        return list(map_in_threads(lambda pair: self.trace_sample(*pair), arguments, workers))

    def compute_verdicts(
        self, batch: Sequence[Sample], event_scores: Sequence[EventScores | None] | None = None, workers: int = 1
    ) -> list[Verdict]:
        """Return one verdict per sample, with one call of each route's classifiers on the caller's thread.

        Args:
            batch: Validated samples of one kind and shape.
            event_scores: The result of `score_events` for each sample, if the caller already has it.
            workers: The number of threads that run the detector and the filters.
        """
        return self.classify_traces(self.trace_batch(batch, event_scores, workers))

    def classify_traces(
        self, traces: Sequence[FilterTrace], skipped_classifier: Classifier | None = None
    ) -> list[Verdict]:
        """Return the verdict for each of `traces`. `skipped_classifier` is never called."""
        indices_by_route: dict[str | None, list[int]] = {}
        for index, trace in enumerate(traces):
            indices_by_route.setdefault(None if trace.is_undecidable else trace.route, []).append(index)
        verdicts = {}
        for name, indices in indices_by_route.items():
            predictions = self._predict_route(name, [traces[index] for index in indices], skipped_classifier)
            if self.profile:
                self.profile.check_predictions(predictions, f"the classifier of route {name}")
            for row, index in enumerate(indices):
                verdicts[index] = self._create_verdict(traces[index], predictions, row)
        return [verdicts[index] for index in range(len(traces))]

    def get_prediction_fields(self, predictions: Predictions, row: int, sample: Sample) -> dict[str, Any]:
        """Return a verdict's `label`, `scores` and `class_name` for `sample`, which is `row` of `predictions`."""
        index = int(predictions.labels[row])
        label = None if index == NO_DECISION else index
        return {
            "label": label,
            "scores": None if predictions.scores is None or is_empty(sample) else predictions.scores[row].copy(),
            "class_name": self.profile.get_class_name(label) if self.profile else None,
        }

    def _create_verdict(self, trace: FilterTrace, predictions: Predictions, row: int) -> Verdict:
        detection, filtered = trace.detection, trace.filtered
        return Verdict(
            **self.get_prediction_fields(predictions, row, filtered),
            strength=detection.strength if detection else None,
            attacked=detection.attacked if detection else False,
            kind=detection.kind if detection else None,
            route=trace.route,
            removed=trace.removed,
            start=filtered.start if isinstance(filtered, Events) else None,
            certified_radius=trace.certified_radius if self.certified else None,
        )

    def _check_limits(self, recording: Events, trimmed: Sample) -> LimitCheck:
        max_count = self.max_event_count or compute_flood_limit(recording.width, recording.height, recording.duration)
        min_count = self.profile.min_event_count if self.profile else 0
        return check_event_counts(len(recording), len(trimmed), min_count, max_count)

    def _predict_route(
        self, route_name: str | None, traces: Sequence[FilterTrace], skipped_classifier: Classifier | None
    ) -> Predictions:
        if route_name in self.certified_routes:
            certificates = [trace.certificate for trace in traces if trace.certificate]
            # The labels are the certificates' own, so that no other arithmetic stands between a proof and its verdict.
            labels = np.array([certificate.label for certificate in certificates])
            return Predictions(labels, np.array([certificate.scores for certificate in certificates]))
        route = Route(()) if route_name is None else _remove_classifier(self.routes[route_name], skipped_classifier)
        return route.classify_filtered([trace.filtered for trace in traces], self.key)


def _remove_classifier(route: Route, classifier: Classifier | None) -> Route:
    if classifier is None:
        return route
    return replace(
        route, weighted_classifiers=[pair for pair in route.weighted_classifiers if pair[0] is not classifier]
    )
