"""Runs trials under a query budget: a few samples in each round, until the stage's quota is used."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from spikegate.evaluation.data.sample_set import SampleSet
from spikegate.evaluation.execution.config import Stage
from spikegate.evaluation.execution.executor import JobExecutor
from spikegate.evaluation.execution.query_budget import QueryBudget, QueryLimitError
from spikegate.evaluation.trials import Outcome, Trial


@dataclass(frozen=True)
class BudgetedTrialRunner:
    """Runs all of a stage's trials in one job, so that the order of queries is deterministic."""

    executor: JobExecutor

    def run_trials[Key](self, stage: Stage, trials: Mapping[Key, Trial]) -> dict[Key, Outcome]:
        """See `TrialRunner.run_trials`."""
        job = partial(self._run_within_quota, trials, self.executor.budget.get_quota(stage.quota))
        return self.executor.run_jobs(stage, {"rounds": job})["rounds"]

    def _run_within_quota[Key](
        self, trials: Mapping[Key, Trial], quota: float, rng: np.random.Generator
    ) -> dict[Key, Outcome]:
        """Give each sample set an equal part of the remaining quota, largest first: its trials are the cheapest."""
        datasets = sorted(
            {id(trial.dataset): trial.dataset for trial in trials.values()}.values(), key=len, reverse=True
        )
        budget = self.executor.budget
        final_count = budget.query_count + quota
        outcomes: dict[Key, list[Outcome]] = {}
        for index, dataset in enumerate(datasets):
            functions = {key: trial.function for key, trial in trials.items() if trial.dataset is dataset}
            max_queries = (final_count - budget.query_count) / (len(datasets) - index)
            outcomes |= run_rounds(functions, dataset, budget, max_queries, rng)
        return {key: Outcome.concatenate(outcomes[key]) for key in trials if key in outcomes}


def run_rounds[Key, Result](
    functions: Mapping[Key, Callable[[SampleSet, np.random.Generator], Result]],
    dataset: SampleSet,
    budget: QueryBudget,
    max_queries: float,
    rng: np.random.Generator,
) -> dict[Key, list[Result]]:
    """Apply every function to the same successive chunks of `dataset`, using at most `max_queries` queries.

    Returns:
        Each function's result for each chunk. A function that cannot process one sample with an equal part of the
        queries is omitted.
    """
    initial_count, results = budget.query_count, {}
    final_count = initial_count + max_queries
    for index, (key, function) in enumerate(functions.items()):
        limit = (final_count - budget.query_count) / (len(functions) - index)
        with suppress(QueryLimitError), budget.limit_queries(limit):
            results[key] = [function(dataset[:1], rng)]
    offset, max_size = 1, dataset.compute_chunk_size()
    with suppress(QueryLimitError), budget.limit_queries(final_count - budget.query_count):
        while results and offset < len(dataset):
            # A round that exceeds the limit is discarded, so each plans to use half of the remaining queries.
            used_count = max(budget.query_count - initial_count, 1)
            size = int(np.clip((max_queries - used_count) / (used_count / offset) / 2, 1, min(max_size, 2 * offset)))
            round_results = {key: functions[key](dataset[offset : offset + size], rng) for key in results}
            for key, result in round_results.items():
                results[key].append(result)
            offset += size
    return results
