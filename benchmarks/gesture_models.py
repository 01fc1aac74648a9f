"""Two classifiers of different architectures for the real gestures, both trained on subjects 1 to 14."""

import numpy as np
import torch
from reference_models import RESULTS_DIRECTORY, load_or_train_model
from torch import nn

from spikegate.classifiers import TorchClassifier
from spikegate.inputs import Binning, Dataset
from spikegate.networks import MultiSpikeNeuron, TrainingConfig, initialize_weights, train_network

THESIS_BINNING = Binning(29, "50ms", polarity="merged")


def load_thesis_model(training_set: Dataset) -> TorchClassifier:
    """Return the thesis's seven-layer network."""
    return load_or_train_model("gestures", training_set, THESIS_BINNING, epochs=200, architecture="gesture")


def load_convolutional_model(training_set: Dataset) -> TorchClassifier:
    """Return two spiking convolutions over each pair of frames, trained without augmentation as a first attempt is."""
    path, encoding = RESULTS_DIRECTORY / "gestures-convolutional.pt", Binning(16, downsample=4, polarity="merged")
    rng, labels = np.random.default_rng(0), torch.from_numpy(training_set.labels)
    network = nn.Sequential(
        nn.Conv3d(1, 16, (2, 5, 5), 2, (0, 2, 2)),
        nn.BatchNorm3d(16),
        MultiSpikeNeuron(),
        nn.Conv3d(16, 32, (2, 3, 3), (1, 2, 2), (0, 1, 1)),
        nn.BatchNorm3d(32),
        MultiSpikeNeuron(),
        nn.AvgPool3d((7, 1, 1)),
        nn.Flatten(),
        initialize_weights(nn.Linear(32 * 4 * 4, int(labels.max()) + 1), rng),
    )
    if not path.exists():
        frames = torch.from_numpy(encoding.encode(list(training_set))).transpose(1, 2)
        generator = torch.Generator().manual_seed(0)
        for convolution in network[0], network[3]:
            nn.init.kaiming_uniform_(convolution.weight, generator=generator)
            nn.init.zeros_(convolution.bias)

        def compute_loss(indices: np.ndarray) -> torch.Tensor:
            return nn.functional.cross_entropy(network(frames[indices]), labels[indices])

        train_network(network, compute_loss, len(labels), TrainingConfig(500, 32, learning_rate=1e-2), rng)
        RESULTS_DIRECTORY.mkdir(exist_ok=True)
        torch.save(network.state_dict(), path)
    network.load_state_dict(torch.load(path, weights_only=True))
    return TorchClassifier(network.eval(), encoding=encoding, layout="NCTHW")
