import numpy as np

from spikegate.alleviators import Purifier
from spikegate.attacks import Noise
from spikegate.detectors import INJECTION_FAMILIES, InjectionGenerator, merge_injection, train_event_scorer
from spikegate.inputs import EventStatistics
from support import digits


def test_scorer_generalizes_to_held_out_injection_families(monkeypatch):
    training, held_out = digits.get_splits()["calibration"][0], digits.get_test_samples(30)[0]
    statistics, rng = EventStatistics.from_recordings(training), np.random.default_rng(0)
    with monkeypatch.context() as patch:
        patch.setattr(
            "spikegate.detectors.event_scorer.training.INJECTION_FAMILIES",
            [name for name in INJECTION_FAMILIES if name not in ("moving_spot", "uniform_noise")],
        )
        scorer = train_event_scorer(training, statistics, rng, training_scale=0.1)
    generator = InjectionGenerator(held_out, statistics, rng)
    mixed = [merge_injection(recording, generator.generate_events("moving_spot", recording)) for recording in held_out]
    dropped = np.concatenate([scorer(merged) > 0.5 for merged, _ in mixed])
    is_injected = np.concatenate([mask for _, mask in mixed])
    assert dropped[is_injected].mean() > 0.7
    assert dropped[~is_injected].mean() < 0.05
    noisy = Noise(1)(digits.build_black_box(), *digits.get_test_samples(5)).samples
    for clean, recording in zip(held_out, noisy, strict=False):
        assert 0.6 < len(Purifier(scorer)(recording)) / len(clean) < 1.4


def test_scorer_accepts_empty_input_and_ignores_time_origin():
    scorer = digits.get_calibrated_gateway().calibrated.scorer
    recording = digits.get_test_samples(1)[0][0]
    empty = recording.select(np.zeros(len(recording), bool))
    assert Purifier(scorer)(empty) == empty
    fields = {name: getattr(recording, name) for name in ("x", "y", "p", "width", "height", "duration")}
    later = type(recording)(t=recording.t + 10**15, start=recording.start + 10**15, **fields)
    assert np.array_equal(scorer(later), scorer(recording))
