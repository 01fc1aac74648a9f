"""The demo: train a spiking network on digits, calibrate a gateway for it, and write sample inputs."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_digits

from spikegate.attacks import FGSM, PGD, Attack, Dash, GaussianNoise, MaskAwareDash, Noise
from spikegate.calibration import calibrate
from spikegate.classifiers import Classifier, save_onnx, train_image_reference, train_reference
from spikegate.cli.output_files import check_outputs, write_text
from spikegate.gateway import Gateway
from spikegate.inputs import Binning, Events, Sample, as_sample, simulated_digits, write_events

_TRAINING_RECORDING_COUNT, _CALIBRATION_RECORDING_COUNT = 900, 800
_TRAINING_IMAGE_COUNT = 800
_EVENT_ATTACKS: dict[str, Attack] = {"noise": Noise(1), "dash": Dash(), "moving-dash": MaskAwareDash()}
_IMAGE_ATTACKS: dict[str, Attack] = {"noise": GaussianNoise(0.3), "fgsm": FGSM(0.2), "pgd": PGD(0.1)}
_CHECKSUM_FILE_NAME = ".demo-checksums.json"


def list_demo_files(output_directory: Path, use_images: bool) -> list[Path]:
    """Return the files that `build_demo` writes: the model, the clean sample, then one sample per attack."""
    attacks, suffix = (_IMAGE_ATTACKS, "png") if use_images else (_EVENT_ATTACKS, "npz")
    sample_paths = [output_directory / "samples" / f"{name}.{suffix}" for name in ("clean", *attacks)]
    return [output_directory / "digits.onnx", *sample_paths]


@contextmanager
def replace_earlier_demo(output_directory: Path, paths: list[Path], force: bool) -> Iterator[None]:
    """Let the block write `paths` only over the unchanged files of an earlier demo, and record their checksums.

    Raises:
        ParameterError: Unless `force`, if one of `paths` is any other file.
    """
    checksum_path = output_directory / _CHECKSUM_FILE_NAME
    checksums = json.loads(checksum_path.read_bytes()) if checksum_path.is_file() else []
    other_samples = {*list_demo_files(output_directory, True), *list_demo_files(output_directory, False)} - {*paths}
    unchanged_paths = {path for path in (*paths, *other_samples) if path.is_file() and _hash_file(path) in checksums}
    check_outputs([path for path in paths if path not in unchanged_paths], force)
    yield
    # `classify` refuses a directory that mixes recordings and images.
    for path in unchanged_paths & other_samples:
        path.unlink()
    write_text(checksum_path, json.dumps([_hash_file(path) for path in paths]))


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def build_demo(
    output_directory: Path, use_images: bool, seed: int, report_progress: Callable[[str], None]
) -> tuple[Gateway, dict[str, Path]]:
    """Train and calibrate on disjoint samples, and write the model and attacked copies of one further sample.

    Args:
        output_directory: The directory for `digits.onnx` and `samples/`.
        use_images: Whether to use scikit-learn's digit images instead of simulated recordings.
        seed: The seed of the data, the training, the calibration and the attacks.
        report_progress: Called with a description before the training starts.

    Returns:
        The gateway, and the written paths under "model" and "samples".
    """
    samples: Any
    model: Classifier
    if use_images:
        report_progress("Training a spiking network on images of digits")
        count, (samples, labels) = _TRAINING_IMAGE_COUNT, _load_digit_images(seed)
        model = train_image_reference(samples[:count], labels[:count], effort=0.1, seed=seed)
    else:
        report_progress("Simulating recordings of digits, and training a spiking network on them")
        count = _TRAINING_RECORDING_COUNT
        samples, labels = simulated_digits(count + _CALIBRATION_RECORDING_COUNT + 1, seed=seed)
        model = train_reference(samples[:count], labels[:count], encoding=Binning(30, "10ms"), seed=seed, epochs=20)
    gateway = calibrate(model, samples[count:-1], labels[count:-1], suite="quick", seed=seed)

    model_path, clean_path, *attacked_paths = list_demo_files(output_directory, use_images)
    save_onnx(model, model_path, sample=samples[-1] if use_images else None)
    _write_sample(as_sample(samples[-1]), clean_path)
    for path, attack in zip(attacked_paths, (_IMAGE_ATTACKS if use_images else _EVENT_ATTACKS).values(), strict=True):
        _write_sample(attack(model, samples[-1:], labels[-1:], seed=seed).samples[0], path)
    return gateway, {"model": model_path, "samples": clean_path.parent}


def _load_digit_images(seed: int) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """Return scikit-learn's digits, shuffled and upscaled to MNIST's `[N, 1, 28, 28]`, and their labels."""
    digits = load_digits()
    order = np.random.default_rng(seed).permutation(len(digits.target))
    originals = (digits.images[order] * (255 / 16)).astype(np.uint8)
    upscaled = [np.asarray(Image.fromarray(image).resize((20, 20), Image.Resampling.BICUBIC)) for image in originals]
    return np.pad(np.stack(upscaled), ((0, 0), (4, 4), (4, 4)))[:, None], digits.target[order]


def _write_sample(sample: Sample, path: Path) -> None:
    if isinstance(sample, Events):
        write_events(sample, path)
    else:
        Image.fromarray(np.rint(255 * sample[0]).astype(np.uint8)).save(path)
