"""The attacked samples on which the detector trains."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spikegate.attacks import Attack, AttackResult, Target
from spikegate.calibration.context import CalibrationContext
from spikegate.calibration.training.base import AttackedBatch
from spikegate.evaluation import QueryBudget, QueryLimitError, SampleSet, draw_seed
from spikegate.inputs import Events

# The events or pixel values of all batches that are held in memory at once, counted before the attack.
_MAX_RETAINED_SIZE = 16_000_000


@dataclass(frozen=True)
class BatchSpec:
    """One run of `attack`, with `seed`, on the training samples at `source_indices`."""

    job_id: str
    attack: Attack
    source_indices: NDArray[np.int64]
    seed: int


@dataclass(frozen=True)
class AttackPlan:
    """Each fitted attack on its own random subset of the training split.

    Args:
        target: What the attacks run against.
        training: The training split.
        budget: Limits the queries of `generate_batches`.
        batches_by_attack: The batches of each attack.
    """

    target: Target
    training: SampleSet
    budget: QueryBudget
    batches_by_attack: list[list[BatchSpec]]

    @classmethod
    def from_context(cls, context: CalibrationContext) -> Self:
        """Draw the samples and the seed of each batch."""
        training, budget = context.splits.training, context.executor.budget
        # A batch that exceeds the query limit is discarded, so batches are small under a budget.
        batch_size = training.compute_chunk_size() if budget.max_queries is None else 2
        rng, batches_by_attack = context.executor.create_rng("attacked batches"), []
        for title, attack in context.suite.attacks.items():
            sources = rng.permutation(training.find_usable_indices())[: context.suite.samples.training]
            batches_by_attack.append(
                [
                    BatchSpec(f"batch {title} {start}", attack, sources[start : start + batch_size], draw_seed(rng))
                    for start in range(0, len(sources), batch_size)
                ]
            )
        return cls(context.target, training, budget, batches_by_attack)

    def select_parallel_batches(self) -> list[BatchSpec]:
        """Return the batches to run as separate jobs: as many as fit in memory, and none under a query budget."""
        if self.budget.max_queries is not None:
            return []
        # Gradient attacks have priority: they are the slowest, and their results are the smallest.
        batches = [batch for attack_batches in self.batches_by_attack for batch in attack_batches]
        batches.sort(key=lambda batch: not batch.attack.needs_gradients)
        sizes = np.cumsum([sum(map(_estimate_size, self.training[batch.source_indices].samples)) for batch in batches])
        return batches[: np.count_nonzero(sizes <= _MAX_RETAINED_SIZE)]

    def run_attack(self, batch: BatchSpec) -> AttackResult:
        """Return the result of `batch`."""
        dataset = self.training[batch.source_indices]
        return batch.attack(self.target, dataset.samples, dataset.labels, seed=batch.seed)

    def generate_batches(self, results: Mapping[str, AttackResult]) -> Iterator[AttackedBatch]:
        """Yield every batch that the query budget allows. One whose job id is not in `results` runs on demand."""
        budget = self.budget
        final_count = budget.query_count + budget.get_quota("detector")
        for index, batches in enumerate(self.batches_by_attack):
            max_count = (final_count - budget.query_count) / (len(self.batches_by_attack) - index)
            with suppress(QueryLimitError), budget.limit_queries(max_count):
                for batch in batches:
                    result = results[batch.job_id] if batch.job_id in results else self.run_attack(batch)
                    yield AttackedBatch(batch.attack, batch.source_indices, result)


def _estimate_size(sample: Any) -> int:
    # On a large sensor, the number of injected events depends on the pixel count, however sparse the scene is.
    return max(len(sample), sample.width * sample.height) if isinstance(sample, Events) else sample.size
