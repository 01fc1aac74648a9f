"""Properties that hold for all attacks on recordings."""

import numpy as np
import pytest

from spikegate import Events, Gateway
from spikegate.attacks import (
    Blend,
    Corner,
    Dash,
    EventRate,
    FlickeringLight,
    Frame,
    GatewayAware,
    GreedyFlips,
    MainsFlicker,
    MaskAwareDash,
    MinimalEdits,
    NewHotPixels,
    Noise,
    QuerySearch,
    Retiming,
    SparseGradient,
    Vibration,
)
from spikegate.inputs import Binning
from spikegate.utils import ParameterError
from support import digits, make_random_events

INJECTION_ATTACKS = [
    Noise(0.5),
    Noise(0.5, persistent=True),
    Frame(),
    Corner(queries=6),
    Dash(queries=6),
    MaskAwareDash(queries=4),
    MaskAwareDash(th=3, lines="edges", queries=4),
]
BUDGETED_ATTACKS = [
    SparseGradient(0.1, steps=3),
    SparseGradient(0.1, steps=3, frames=0.5, aware_of={"baf": {"window": "5ms"}}),
    GreedyFlips(0.2, steps=4, flips="both"),
    MinimalEdits(0.2, steps=4),
    Blend(0.1, steps=3),
    Retiming(0.1, steps=2),
    QuerySearch(0.1, queries=4),
    GatewayAware(0.1, steps=3, draws=2, queries=2),
]
PHYSICAL_PERTURBATIONS = [
    MainsFlicker(),
    EventRate(0.7),
    EventRate(1.3),
    Vibration(0.05),
    NewHotPixels(),
    FlickeringLight(),
]


def assert_valid_in_same_window(clean, attacked):
    columns = {name: getattr(attacked, name) for name in "txyp"}
    assert attacked == Events(
        **columns, width=clean.width, height=clean.height, start=clean.start, duration=clean.duration
    )


@pytest.mark.parametrize("attack", INJECTION_ATTACKS + BUDGETED_ATTACKS, ids=repr)
class TestEventAttack:
    @pytest.mark.parametrize(
        "encoding",
        [
            Binning(7, "15ms"),
            Binning(5, binary=True),
            Binning(4, crop=(1, 2, 11, 6), downsample=2),
            Binning(6, split_by="count", drop_remainder=True, polarity="merged", transpose=True),
            Binning(4, "20ms", align="first-event", polarity="swapped", flip_x=True),
        ],
        ids=repr,
    )
    def test_call_returns_reproducible_valid_result(self, attack, encoding, make_linear_gateway):
        gateway = make_linear_gateway(encoding)
        clean = [make_random_events(seed, start=10**15 + seed) for seed in range(3)]
        labels = gateway.model(clean).labels
        result = attack(gateway, clean, labels, seed=5)
        assert result.samples == attack(gateway, clean, labels, seed=5).samples
        assert result.samples != clean
        for original, attacked in zip(clean, result.samples, strict=True):
            assert_valid_in_same_window(original, attacked)
        assert np.array_equal(result.success, gateway.model(result.samples).labels != labels)

    def test_call_preserves_time_resolution(self, attack, make_linear_gateway):
        batch = np.random.default_rng(0).poisson(0.3, (3, 6, 2, 9, 13))
        clean = [Events.from_frames(frames, step="34ms") for frames in batch]
        gateway = make_linear_gateway(Binning(12, "17ms"))
        for attacked in attack(gateway, clean, gateway.model(clean).labels).samples:
            assert not np.any(attacked.t % 34_000)

    def test_call_accepts_empty_recording(self, attack, make_linear_gateway):
        clean = [make_random_events(count=0), make_random_events()]
        result = attack(make_linear_gateway(), clean, [0, 1])
        assert_valid_in_same_window(clean[0], result.samples[0])
        # A budget is a fraction of the clean events, so it allows no edit of an empty recording.
        assert (len(result.samples[0]) == 0) == (attack in BUDGETED_ATTACKS)
        assert result.sizes[0] == len(result.samples[0])


@pytest.mark.parametrize("attack", INJECTION_ATTACKS + BUDGETED_ATTACKS + PHYSICAL_PERTURBATIONS, ids=repr)
@pytest.mark.parametrize(("polarity", "channels"), [(0, "auto"), (1, "auto"), (1, "separate")])
def test_attack_keeps_spike_train_one_dimensional(attack, polarity, channels, make_linear_gateway):
    clean = [make_random_events(seed, width=40, height=1) for seed in range(2)]
    clean = [train.replace_columns(p=np.full_like(train.p, polarity)) for train in clean]
    gateway = make_linear_gateway(Binning(5, polarity=channels), clean[0])
    if isinstance(attack, Frame | MainsFlicker | Vibration | FlickeringLight):
        assert not attack.supports_sample(clean[0])
        with pytest.raises(ParameterError, match="2-D sensor; got spike trains"):
            attack(gateway, clean, [0, 0])
        return
    for original, attacked in zip(clean, attack(gateway, clean, gateway.model(clean).labels).samples, strict=True):
        assert_valid_in_same_window(original, attacked)
        assert attacked != original
        assert np.all(attacked.p == polarity)


@pytest.mark.parametrize("attack", PHYSICAL_PERTURBATIONS, ids=repr)
def test_physical_perturbation_returns_reproducible_valid_result(attack, constant_model):
    clean = [make_random_events(0, count, 80, 60, start=1_700_000_000_000_000) for count in (2000, 0)]
    first, repeated, reseeded = (attack(constant_model, clean, [0, 0], seed=seed).samples for seed in (0, 0, 1))
    assert first == repeated
    assert first[0] != reseeded[0]
    for original, attacked in zip(clean, first, strict=True):
        assert_valid_in_same_window(original, attacked)


@pytest.mark.parametrize(
    "attack", [SparseGradient(0.3), Corner(), Dash(), MaskAwareDash(dwell=8), GreedyFlips(0.4)], ids=repr
)
def test_attack_succeeds_against_undefended_model(attack):
    model, (recordings, labels) = digits.build_white_box(), digits.get_test_samples(20)
    assert np.mean(model(recordings).labels == labels) >= 0.8
    assert attack(model, recordings, labels).success.mean() >= 0.85


@pytest.mark.parametrize("attack_class", [SparseGradient, GreedyFlips, Blend, Retiming, QuerySearch, GatewayAware])
def test_zero_budget_returns_clean_samples(attack_class):
    recordings, labels = digits.get_test_samples(2)
    assert attack_class(0)(Gateway(digits.build_white_box(), "always-mask"), recordings, labels).samples == recordings
