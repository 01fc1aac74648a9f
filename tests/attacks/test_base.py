from dataclasses import dataclass

import numpy as np
import pytest

from spikegate.attacks import (
    ATTACKS,
    FGSM,
    PGD,
    Attack,
    Blend,
    Dash,
    GatewayAware,
    GreedyFlips,
    MaskAwareDash,
    Noise,
    Recorded,
    SparseGradient,
)
from spikegate.utils import LimitError, ParameterError
from support import make_random_events


def test_call_rejects_perturbation_above_limit(constant_model):
    @dataclass(frozen=True)
    class DropHalf(Attack):
        limit = 0.1

        def perturb(self, target, samples, labels, rng):
            return [sample.select(np.arange(len(sample)) % 2 == 0) for sample in samples]

    with pytest.raises(LimitError, match=r"by 0\.5, above its budget"):
        DropHalf()(constant_model, [make_random_events()], [0])


def test_call_rejects_wrong_input_kind(constant_model):
    with pytest.raises(ParameterError, match="at least one sample of images"):
        FGSM()(constant_model, [make_random_events()], [0])


@pytest.mark.parametrize(
    ("attack_class", "parameter", "value"),
    [
        (Noise, "magnitude", 2),
        (Noise, "magnitude", float("nan")),
        (Noise, "persistent", "no"),
        (GreedyFlips, "minimal", "no"),
        (Blend, "minimal", 1),
        (Dash, "step", 1),
        (Dash, "step", "soon"),
        (Dash, "queries", 4097),
        (SparseGradient, "budget", -1),
        (SparseGradient, "aware_of", "purify"),
        (MaskAwareDash, "lines", "all"),
        (MaskAwareDash, "th", 0),
        (GatewayAware, "restarts", True),
        (Recorded, "path", 3),
        (FGSM, "epsilon", 8),
        (PGD, "targeted", "no"),
    ],
)
def test_constructor_reports_invalid_setting(attack_class, parameter, value):
    with pytest.raises(ParameterError, match=f"{parameter} must") as error:
        attack_class(**{parameter: value})
    assert error.value.parameter == parameter


@pytest.mark.parametrize("name", [name for name in ATTACKS if name != "recorded"])
def test_data_hooks_are_no_ops_without_file(name, tmp_path):
    attack = ATTACKS.build(name)
    assert attack.data_path is None
    assert attack.resolve_paths(tmp_path) is attack.select_split("fitting") is attack
    assert attack.compute_data_digest(make_random_events()) == b""
