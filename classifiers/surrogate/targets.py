"""The regression targets of distillation."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spikegate.classifiers.base import Predictions
from spikegate.utils import ModelError


def compute_score_targets(batches: Sequence[Predictions]) -> NDArray[np.float32]:
    """Return the scores of all `batches` as one `[N, classes]` array, clipped and with each row's mean at zero.

    Raises:
        ModelError: If every class has the same score for every sample.
    """
    class_count = max(
        2, *(int(batch.labels.max()) + 1 if batch.scores is None else batch.scores.shape[1] for batch in batches)
    )
    scores = np.concatenate([batch.to_scores(class_count) for batch in batches])
    # A log-probability far below the others does not locate the decision boundary, and would dominate the loss.
    gaps = scores.max(axis=1, keepdims=True) - scores
    gaps = np.minimum(gaps, 3 * np.quantile(gaps[gaps < 1e29], 0.9) or gaps.max())
    if not gaps.any():
        raise ModelError("the model gives every class the same score for every input, so it has no gradients")
    return gaps.mean(axis=1, keepdims=True) - gaps
