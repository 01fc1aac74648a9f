"""The examples, loss and validation metric that both detectors train with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import roc_curve
from torch import Tensor, nn

from spikegate.detectors.detection import EVIDENCE_INDEX, FIRST_KIND_INDEX, SIZE_INDEX
from spikegate.networks import TrainingConfig, forward_and_reset, train_network

CLEAN = -1


@dataclass(frozen=True)
class DetectorExamples:
    """Encoded samples with their training targets.

    Attributes:
        spikes: The encoder's outputs, `[N, ...]`.
        kinds: `[N]` indices into `KINDS`, or `CLEAN`.
        sizes: `[N]` perturbation sizes in [0, 1].
        sources: `[N]` indices of the underlying clean samples, so that validation shares none with training.
    """

    spikes: NDArray[Any]
    kinds: NDArray[np.int64]
    sizes: NDArray[np.float32]
    sources: NDArray[np.int64]

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Return the examples of all `batches`, in order."""
        return cls(*map(np.concatenate, zip(*(vars(batch).values() for batch in batches), strict=True)))

    def __getitem__(self, indices: NDArray[Any]) -> DetectorExamples:
        return DetectorExamples(*(column[indices] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.kinds)

    def split_by_source(self) -> tuple[DetectorExamples, DetectorExamples]:
        """Return the training examples, and the validation examples, which come from a fifth of the sources."""
        validation_mask = np.unique(self.sources, return_inverse=True)[1] % 5 == 0
        return self[~validation_mask], self[validation_mask]


def normalize_sizes(sizes: NDArray[Any], minimum: float, maximum: float) -> NDArray[np.float32]:
    """Map perturbation `sizes` to targets in [0, 1], on a scale that is logarithmic from `minimum` to `maximum`."""
    return np.minimum(np.log1p(sizes / minimum) / math.log1p(maximum / minimum), 1).astype(np.float32)


def train_detector_network(
    network: nn.Module,
    examples: DetectorExamples,
    config: TrainingConfig,
    rng: np.random.Generator,
    margins: NDArray[np.float32] | None = None,
    ceilings: NDArray[np.float32] | None = None,
) -> None:
    """Train the evidence output on all examples, and the size and kind outputs on the attacked ones.

    Clean and attacked examples each have half of the evidence loss's weight.

    Args:
        network: Trained in place.
        examples: Both clean and attacked examples.
        config: The optimizer's settings.
        rng: Orders the batches.
        margins: `[N]` amounts by which each example's evidence must exceed that of a barely detected attack.
        ceilings: `[N]` values that each example's evidence should stay below.
    """
    kinds, sizes = torch.from_numpy(examples.kinds), torch.from_numpy(examples.sizes)
    attacked = kinds != CLEAN
    weights = torch.where(attacked, 0.5 / attacked.float().mean(), 0.5 / (~attacked).float().mean())

    def compute_loss(indices: NDArray[np.intp]) -> Tensor:
        outputs = forward_and_reset(network, torch.from_numpy(examples.spikes[indices]).float())
        targets = attacked[indices].float()
        evidence = outputs[:, EVIDENCE_INDEX] - (0 if margins is None else torch.from_numpy(margins[indices]))
        loss = nn.functional.binary_cross_entropy_with_logits(evidence, targets, weights[indices])
        if ceilings is not None:
            loss = loss + 0.2 * (outputs[:, EVIDENCE_INDEX] - torch.from_numpy(ceilings[indices])).relu().mean()
        size_loss = (outputs[:, SIZE_INDEX].sigmoid() - sizes[indices]).abs()
        kind_loss = nn.functional.cross_entropy(
            outputs[:, FIRST_KIND_INDEX:], kinds[indices].clamp(min=0), reduction="none"
        )
        return loss + (targets * (3 * size_loss + 0.5 * kind_loss)).mean()

    train_network(network, compute_loss, len(examples), config, rng)


def compute_balanced_accuracy(network: nn.Module, examples: DetectorExamples) -> float:
    """Return the balanced accuracy on `examples` at the best threshold, since the real one is set later."""
    with torch.no_grad():
        chunks = torch.from_numpy(examples.spikes).split(512)
        evidence = torch.cat([forward_and_reset(network, chunk.float())[:, EVIDENCE_INDEX] for chunk in chunks])
    false_positive_rates, true_positive_rates, _ = roc_curve(examples.kinds != CLEAN, evidence.numpy())
    return float((true_positive_rates + 1 - false_positive_rates).max()) / 2
