"""Detects a model whose classes or frames do not match the data. Every later metric would be wrong."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtr

from spikegate.classifiers import NO_DECISION, Classifier
from spikegate.inputs import Binning
from spikegate.utils import Keyword, ModelError

# A mismatch stops the run, so chance must rarely produce one.
_SIGNIFICANCE_LEVEL = 0.001
_MAX_LISTED_CLASSES = 4


def compute_sign_test(win_count: int, loss_count: int) -> float:
    """Return the one-sided p-value of `win_count` wins against `loss_count` losses, if both are equally likely."""
    return float(bdtr(loss_count, win_count + loss_count, 0.5)) if win_count else 1.0


def validate_class_order(labels: NDArray[np.int64], predicted_labels: NDArray[np.int64]) -> None:
    """Raise `ModelError` if `predicted_labels` match a permutation of `labels` significantly better than `labels`."""
    is_decided = predicted_labels != NO_DECISION
    classes, indices = np.unique([labels[is_decided], predicted_labels[is_decided]], return_inverse=True)
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, tuple(indices.reshape(2, -1)), 1)
    # The diagonal's bonus keeps a class in a tie unmoved.
    sources, targets = linear_sum_assignment(confusion + np.eye(len(classes)) / (len(classes) + 1), maximize=True)
    match_counts, class_sizes = confusion[sources, targets], confusion.sum(axis=1)
    is_moved = (sources != targets) & (match_counts > 0)
    # Some permutation fits one sample of every class, so each class's first match is no evidence.
    win_count, loss_count = (match_counts[is_moved] - 1).sum(), confusion.diagonal()[sources != targets].sum()
    is_consistent = is_moved & (match_counts > 1) & (2 * match_counts > class_sizes)
    # A model that only confuses one class with another has no second consistent class.
    if is_consistent.sum() < 2 or 2 * win_count <= class_sizes[is_moved].sum():
        return
    if compute_sign_test(win_count, loss_count) < _SIGNIFICANCE_LEVEL:
        pairs = [f"{classes[index]} as {classes[targets[index]]}" for index in np.flatnonzero(is_consistent)]
        examples = ", ".join(pairs[:_MAX_LISTED_CLASSES]) + ", ..." * (len(pairs) > _MAX_LISTED_CLASSES)
        accuracy, permuted_accuracy = confusion.trace() / len(labels), match_counts.sum() / len(labels)
        raise ModelError(
            t"the model's predictions are a permutation of the labels: it classifies label {examples}. Its accuracy is "
            t"{f'{accuracy:.0%}'}, and {f'{permuted_accuracy:.0%}'} with the classes renumbered. Read the dataset with "
            t"{Keyword('class_order', 'text')} if the model was trained on directories in the order 0, 1, 10, 2, as "
            t"torchvision and SpikingJelly index them; otherwise list the model's classes in {Keyword('class_order')}",
            "labels",
        )


def validate_frame_start(
    model: Classifier, recordings: Sequence[Any], labels: NDArray[np.int64], was_correct: NDArray[np.bool_]
) -> None:
    """Raise `ModelError` if `model` is significantly more accurate when its frames start at the first event.

    Args:
        model: Queried at most once for each recording, and only if its frames start at the window's start.
        recordings: Clean samples.
        labels: Their true labels, `[N]`.
        was_correct: Which of them the model classifies correctly as they are, `[N]`.
    """
    if not isinstance(model.encoding, Binning) or not model.encoding.has_fixed_edges:
        return
    is_delayed = np.array([len(recording) and recording.t[0] > recording.start for recording in recordings], bool)

    def classify_shifted(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        shifted = [
            recordings[index].with_window(int(recordings[index].t[0])) for index in np.flatnonzero(mask).tolist()
        ]
        return model(shifted).labels == labels[mask]

    # Most models have too few errors for a significant result, and are not queried.
    if compute_sign_test(int(np.sum(is_delayed & ~was_correct)), 0) >= _SIGNIFICANCE_LEVEL:
        return
    win_count = int(classify_shifted(is_delayed & ~was_correct).sum())
    if compute_sign_test(win_count, 0) >= _SIGNIFICANCE_LEVEL:
        return
    loss_count = int(np.sum(~classify_shifted(is_delayed & was_correct)))
    if compute_sign_test(win_count, loss_count) < _SIGNIFICANCE_LEVEL:
        accuracy = was_correct.mean()
        shifted_accuracy = accuracy + (win_count - loss_count) / len(labels)
        raise ModelError(
            t"the model's accuracy is {f'{accuracy:.0%}'} with frames that start at the window's start, but "
            t"{f'{shifted_accuracy:.0%}'} with frames that start at the first event, as in SpikingJelly and Tonic; "
            t"set {Keyword('align', 'first-event')} in its Binning",
            "encoding",
            model.encoding,
        )
