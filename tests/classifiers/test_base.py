import subprocess
import sys

import numpy as np
import pytest

from spikegate.classifiers import NO_DECISION, Classifier
from spikegate.inputs import Binning
from spikegate.utils import ModelError, ParameterError
from support import make_random_events

BATCH = [make_random_events(seed) for seed in range(3)]


class ConstantClassifier(Classifier):
    def __init__(self, output, encoding=None):
        self.output, self.encoding = output, encoding

    def predict(self, samples, key):
        return self.output


def test_classifier_returns_no_decision_for_tied_scores():
    assert ConstantClassifier([[0, 0], [3, 3], [1, 2]])(BATCH).labels.tolist() == [NO_DECISION, NO_DECISION, 1]


def test_classifier_accepts_negative_infinity_as_log_probability():
    predictions = ConstantClassifier([[-np.inf, 0.0]])(BATCH[:1])
    assert predictions.labels.tolist() == [1]
    assert np.isfinite(predictions.scores).all()


def test_to_scores_one_hot_encodes_labels():
    predictions = ConstantClassifier([2, NO_DECISION, 0])(BATCH)
    assert predictions.scores is None
    assert predictions.to_scores(3).tolist() == [[0, 0, 1], [0, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (np.zeros((2, 4)), "shape"),
        (np.zeros((3, 1)), "shape"),
        (np.zeros((3, 4, 5)), "shape"),
        (["a", "b", "c"], "must return"),
        (np.full((3, 4), np.nan), "NaN"),
        (np.full((3, 4), np.inf), "infinite"),
        ([0.2, 0.9, 0.4], "class labels"),
    ],
)
def test_classifier_rejects_invalid_output(output, message):
    with pytest.raises(ModelError, match=message):
        ConstantClassifier(output)(BATCH)


def test_classifier_rejects_wrong_input_kind():
    with pytest.raises(ParameterError, match="takes events, not images"):
        ConstantClassifier([0], Binning(3))(np.zeros((1, 1, 4, 4)))


def test_serving_adapters_import_without_torch():
    code = (
        "import sys; sys.modules.update(torch=None, onnx=None);"
        "from spikegate.classifiers import FunctionClassifier, HardenedModel, OnnxClassifier;"
        "from spikegate.classifiers import TorchClassifier"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert result.stderr.endswith(
        "TorchClassifier needs torch; install it with: pip install 'spikegate[calibration]'\n"
    )
