"""Trials: one perturbation of a set of samples, classified by several defenses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.attacks import Attack, AttackResult, Target
from spikegate.classifiers import NO_DECISION, Classifier
from spikegate.evaluation.caching import CachingClassifier, cache_event_scores
from spikegate.evaluation.certificates import Perturbation, compute_distance
from spikegate.evaluation.data.sample_set import SampleSet
from spikegate.evaluation.route_spec import RouteSpec
from spikegate.gateway import GATEWAY, Gateway, Verdict
from spikegate.policies import Policy

# A column name of the report, or a candidate of the policy search.
type Defense = str | RouteSpec


@dataclass(frozen=True)
class Outcome:
    """The result of a trial on `N` samples.

    Args:
        correct: For each defense and for `GATEWAY`, which samples it classified correctly, `[N]`.
        verdicts: The gateway's verdicts.
        sizes: The perturbation sizes, `[N]`.
        confidences: The certified classifier's `compute_confidence` of each scored sample, `[N]`. Zeros unless the
            evaluator has `with_confidences`.
        query_count: The attack's total number of queries.
        perturbations: Every attacked version of each sample. Empty unless the evaluator has `with_perturbations`.
        samples: The attacked samples. Empty unless the evaluator has `with_samples`.
    """

    correct: dict[Defense, NDArray[np.bool_]]
    verdicts: list[Verdict]
    sizes: NDArray[np.float64]
    confidences: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    query_count: int = 0
    perturbations: list[list[Perturbation]] = field(default_factory=list)
    samples: list[Any] = field(default_factory=list)

    @classmethod
    def concatenate(cls, chunks: Sequence[Outcome]) -> Outcome:
        """Join the outcomes of consecutive chunks of samples."""
        return cls(
            {defense: np.concatenate([chunk.correct[defense] for chunk in chunks]) for defense in chunks[0].correct},
            [verdict for chunk in chunks for verdict in chunk.verdicts],
            np.concatenate([chunk.sizes for chunk in chunks]),
            np.concatenate([chunk.confidences for chunk in chunks]),
            sum(chunk.query_count for chunk in chunks),
            [versions for chunk in chunks for versions in chunk.perturbations],
            [sample for chunk in chunks for sample in chunk.samples],
        )

    @classmethod
    def select_worst_case(cls, outcomes: Sequence[Outcome]) -> Outcome:
        """Return the per-sample worst case of several attacks on the same samples.

        For the gateway's verdict, an unflagged error is worse than a flagged one.
        """
        severities = [~outcome.correct[GATEWAY] * (2 - outcome.flagged) for outcome in outcomes]
        worst_indices = np.argmax(severities, axis=0)

        def select_values(name: str) -> list[Any]:
            rows = zip(*(getattr(outcome, name) for outcome in outcomes), strict=True)
            return [values[worst_indices[index]] for index, values in enumerate(rows)]

        perturbations = zip(*(outcome.perturbations for outcome in outcomes), strict=True)
        return cls(
            {key: np.all([outcome.correct[key] for outcome in outcomes], axis=0) for key in outcomes[0].correct},
            select_values("verdicts"),
            np.array(select_values("sizes")),
            np.array(select_values("confidences")),
            sum(outcome.query_count for outcome in outcomes),
            [list(chain(*versions)) for versions in perturbations],
            select_values("samples"),
        )

    @property
    def flagged(self) -> NDArray[np.bool_]:
        """Which samples the detector flagged, `[N]`."""
        return np.array([verdict.attacked for verdict in self.verdicts])


@dataclass(frozen=True)
class Trial:
    """Work for a `TrialRunner`.

    Args:
        trial_id: Part of the seed of each of its jobs, unique within a stage. Changing it changes results.
        function: Evaluates one chunk of `dataset`.
        dataset: The clean samples.
    """

    trial_id: str
    function: Callable[[SampleSet, np.random.Generator], Outcome]
    dataset: SampleSet


@dataclass(frozen=True)
class RouteEvaluator:
    """Creates trials that compare a gateway with some of its routes, each applied to every input.

    Args:
        gateway: The gateway.
        target: What attacks know of the model.
        route_names: The route of the gateway's policy that each defense stands for. `None` is the bare model.
        with_confidences: Whether to compute `Outcome.confidences`.
        with_perturbations: Whether to compute `Outcome.perturbations`.
        with_samples: Whether to keep an attack's `Outcome.samples`.
    """

    gateway: Gateway
    target: Target
    route_names: Mapping[Defense, str | None]
    with_confidences: bool = False
    with_perturbations: bool = False
    with_samples: bool = False

    def with_model(self, model: Classifier | None) -> RouteEvaluator:
        """Return the same defenses in front of `model`, or this evaluator if `model` is `None`."""
        return self if model is None else replace(self, gateway=self.gateway.replace(model=model))

    def create_clean_trial(self, dataset: SampleSet) -> Trial:
        """Return a trial that classifies `dataset` unchanged."""
        return Trial("", self._evaluate_clean, dataset)

    def create_attack_trial(self, title: str, attack: Attack, dataset: SampleSet) -> Trial:
        """Return a trial of `attack`, whose title in the suite is `title`.

        An adaptive attack also runs against each defense, and every defense is then scored on the worst case.
        A harmless change applies to every sample, including those labelled `NO_DECISION`.
        """
        return Trial(
            title, partial(self._evaluate_change if attack.harmless else self._evaluate_attack, attack), dataset
        )

    def create_evader_trial(self, route: RouteSpec, attack: Attack, dataset: SampleSet) -> Trial:
        """Return a trial of `attack` against `route` alone. Every defense is scored on the result."""
        return Trial(route.title, partial(self._evaluate_evader, attack, self.route_names[route]), dataset)

    def _evaluate_clean(self, dataset: SampleSet, rng: np.random.Generator) -> Outcome:
        return self._score_defenses(dataset.samples, dataset.labels, np.zeros(len(dataset)))

    def _evaluate_attack(self, attack: Attack, dataset: SampleSet, rng: np.random.Generator) -> Outcome:
        gateways = [self.gateway, *map(self._isolate_route, self.route_names.values() if attack.is_adaptive else ())]
        results = [self._run_attack(attack, gateway, dataset, rng) for gateway in gateways]
        return Outcome.select_worst_case([self._score_attack(dataset, result) for result in results])

    def _evaluate_change(self, change: Attack, dataset: SampleSet, rng: np.random.Generator) -> Outcome:
        result = change(self.target, dataset.samples, np.maximum(dataset.labels, 0), seed=draw_seed(rng))
        return replace(self._score_attack(dataset, result), query_count=0, samples=[])

    def _evaluate_evader(
        self, attack: Attack, route_name: str | None, dataset: SampleSet, rng: np.random.Generator
    ) -> Outcome:
        return self._score_attack(dataset, self._run_attack(attack, self._isolate_route(route_name), dataset, rng))

    def _get_route_entry(self, route_name: str | None) -> Mapping[str, Any]:
        return {} if route_name is None else self.gateway.policy.document.data["routes"][route_name] or {}

    def _isolate_route(self, route_name: str | None) -> Gateway:
        """Return a gateway with no detector that sends every input to one route."""
        entry = self._get_route_entry(route_name)
        artifacts = self.gateway.calibrated and replace(self.gateway.calibrated, detector=None)
        return self.gateway.replace(policy=Policy.from_routes({"only": entry}), calibrated=artifacts)

    def _run_attack(
        self, attack: Attack, gateway: Gateway, dataset: SampleSet, rng: np.random.Generator
    ) -> AttackResult:
        target = self.target.with_gateway(cache_event_scores(gateway) if attack.knows_gateway else gateway)
        return attack(target, dataset.samples, dataset.labels, seed=draw_seed(rng))

    def _score_attack(self, dataset: SampleSet, result: AttackResult) -> Outcome:
        outcome = self._score_defenses(result.samples, dataset.labels, result.sizes)
        perturbations = [
            [Perturbation(compute_distance(original, attacked), verdict.label)]
            for original, attacked, verdict in zip(dataset.samples, result.samples, outcome.verdicts, strict=True)
            if self.with_perturbations
        ]
        samples = result.samples if self.with_samples else []
        return replace(outcome, query_count=result.queries, perturbations=perturbations, samples=samples)

    def _score_defenses(self, samples: list[Any], labels: NDArray[np.int64], sizes: NDArray[np.float64]) -> Outcome:
        """Query every defense. The caches last for this call only, so a random model's earlier error never counts."""
        artifacts = self.gateway.calibrated
        hardened = {"hardened": artifacts.hardened} if artifacts and artifacts.hardened else {}
        classifiers = {name: CachingClassifier(model) for name, model in (hardened | self.gateway.classifiers).items()}
        gateway = self.gateway.replace(model=CachingClassifier(self.gateway.model), classifiers=classifiers)
        key = artifacts.key if artifacts else b""
        event_scores = [gateway.pipeline.score_events(sample) for sample in samples]
        correct: dict[Defense, NDArray[np.bool_]] = {}
        filter_settings: dict[str, Any] = {}
        filtered = samples
        for defense, route_name in self.route_names.items():
            if route_name is None:
                predictions = gateway.model(samples, key=key)
            else:
                route = gateway.routes[route_name]
                # Consecutive candidates, such as the votes, often share their filters.
                settings = {name: v for name, v in self._get_route_entry(route_name).items() if name != "classifier"}
                if settings != filter_settings:
                    filter_settings = settings
                    filtered = list(map(route.apply_filters, samples, event_scores, strict=True))
                predictions = route.classify_filtered(filtered, key)
            correct[defense] = predictions.labels == labels
        verdicts = gateway.pipeline.compute_verdicts(samples, event_scores)
        correct[GATEWAY] = np.array([NO_DECISION if v.label is None else v.label for v in verdicts]) == labels
        certified = gateway.pipeline.certified if self.with_confidences else None
        radii = np.array([certified.compute_confidence(sample) if certified else 0.0 for sample in samples])
        return Outcome(correct, verdicts, sizes, radii)


def draw_seed(rng: np.random.Generator) -> int:
    """Return a 63-bit seed from `rng`."""
    return int(rng.integers(2**63))
