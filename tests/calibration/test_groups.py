"""Samples of one person or camera stay in one split."""

import numpy as np
import pytest

from spikegate import Gateway
from spikegate.calibration.config import CalibrationConfig
from spikegate.calibration.splits import InputData, split_data
from spikegate.evaluation import ExecutionConfig, JobExecutor
from spikegate.utils import ParameterError
from support import digits


def split_samples(**data):
    executor = JobExecutor(ExecutionConfig(), Gateway(digits.build_black_box(), "direct"))
    return split_data(InputData(*digits.get_calibration_samples(120), **data), "quick", CalibrationConfig(), executor)[
        0
    ]


@pytest.mark.parametrize("group_count", [3, 12])
def test_no_group_is_in_two_splits(group_count):
    splits = split_samples(groups=np.arange(120) % group_count)
    groups = [set(part.groups) for part in (splits.training, splits.tuning, splits.evaluation)]
    assert all(groups)
    assert sum(map(len, groups)) == len(set.union(*groups)) == group_count


def test_too_few_groups_are_rejected():
    with pytest.raises(ParameterError, match="2 groups"):
        split_samples(groups=np.arange(120) % 2)


def test_group_shared_with_evaluation_samples_is_rejected():
    samples, labels = digits.get_test_samples(10)
    with pytest.raises(ParameterError, match="'3', are in both"):
        split_samples(
            groups=np.arange(120) % 4, evaluation=samples, evaluation_labels=labels, evaluation_groups=[3] * 10
        )
