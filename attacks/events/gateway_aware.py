"""The adaptive attack on recordings, with full knowledge of the model, the detector, the policy and every route."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from spikegate.attacks.base import Attack, EventRatio, Labels
from spikegate.attacks.events.optimization.base import IterationCount
from spikegate.attacks.events.optimization.certified_route import BudgetSplit, GapEdits, GapSearch
from spikegate.attacks.events.optimization.detector_evasion import generate_trigger_events
from spikegate.attacks.events.optimization.run_planning import Run, plan_runs
from spikegate.attacks.events.optimization.voxel_edits import Edits, EventTable, VoxelValues
from spikegate.attacks.events.optimization.voxel_gradients import (
    compute_voxel_gradients,
    generate_edit_batches,
    get_binning,
)
from spikegate.attacks.events.query_search import QuerySearch, create_search_binning
from spikegate.attacks.search import FLAGGED_ERROR_LOSS, MAX_MARGIN, GatewayTracker, Losses
from spikegate.attacks.target import Target
from spikegate.gateway import Verdict
from spikegate.inputs import Events
from spikegate.utils import NonNegativeInteger, ValidatedFields

# The fraction of steps over which the budget is spent. Each later step replaces `_REPLACED_FRACTION` of the edits.
_RAMP_FRACTION = 0.7
_REPLACED_FRACTION = 0.15
# The voxels that take one step's insertions in a concentrated run, and the steps before it must lead.
_CONCENTRATED_VOXELS, _TRIAL_STEPS = 2, 2
_EOT_DROP_PROBABILITY = 0.05
_PREFIX_FRACTIONS = 0.75 ** np.arange(8)


@dataclass(frozen=True)
class GatewayAware(ValidatedFields, Attack):
    """Insert and delete events, and keep each recording's worst case over several runs and a random search.

    Each run targets one route of the policy, with its real filters forward and the identity backward (BPDA). If a
    route takes unflagged input, a further run alternates the classifier's and the detector's gradients (orthogonal
    PGD). If a detected kind selects the route, a further run spends part of the budget on triggering that kind.
    Those runs insert one event per voxel and step. A last run on each route puts many events in a few voxels, and
    ends when it falls behind the first.

    The certified classifier is attacked first, with its exact gradients. Behind a rule on its radius, each run spends
    just enough of those edits to get under the rule. A recording whose certificate covers the budget gets no runs.

    Args:
        budget: The maximum number of edits, as a fraction of each recording's events.
        steps: The number of gradient steps in each run.
        restarts: The number of rounds of all runs, each toward a different wrong class.
        draws: The number of gradients summed per step; all but the first are of random subsamples (EOT).
        queries: The number of queries per recording in the final `QuerySearch`, which starts from the best edits.
    """

    budget: EventRatio = 0.05
    steps: IterationCount = 14
    restarts: IterationCount = 2
    draws: IterationCount = 1
    queries: NonNegativeInteger = 20

    knows_gateway = True
    needs_gradients = True
    is_adaptive = True
    knowledge = "everything about the defence in each column"

    @property
    def limit(self) -> float:
        return self.budget

    def perturb(self, target: Target, samples: list[Events], labels: Labels, rng: Generator) -> list[Events]:
        runs, certified, gap_search = plan_runs(target), target.certified, None
        if certified and (target.list_certified_routes() or any(run.radius_rule for run in runs)):
            gap_search = GapSearch(certified, target.get_gradient_model(certified), self.budget, self.steps)
        binnings = [get_binning(model) for run in runs for model, _ in run.models]
        binning = max(
            binnings or [create_search_binning(target.scales)],
            key=lambda binning: math.prod(binning.get_frame_shape(samples[0])),
        )
        attacked = []
        for batch, true_labels in generate_edit_batches(samples, labels, binning, target):
            tracker = GatewayTracker(target, batch, true_labels, lambda edits: edits.events)
            self._attack_routes(target, runs, gap_search, tracker, rng)
            if self.queries:
                QuerySearch(self.budget, self.queries).refine_edits(tracker, rng)
            attacked += [edits.events for edits in tracker.candidates]
        return attacked

    def _attack_routes(
        self,
        target: Target,
        runs: list[Run],
        gap_search: GapSearch | None,
        tracker: GatewayTracker[Edits],
        rng: Generator,
    ) -> None:
        gap_edits = evasive_gap_edits = _attack_certified_route(gap_search, tracker, rng)
        # That one attempt lets the evaluation check a certificate that covers the budget. No other can succeed.
        budgets = [edits.compute_max_edits(self.budget) for edits in tracker.candidates]
        tracker.exclude_samples(tracker.find_proven_indices(budgets))
        if target.gateway.detector:
            evasive_gap_edits = _attack_certified_route(gap_search, tracker, rng, occupied_only=True)
        # The first round follows the highest-scoring wrong class at each step.
        target_classes, run_losses = None, []
        for restart in range(self.restarts):
            if restart:
                target_classes = _select_target_classes(tracker.initial_verdicts, tracker.labels, restart)
                _attack_certified_route(gap_search, tracker, rng, target_classes)
            for run in runs:
                states = self._create_states(run, tracker, evasive_gap_edits if run.evasion else gap_edits, rng)
                run_losses.append(self._execute_run(run, states, tracker, target_classes, rng))
        # Concentration is best against a model that is linear in the counts, and poor against one that saturates.
        # A surrogate gradient can hide the saturation, so queries decide.
        for run, losses in zip(runs, run_losses, strict=False):
            if not run.evasion and not tracker.candidates[0].grid.binning.binary:
                concentrated = replace(run, selector=replace(run.selector, max_voxels=_CONCENTRATED_VOXELS))
                states = self._create_states(concentrated, tracker, gap_edits, rng)
                self._execute_run(concentrated, states, tracker, None, rng, max_losses=losses)

    def _create_states(
        self, run: Run, tracker: GatewayTracker[Edits], gap_edits: dict[Any, GapEdits], rng: Generator
    ) -> dict[Any, _RunState]:
        """Return the initial state of each active recording that can reach the route of `run`, by index."""
        states = {}
        for index in tracker.find_active_indices(require_unflagged=run.evasion is not None):
            edits = Edits(tracker.candidates[index].grid)
            max_edits = edits.compute_max_edits(self.budget)
            triggers = generate_trigger_events(run.trigger_kind, edits.grid, max_edits // 2, rng)
            max_edits, split = max_edits - len(triggers), None
            if run.radius_rule:
                split = BudgetSplit(run.radius_rule, gap_edits[index], tracker.labels[index], triggers, max_edits)
            if split is None or split.is_feasible:
                states[index] = _RunState(edits, triggers, max_edits, split)
        return states

    def _execute_run(
        self,
        run: Run,
        states: dict[Any, _RunState],
        tracker: GatewayTracker[Edits],
        target_classes: Labels | None,
        rng: Generator,
        max_losses: Losses | None = None,
    ) -> Losses:
        """Return the `[steps, N]` losses. A recording leaves `states` when its loss is not below `max_losses`."""
        losses = np.full((self.steps, len(tracker.labels)), np.inf)
        for step in range(1, self.steps + 1):
            indices = tracker.find_active_indices(require_unflagged=run.evasion is not None)
            if not len(indices := indices[[index in states for index in indices]]):
                break
            grids, labels = [states[index].edits.grid for index in indices], tracker.labels[indices]
            filtered = [run.selector.apply_filter(states[index].edits) for index in indices]
            classes = None if target_classes is None else target_classes[indices]
            gradients = compute_voxel_gradients(
                run.models, grids, filtered, labels, target_classes=classes, allow_zero=step > 1
            )
            for _ in range(self.draws - 1):
                subsampled = [events.select(rng.random(len(events)) >= _EOT_DROP_PROBABILITY) for events in filtered]
                gradients = gradients + compute_voxel_gradients(
                    run.models, grids, subsampled, labels, target_classes=classes, allow_zero=True
                )
            for index, gradient in zip(indices, gradients, strict=True):
                states[index].set_route_edits(self._update_edits(run, states[index], gradient, step, rng), gradient)
            candidates = [states[index].edits.with_insertions(states[index].triggers) for index in indices]
            losses[step - 1, indices] = tracker.submit_candidates(indices, candidates)
            if max_losses is not None and step >= _TRIAL_STEPS:
                step_losses = losses[step - 1, indices]
                # With two classes or only labels, every correct verdict has `MAX_MARGIN`, which shows no progress.
                is_behind = (step_losses >= max_losses[step - 1, indices]) & ~np.isclose(step_losses, MAX_MARGIN)
                for index in indices[is_behind]:
                    del states[index]
        return losses

    def _update_edits(self, run: Run, state: _RunState, gradient: VoxelValues, step: int, rng: Generator) -> Edits:
        ramp_steps, edits = math.ceil(_RAMP_FRACTION * self.steps), state.route_edits
        max_edits = state.max_edits - len(state.edits) + len(edits)
        quota = math.ceil(min(step / ramp_steps, 1) * max_edits)
        if run.evasion is not None:
            rollback, gradient = run.evasion.compute_step(edits, gradient, state.edits.events)
            if rollback is not None:
                return rollback
            quota = min(quota, len(edits) + math.ceil(max_edits / ramp_steps))
        if step > ramp_steps:
            edits = edits.select_best(int(quota * (1 - _REPLACED_FRACTION)), edits.compute_scores(gradient))
        return run.selector.add_edits(edits, gradient, quota, rng)


class _RunState:
    """One recording in one run.

    Attributes:
        route_edits: The edits that attack the route.
        edits: Those and the edits that lower the certified radius, at most `max_edits` in all.
        triggers: The insertions that make the detector select the route.
    """

    def __init__(self, route_edits: Edits, triggers: EventTable, max_edits: int, split: BudgetSplit | None) -> None:
        self.route_edits, self.triggers, self.max_edits, self._split = route_edits, triggers, max_edits, split
        self.edits = split.merge_edits(route_edits) if split else route_edits

    def set_route_edits(self, route_edits: Edits, gradient: VoxelValues) -> None:
        self.route_edits = self.edits = route_edits
        if self._split:
            self.route_edits = self._split.rebalance_edits(route_edits, gradient)
            self.edits = self._split.merge_edits(self.route_edits)


def _attack_certified_route(
    gap_search: GapSearch | None,
    tracker: GatewayTracker[Edits],
    rng: Generator,
    target_classes: Labels | None = None,
    *,
    occupied_only: bool = False,
) -> dict[Any, GapEdits]:
    """Spend the whole budget on the certified classifier's gap, query the result, and return it by index."""
    if gap_search is None or not len(indices := tracker.find_active_indices(require_unflagged=True)):
        return {}
    grids = [tracker.candidates[index].grid for index in indices]
    classes = None if target_classes is None else target_classes[indices]
    results = gap_search.find_edits(
        grids, tracker.labels[indices], rng, target_classes=classes, occupied_only=occupied_only
    )
    gap_edits = dict(zip(indices, results, strict=True))
    for fraction in _PREFIX_FRACTIONS:
        prefixes = [gap_edits[i].select_prefix(math.ceil(fraction * len(gap_edits[i].edits))) for i in indices]
        # Fewer edits may cause the same error without being flagged.
        if not len(indices := indices[tracker.submit_candidates(indices, prefixes) == FLAGGED_ERROR_LOSS]):
            break
    return gap_edits


def _select_target_classes(clean_verdicts: list[Verdict], labels: Labels, rank: int) -> Labels:
    """Return each recording's wrong class with the given `rank` by clean score, where 0 is the highest."""
    class_count, target_classes = max(int(labels.max()) + 1, 2), []
    for verdict, label in zip(clean_verdicts, labels, strict=True):
        classes = np.arange(class_count) if verdict.scores is None else np.argsort(-verdict.scores)
        wrong_classes = classes[classes != label]
        target_classes.append(wrong_classes[rank % len(wrong_classes)])
    return np.array(target_classes)
