"""The image datasets and reference models of the AdverQuil benchmark."""

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from reference_models import RESULTS_DIRECTORY, get_data_path

from spikegate import read_dataset
from spikegate.classifiers import TorchClassifier
from spikegate.classifiers.image_reference import ARCHITECTURE_CONFIGS, train_image_reference
from spikegate.inputs import to_eight_bits
from spikegate.networks import RateNetwork


@dataclass(frozen=True)
class ImageCase:
    """One image dataset and its reference model.

    Args:
        name: The name on the command line and in result files.
        file_name: The dataset's file under `SPIKEGATE_DATA`.
        architecture: A key of `ARCHITECTURE_CONFIGS`.
        detection_epsilon: The FGSM epsilon that the detector must flag.
        calibration_count: The number of training images to calibrate on.
        noise_std: The standard deviation of the sensor noise added to the clean images.
    """

    name: str
    file_name: str
    architecture: str
    detection_epsilon: float
    calibration_count: int = 5000
    noise_std: float = 0.0

    def load_split(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the `[N, C, H, W]` images and `[N]` labels of `split`."""
        dataset = read_dataset(get_data_path(self.file_name), split=split)
        images = np.stack(list(dataset))
        if self.noise_std:
            noise = np.random.default_rng(len(images)).standard_normal(images.shape, np.float32)
            images = to_eight_bits((images + self.noise_std * noise).clip(0, 1))
        return images, dataset.labels

    @cached_property
    def training_set(self) -> tuple[np.ndarray, np.ndarray]:
        return self.load_split("train")

    @cached_property
    def test_set(self) -> tuple[np.ndarray, np.ndarray]:
        return self.load_split("test")

    @cached_property
    def model(self) -> TorchClassifier:
        """The reference model. Its weights are cached in `results/NAME.pt`."""
        path, config = RESULTS_DIRECTORY / f"{self.name}.pt", ARCHITECTURE_CONFIGS[self.architecture]
        if not path.exists():
            RESULTS_DIRECTORY.mkdir(exist_ok=True)
            start_time = time.process_time()
            torch.save(train_image_reference(*self.training_set, design=config).net.cpu().state_dict(), path)
            print(f"Trained the reference in {time.process_time() - start_time:.0f} s of CPU time")
        network = RateNetwork(self.test_set[0].shape[1:], 10, config.layers, np.random.default_rng(0)).to_spiking()
        network.load_state_dict(torch.load(path, weights_only=True))
        return TorchClassifier(network, encoding=config.encoding, layout="TNCHW")


IMAGE_CASES = {
    case.name: case
    for case in (
        ImageCase("mnist", "mnist.npz", "digits", detection_epsilon=0.02),
        ImageCase("noisy-mnist", "mnist.npz", "digits", detection_epsilon=0.02, noise_std=0.02),
        ImageCase("cifar10", "cifar10.npz", "photos", detection_epsilon=0.04, calibration_count=20_000),
    )
}
