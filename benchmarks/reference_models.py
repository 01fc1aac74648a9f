"""The datasets and reference models that the benchmarks share."""

import os
import sys
import time
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from spikegate import Events, read_dataset
from spikegate.classifiers import Classifier, FunctionClassifier, NirClassifier, TorchClassifier
from spikegate.classifiers.reference import ReferenceNetwork, train_reference
from spikegate.inputs import Binning, Dataset, Sample

RESULTS_DIRECTORY = Path("results")
# The default calibration with a short report, for benchmarks that attack the gateway themselves.
FITTING_SUITE = "{version: 1, extends: default, samples: {evaluation: 4}}"
NMNIST_BINNING = Binning(steps=30, step="10ms")


def get_data_path(name: str) -> Path:
    """Return the path of `name` under `SPIKEGATE_DATA`, or exit if that variable is not set."""
    if "SPIKEGATE_DATA" not in os.environ:
        sys.exit("SPIKEGATE_DATA is not set; set it to a directory with the files that docs/results.md lists")
    return Path(os.environ["SPIKEGATE_DATA"]) / name


def read_nmnist(split: str) -> Dataset:
    """Return the `"train"` or `"test"` split of N-MNIST."""
    return read_dataset(get_data_path("nmnist.zip"), split=split)


def read_gestures() -> tuple[Dataset, Dataset]:
    """Return the real gestures of subjects 1 to 14 and of subjects 15 to 19, with the subjects as groups."""
    with np.load(get_data_path("dvs-gesture-64.npz")) as arrays:
        increments = np.array([1, 256, 65536]) @ arrays["delta"]
        offsets, labels, subjects = arrays["offsets"], arrays["label"], arrays["subject"]
    # A running sum is `ms * 4096 + y * 64 + x`. The polarities are merged.
    codes = [np.cumsum(increments[start:end]) for start, end in pairwise(offsets)]
    window = {"width": 64, "height": 64, "start": 0, "duration": 1_450_000}
    recordings = [Events(t=c // 4096 * 1000, x=c % 64, y=c // 64 % 64, p=np.ones_like(c), **window) for c in codes]
    dataset = Dataset(
        recordings.__getitem__, np.arange(len(labels)), labels.astype(np.int64), groups=subjects.astype(str)
    )
    training_count = int(np.sum(subjects <= 14))
    return dataset[:training_count], dataset[training_count:]


def load_or_train_model(
    name: str, dataset: Dataset, encoding: Binning, epochs: int = 60, architecture: str = "mlp"
) -> TorchClassifier:
    """Return one of the thesis's reference networks. Its weights are cached in `results/NAME.pt`."""
    path = RESULTS_DIRECTORY / f"{name}.pt"
    if not path.exists():
        RESULTS_DIRECTORY.mkdir(exist_ok=True)
        model = train_reference(
            list(dataset), dataset.labels, encoding=encoding, architecture=architecture, epochs=epochs
        )
        torch.save(model.net.state_dict(), path)
    network = ReferenceNetwork(architecture, encoding.get_frame_shape(dataset[0]), int(dataset.labels.max()) + 1)
    network.load_state_dict(torch.load(path, weights_only=True))
    return TorchClassifier(network.eval(), encoding=encoding, layout="TNCHW")


@cache
def load_reference_model() -> TorchClassifier:
    """Return the reference network for N-MNIST."""
    return load_or_train_model("reference", read_nmnist("train"), NMNIST_BINNING)


def load_nir_model() -> Classifier:
    """Return the published convolutional network for N-MNIST."""
    path = get_data_path("models/nmnist-cnn.nir")
    return NirClassifier(path, encoding=NMNIST_BINNING, dt=1, reset="subtract", multi_spike=True, floor=-1)


def wrap_as_function(model: Classifier, seconds_per_sample: float = 0.0) -> FunctionClassifier:
    """Return `model` without gradients or a declared encoding, delayed to at least `seconds_per_sample`."""

    def compute_scores(samples: Sequence[Sample]) -> NDArray[np.float32]:
        end_time = time.perf_counter() + seconds_per_sample * len(samples)
        predictions = model(samples)
        time.sleep(max(end_time - time.perf_counter(), 0))
        return predictions.scores

    return FunctionClassifier(compute_scores)


MODEL_LOADERS = {"reference": load_reference_model, "nir": load_nir_model}
