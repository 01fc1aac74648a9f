import numpy as np
import pytest
import torch

from spikegate.attacks.gradients import compute_margin_gradients, project_orthogonal, validate_gradient
from spikegate.utils import ModelError


@pytest.mark.parametrize(("target_classes", "expected"), [(None, [-1, 1, 0]), (np.array([2]), [-1, 0, 1])])
def test_margin_gradient_points_from_label_to_wrong_class(target_classes, expected):
    scores = torch.tensor([[9.0, 8.0, 0.0]])
    [gradient] = compute_margin_gradients(lambda inputs: inputs * 1, [scores], np.array([0]), target_classes)
    assert gradient[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_margin_gradient_rejects_detached_scores():
    with pytest.raises(ModelError, match="no gradient"):
        compute_margin_gradients(torch.Tensor.detach, [torch.ones(1, 2)], np.array([0]))


def test_validate_gradient_rejects_nan_even_if_zero_is_allowed():
    validate_gradient(np.zeros(3, np.float32), allow_zero=True)
    with pytest.raises(ModelError, match="not finite"):
        validate_gradient(np.array([0, np.nan], np.float32), allow_zero=True)


@pytest.mark.parametrize("convert", [np.array, lambda values: torch.tensor(values).view(1, 1, 1, 2)])
@pytest.mark.parametrize(("direction", "expected"), [([2.0, 0.0], [0, 4]), ([0.0, 0.0], [3, 4])])
def test_project_orthogonal_removes_component(convert, direction, expected):
    assert project_orthogonal(convert([3.0, 4.0]), convert(direction)).ravel().tolist() == expected
