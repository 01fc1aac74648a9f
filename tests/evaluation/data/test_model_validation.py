import numpy as np
import pytest

from spikegate import Events, Gateway, evaluate
from spikegate.classifiers import Classifier
from spikegate.evaluation import SampleSet, Suite, select_samples
from spikegate.evaluation.data.model_validation import validate_class_order
from spikegate.inputs import Binning
from spikegate.utils import ModelError
from support.gateways import make_linear_model
from support.reports import make_recordings

TEXT_ORDER = np.argsort(sorted(range(11), key=str))
SWAP = np.array([0, 1, 2, 3, 9, 5, 6, 7, 8, 4])


def add_errors(labels, class_count, error_rate, rng):
    return np.where(rng.random(len(labels)) < error_rate, rng.integers(-1, class_count, len(labels)), labels)


@pytest.mark.parametrize(("order", "count_per_class"), [(TEXT_ORDER, 4), (SWAP, 10), (np.array([1, 0]), 10)])
def test_permuted_classes_are_rejected(order, count_per_class):
    labels = np.repeat(np.arange(len(order)), count_per_class)
    with pytest.raises(ModelError, match=r"permutation of the labels.*class_order='text'"):
        validate_class_order(labels, add_errors(order[labels], len(order), 0.1, np.random.default_rng(0)))


def test_inaccurate_models_are_not_permutations():
    rng = np.random.default_rng(0)
    for class_count, count, error_rate in (
        (2, 30, 0.9),
        (10, 40, 0.5),
        (10, 1000, 0.8),
        (100, 100, 0.5),
        (100, 200, 1),
    ):
        for _ in range(40):
            labels = rng.integers(class_count, size=count)
            validate_class_order(labels, add_errors(labels, class_count, error_rate, rng))
    labels = np.repeat([0, 1, 2], 100)
    for confused in ([0, 2, 2], [0, 1, 5], [-1, -1, -1]):
        validate_class_order(labels, np.array(confused)[labels])


def test_sample_set_rejects_permutation_before_chance_accuracy():
    model, recordings = make_linear_model(), make_recordings(60)
    with pytest.raises(ModelError, match="permutation"):
        SampleSet.from_model(model, recordings, (model(recordings).labels + 1) % 3)


def test_groups_follow_samples_through_sampling_and_slicing():
    recordings = make_recordings(8)
    samples, labels, groups, indices = select_samples(recordings, None, 6, np.random.default_rng(0), groups=range(8))
    assert samples == [recordings[index] for index in indices]
    subset = SampleSet.from_model(make_linear_model(), samples, labels, groups=groups)[np.array([4, 1])]
    assert subset.samples == [recordings[int(group)] for group in subset.groups]


class FrameClassifier(Classifier):
    """Predicts the column with the most events in the first frame."""

    def __init__(self, binning):
        self.encoding = binning

    def predict(self, samples, key):
        return self.encoding.encode(samples)[:, 0].sum(axis=(1, 2))


def test_frames_that_should_start_at_first_event_are_rejected():
    labels = np.arange(40) % 2
    # A third of the recordings start after the first frame.
    starts = [index + (15_000 if index % 3 == 0 else 1) for index in range(40)]
    recordings = [
        Events(t=[start, 40_000], x=[label, 0], y=[0, 1], p=[0, 0], width=2, height=2, start=0, duration=50_000)
        for start, label in zip(starts, labels, strict=True)
    ]
    suite = Suite.from_text("version: 1\nattacks: [frame]\nsamples: {evaluation: 1}")
    with pytest.raises(ModelError, match=r"65% with .* but 100% .*align='first-event'"):
        evaluate(Gateway(FrameClassifier(Binning(3, "10ms")), "direct"), recordings, labels, suite=suite)
    aligned = Gateway(FrameClassifier(Binning(3, "10ms", align="first-event")), "direct")
    assert evaluate(aligned, recordings, labels, suite=suite).clean.accuracy["bare"].value == 1
