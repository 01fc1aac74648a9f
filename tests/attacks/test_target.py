import pytest
import torch

from spikegate.attacks import Noise, SparseGradient, Target
from spikegate.classifiers import FunctionClassifier
from spikegate.networks import make_differentiable, move_to_device
from spikegate.utils import ParameterError
from support import digits


@pytest.mark.parametrize("predict", [digits.compute_scores, lambda batch: digits.compute_scores(batch).argmax(axis=1)])
def test_surrogate_gradients_outperform_random_noise(predict):
    recordings, labels = digits.get_test_samples(20)
    target = Target(FunctionClassifier(predict), digits.get_splits()["calibration"][0], surrogate_queries=800)
    guided, random = (attack(target, recordings, labels) for attack in (SparseGradient(0.3, steps=10), Noise(0.12)))
    assert guided.sizes.mean() <= random.sizes.mean()
    assert guided.success.mean() >= random.success.mean() + 0.5


def test_cpu_device_matches_default_device():
    recordings, labels = digits.get_test_samples(4)
    targets = [
        Target(digits.build_black_box(), recordings, surrogate_queries=64, device=device) for device in (None, "cpu")
    ]
    default, explicit = (SparseGradient(steps=2)(target, recordings, labels).samples for target in targets)
    assert default == explicit != recordings


def test_move_to_device_moves_only_rebuilt_networks():
    network = torch.nn.Linear(3, 2)
    # The meta device is always available, but has no data to copy back to the CPU.
    with pytest.raises(NotImplementedError, match="meta"):
        move_to_device(make_differentiable(network, None), "meta").forward(torch.ones(1, 3))
    assert network.weight.is_meta
    user_model = digits.build_white_box().differentiable()
    assert move_to_device(user_model, "meta") is user_model


def test_attack_rejects_unknown_device():
    with pytest.raises(ParameterError, match="abacus") as error:
        SparseGradient()(digits.build_black_box(), *digits.get_test_samples(4), device="abacus")
    assert error.value.parameter == "device"


def test_attack_rejects_device_with_target():
    recordings, labels = digits.get_test_samples(4)
    with pytest.raises(ParameterError, match="has its own device"):
        SparseGradient()(Target(digits.build_black_box(), recordings), recordings, labels, device="cpu")
