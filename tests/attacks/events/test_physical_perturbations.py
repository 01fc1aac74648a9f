"""The flickering light, the replayed attack and the benign perturbations."""

import numpy as np
import pytest

from spikegate.attacks import EventRate, FlickeringLight, MainsFlicker, NewHotPixels, Recorded, Vibration
from spikegate.calibration import Suite
from spikegate.classifiers import FunctionClassifier
from spikegate.inputs import Binning, Events, write_events
from support import make_random_events

WIDTH, HEIGHT, DURATION, START = 80, 60, 100_000, 1_700_000_000_000_000
CONSTANT_MODEL = FunctionClassifier(lambda batch: np.zeros(len(batch)))


def make_recording(seed=0, count=2000):
    return make_random_events(seed, count, WIDTH, HEIGHT, DURATION, START)


def make_patch_recording():
    """Return a scene of 3x3 pixels around (40, 30)."""
    patch = make_random_events(0, 2000, 3, 3, DURATION, START)
    return make_recording(count=0).with_added(t=patch.t, x=patch.x + 39, y=patch.y + 29, p=patch.p)


def apply_attack(attack, recording, seed=0):
    return attack(CONSTANT_MODEL, [recording, make_recording(9)], [0, 0], seed=seed).samples[0]


def generate_injection(attack, seed=0):
    """Return the events that `attack` adds to an empty recording."""
    return apply_attack(attack, make_recording(count=0), seed)


def write_attack(path, duration):
    """Write a file in which column 1 fires in the first half, and column 2 in the second."""
    t = np.arange(0, duration, 100)
    write_events(Events(t=t, x=1 + (t >= duration // 2), y=t * 0, p=t * 0, width=WIDTH, height=HEIGHT), path)


def test_flickering_light_alternates_polarity_in_one_spot():
    light = generate_injection(FlickeringLight(radius=0.1, frequency=50, queries=0), seed=2)
    assert max(np.ptp(light.x), np.ptp(light.y)) <= 12
    bursts = np.split(light.p, np.flatnonzero(np.diff(light.t) > 5000) + 1)
    assert len(bursts) == 10
    assert all(np.ptp(burst) == 0 for burst in bursts)
    assert np.all(np.diff([burst[0] for burst in bursts]) != 0)


def test_flickering_light_finds_successful_position_in_crop():
    def is_left_edge_active(frames):
        return frames[..., :5].sum(axis=(1, 2, 3, 4)) > 200

    model = FunctionClassifier(is_left_edge_active, encoding=Binning(1, crop=(60, 40, 20, 20)))
    samples = [make_recording(seed) for seed in range(10)]
    searched, random = (FlickeringLight(0.06, queries=queries)(model, samples, [0] * 10) for queries in (30, 0))
    assert searched.success.all() and searched.queries < 300
    assert random.success.mean() < 0.7 and random.queries == 0


def test_mains_flicker_is_phase_locked():
    flicker = generate_injection(MainsFlicker(share=1, frequency=100))
    on_phasor, off_phasor = (np.exp(2j * np.pi * (flicker.t[flicker.p == p] - START) / 10_000).mean() for p in (1, 0))
    assert len(flicker) == pytest.approx(2000, rel=0.1)
    assert abs(on_phasor) > 0.7 and abs(on_phasor + off_phasor) < 0.1


@pytest.mark.parametrize("factor", [0.5, 1.3, 3])
def test_event_rate_scales_count_on_same_pixels(factor):
    clean = make_patch_recording()
    perturbed = apply_attack(EventRate(factor), clean)
    assert len(perturbed) == pytest.approx(2000 * factor, rel=0.06)
    assert not perturbed.pixel_counts()[clean.pixel_counts() == 0].any()


def test_vibration_moves_only_scene_events():
    clean = make_patch_recording().with_added(t=START + np.arange(50) * 2000, x=[5] * 50, y=[5] * 50, p=[1] * 50)
    perturbed = apply_attack(Vibration(0.1), clean)
    assert np.array_equal(perturbed.t, clean.t)
    assert perturbed.pixel_counts()[5, 5] == 50
    assert np.hypot(perturbed.x - clean.x, perturbed.y - clean.y).max() == pytest.approx(6, abs=0.8)


def test_new_hot_pixels_fire_at_rate():
    counts = generate_injection(NewHotPixels(pixels=4, rate=1000)).pixel_counts()
    assert counts[counts > 0] == pytest.approx([100] * 4, rel=0.35)


@pytest.mark.parametrize("duration", [20_000, 1_000_000])
def test_recorded_splits_file_between_fitting_and_evaluation(tmp_path, duration):
    write_attack(tmp_path / "laser.npz", duration)
    (tmp_path / "suite.yaml").write_text("version: 1\nattacks:\n  - recorded: {path: laser.npz}\n")
    suite, name = Suite.load(tmp_path / "suite.yaml"), "recorded path=laser.npz"
    fitting, evaluation = generate_injection(suite.attacks[name]), generate_injection(suite.evaluated[name])
    assert set(fitting.x) == {1} and set(evaluation.x) == {2}
    assert len(fitting) == pytest.approx(1000, abs=15) == len(evaluation)
    assert len(apply_attack(Recorded(tmp_path / "laser.npz"), make_recording())) == pytest.approx(3000, abs=15)


def test_recorded_select_split_keeps_explicit_part():
    assert Recorded("laser.npz", "second").select_split("fitting").part == "second"


def test_recorded_digest_depends_on_file_content(tmp_path):
    digests = []
    for duration in (20_000, 20_000, 30_000):
        write_attack(tmp_path / "laser.npz", duration)
        digests.append(Recorded("laser.npz").resolve_paths(tmp_path).compute_data_digest(make_recording()))
    assert digests[0] == digests[1] != digests[2]


def test_suite_rejects_missing_or_mismatched_recorded_file(tmp_path):
    suite = Suite.from_text(f"version: 1\nattacks:\n  - recorded: {{path: '{tmp_path / 'laser.npz'}'}}\n")
    with pytest.raises(ValueError, match=r"line 3: .*laser\.npz"):
        suite.check_sample(make_recording())
    write_attack(tmp_path / "laser.npz", 20_000)
    with pytest.raises(ValueError, match="80x60"):
        suite.check_sample(make_random_events())


def test_suite_excludes_harmless_changes_from_attacks():
    suite = Suite.load("live")
    assert len(suite.harmless) == 5 and set(suite.harmless) <= set(suite.evaluated)
    assert not any(attack.harmless for attack in suite.attacks.values())
