"""Black-box search: the worst-case trackers and the query loop that the attacks share.

A candidate's loss is what the search minimizes. It is positive exactly while the prediction is correct.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegate.attacks.base import Labels
from spikegate.attacks.output_traits import OutputTraits
from spikegate.attacks.target import Target
from spikegate.gateway import Verdict

type Indices = NDArray[np.intp]
type Losses = NDArray[np.float64]

# Only a correct verdict of the certified classifier has a higher loss.
MAX_MARGIN = 1.0
_MIN_MARGIN = 1e-12
FLAGGED_ERROR_LOSS, _UNFLAGGED_ERROR_LOSS = -1, -2
_RANDOM_REPEAT_COUNT = 4


class WorstCaseTracker[Candidate](ABC):
    """Keeps the candidate with the lowest loss for each sample. An error counts only if repeated queries confirm it.

    Args:
        candidates: `N` initial candidates. Their loss is infinite until they are submitted.
        labels: `[N]` true labels.
        is_random: Whether the answers vary between queries. Every improvement is then measured by several new ones.

    Attributes:
        accept_ties: Whether a candidate replaces an earlier one with an equal loss.
    """

    def __init__(self, candidates: Sequence[Candidate], labels: Labels, is_random: bool) -> None:
        self.candidates, self.labels, self.accept_ties = list(candidates), labels, False
        self._is_random = is_random
        self._losses = np.full(len(labels), np.inf)
        self._is_excluded = np.zeros(len(labels), bool)

    def submit_candidates(self, indices: Indices, candidates: Sequence[Candidate]) -> Losses:
        """Query one candidate for each sample in `indices`, keep the improvements, and return all their losses."""
        return self._record_losses(indices, candidates, self._query_losses(candidates, self.labels[indices]))

    def find_active_indices(self, require_unflagged: bool = False) -> Indices:
        """Return the samples with no misclassification yet or, with `require_unflagged`, no unflagged one."""
        is_active = self._losses > (_UNFLAGGED_ERROR_LOSS if require_unflagged else 0)
        return np.flatnonzero(is_active & ~self._is_excluded)

    def exclude_samples(self, indices: Indices) -> None:
        """End the search for the samples at `indices`."""
        self._is_excluded[indices] = True

    @abstractmethod
    def _query_losses(self, candidates: Sequence[Candidate], labels: Labels) -> Losses: ...

    def _record_losses(self, indices: Indices, candidates: Sequence[Candidate], losses: Losses) -> Losses:
        # The probe can miss rare random answers, so an error is repeated for every model.
        rows = np.flatnonzero(self._find_improvements(indices, losses) & (self._is_random | (losses <= 0)))
        if len(rows):
            losses[rows] = self._repeat_queries([candidates[row] for row in rows.tolist()], self.labels[indices[rows]])
        for row in np.flatnonzero(self._find_improvements(indices, losses)).tolist():
            self.candidates[indices[row]], self._losses[indices[row]] = candidates[row], losses[row]
        return losses

    def _find_improvements(self, indices: Indices, losses: Losses) -> NDArray[np.bool_]:
        return losses <= self._losses[indices] if self.accept_ties else losses < self._losses[indices]

    def _repeat_queries(self, candidates: Sequence[Candidate], labels: Labels) -> Losses:
        """Return the median loss in new queries, which is positive unless all of them are errors."""
        repeat_count = _RANDOM_REPEAT_COUNT if self._is_random else 1
        repeats = np.array([self._query_losses(candidates, labels) for _ in range(repeat_count)])
        correct_counts = np.count_nonzero(repeats > 0, axis=0)
        margins = np.maximum(np.median(np.maximum(repeats, 0), axis=0), _MIN_MARGIN * correct_counts)
        return np.where(correct_counts, margins, repeats.max(axis=0))


class ModelTracker(WorstCaseTracker[Any]):
    """A tracker whose loss is the undefended model's margin. It does not query the initial `samples`."""

    def __init__(self, target: Target, samples: Sequence[Any], labels: Labels) -> None:
        self._target, self._traits = target, target.model_traits
        super().__init__(samples, labels, self._traits.is_random or self._traits.depends_on_key)

    def _query_losses(self, candidates: Sequence[Any], labels: Labels) -> Losses:
        predictions = self._target.ask(candidates)
        scores = [None] * len(labels) if predictions.scores is None else predictions.scores
        rows = zip(predictions.labels, scores, labels, strict=True)
        return np.array([_compute_margin(self._traits, *row) for row in rows])


class GatewayTracker[Candidate](WorstCaseTracker[Candidate]):
    """A tracker that prefers an unflagged error, then a flagged one, then the gateway's lowest margin.

    A correct verdict of the certified classifier ranks last, by its score gap, so a search first leaves that route.

    Args:
        target: A target with a gateway.
        candidates: `N` initial candidates, which are queried.
        labels: `[N]` true labels.
        to_sample: Converts a candidate to the gateway's input.

    Attributes:
        initial_verdicts: The verdicts of the initial candidates.
    """

    def __init__(
        self,
        target: Target,
        candidates: Sequence[Candidate],
        labels: Labels,
        to_sample: Callable[[Candidate], Any] = lambda sample: sample,
    ) -> None:
        self._target, self._to_sample = target, to_sample
        self._certified_routes = target.list_certified_routes()
        route_traits = {
            name: [target.get_traits(classifier) for classifier, _ in target.gateway.routes[name].weighted_classifiers]
            for name in target.list_routes()
        }
        # The scores of a vote are a sum, to which no activation was applied.
        self._traits = {name: traits[0] for name, traits in route_traits.items() if len(traits) == 1}
        is_random = any(member.is_random for traits in route_traits.values() for member in traits)
        super().__init__(candidates, labels, is_random)
        self.initial_verdicts = self._query_verdicts(candidates)
        self._record_losses(np.arange(len(labels)), candidates, self._compute_losses(self.initial_verdicts, labels))

    def find_proven_indices(self, budgets: float | Sequence[int]) -> Indices:
        """Return the samples whose correct initial verdict is certified for `budgets`: edits, or an L∞ distance."""
        rows = zip(self.initial_verdicts, self.labels, strict=True)
        radii = np.array([(verdict.label == label and verdict.certified_radius) or -1 for verdict, label in rows])
        return np.flatnonzero(radii >= budgets)

    def _query_losses(self, candidates: Sequence[Candidate], labels: Labels) -> Losses:
        return self._compute_losses(self._query_verdicts(candidates), labels)

    def _query_verdicts(self, candidates: Sequence[Candidate]) -> list[Verdict]:
        return self._target.query_gateway([self._to_sample(candidate) for candidate in candidates])

    def _compute_losses(self, verdicts: Sequence[Verdict], labels: Labels) -> Losses:
        return np.array(list(map(self._compute_loss, verdicts, labels, strict=True)), np.float64)

    def _compute_loss(self, verdict: Verdict, label: int) -> float:
        if verdict.label != label:
            return FLAGGED_ERROR_LOSS if verdict.attacked else _UNFLAGGED_ERROR_LOSS
        if verdict.route in self._certified_routes and verdict.scores is not None:
            return MAX_MARGIN + _compute_gap(verdict.scores, label)
        return _compute_margin(self._traits.get(verdict.route, OutputTraits()), label, verdict.scores, label)


def find_confirmed_errors(target: Target, samples: Sequence[Any], labels: Labels) -> NDArray[np.bool_]:
    """Return `[N]` whether the undefended model misclassifies each of `samples` in every one of repeated queries."""
    return ModelTracker(target, samples, labels).submit_candidates(np.arange(len(samples)), samples) <= 0


def run_query_loop[Candidate](
    tracker: WorstCaseTracker[Candidate],
    query_count: int,
    propose_candidates: Callable[[int, Indices], Sequence[Candidate]],
    observe_losses: Callable[[Losses], None] = lambda losses: None,
) -> list[Candidate]:
    """Query batches of candidates until every sample is misclassified, and return each sample's worst case.

    Args:
        tracker: The worst cases so far. The loop updates it.
        query_count: The maximum number of candidates per sample.
        propose_candidates: Takes the query index and the active samples' indices; returns a candidate for each.
        observe_losses: Receives the losses of the candidates that were just proposed.
    """
    for query_index in range(query_count):
        if not len(indices := tracker.find_active_indices()):
            break
        observe_losses(tracker.submit_candidates(indices, propose_candidates(query_index, indices)))
    return tracker.candidates


def _compute_margin(
    traits: OutputTraits, predicted_label: int, scores: NDArray[np.float32] | None, label: int
) -> float:
    """Return the lead of the label's logit, in (0, 1] if it is predicted and otherwise in [-1, 0].

    The divisor does not depend on the scale of the scores, so that routes compare.
    """
    if scores is None:
        return MAX_MARGIN if predicted_label == label else -MAX_MARGIN
    logits = traits.compute_logits(scores)
    margin = _compute_gap(logits, label) / (float(np.ptp(logits)) or 1.0)
    return max(margin, _MIN_MARGIN) if predicted_label == label else min(margin, 0.0)


def _compute_gap(scores: NDArray[Any], label: int) -> float:
    return float(scores[label]) - float(np.delete(scores, label).max())
