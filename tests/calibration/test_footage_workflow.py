from functools import cache

import numpy as np
import pytest

from spikegate import Gateway, calibrate, evaluate
from spikegate.calibration import Suite
from spikegate.calibration.config import CalibrationConfig
from spikegate.calibration.splits import InputData, split_data
from spikegate.classifiers import FunctionClassifier
from spikegate.evaluation import ExecutionConfig, JobExecutor
from spikegate.inputs import SimulatedFootage

WINDOW, MAX_QUERIES = 300_000, 2500
SUITE = Suite.from_text("""
version: 1
attacks:
  - light: {radius: 0.1, queries: 3}
  - sparse_gradient: {steps: 2}
  - query_search: {budget: 0, queries: 1000}
  - event_rate: {factor: 0.7}
  - new_hot_pixels
evader: {gateway_aware: {steps: 2, restarts: 1, queries: 0}}
filters: [mf, purify]
hardened: false
certified: false
effort: 0.02
""")


@cache
def get_packets(seed=0, duration="2min"):
    return list(SimulatedFootage(duration, 96, 72, busy=0.3, seed=seed))


class ActivityClassifier(FunctionClassifier):
    """Predicts whether the scene is idle, or more active on the left or on the right. Counts its queries."""

    def __init__(self):
        super().__init__(self._compute_scores)
        self.query_count = 0

    def _compute_scores(self, batch):
        self.query_count += len(batch)
        counts = [np.minimum(window.pixel_counts()[12:60], 3) for window in batch]
        return [[30.5, image[:, 24:48].sum(), image[:, 48:72].sum() + 0.25] for image in counts]


@cache
def calibrate_with_budget(workers):
    model = ActivityClassifier()
    options = {"max_queries": MAX_QUERIES, "alarms_per_hour": 1, "workers": workers}
    return calibrate(model, get_packets(), window="300ms", suite=SUITE, **options), model.query_count


def get_window_indices(windows):
    return [window.start // WINDOW for window in windows]


@pytest.mark.parametrize("seed", range(3))
def test_split_data_keeps_adjacent_windows_in_one_split(seed):
    executor = JobExecutor(ExecutionConfig(seed), Gateway(ActivityClassifier(), "direct"))
    splits, _ = split_data(InputData(get_packets()), SUITE, CalibrationConfig("300ms"), executor)
    datasets = splits.training, splits.tuning, splits.evaluation
    split_by_window = {
        start: index for index, dataset in enumerate(datasets) for start in get_window_indices(dataset.samples)
    }
    assert len(split_by_window) == sum(map(len, datasets)) == 350
    assert all(split_by_window.get(start + 1, index) == index for start, index in split_by_window.items())
    assert all(dataset.idle_mask.any() and not dataset.idle_mask.all() for dataset in datasets)
    assert sorted(get_window_indices(splits.alarm_windows)) == sorted(get_window_indices(splits.tuning.samples))
    assert splits.training.select_usable().idle_mask.mean() < 0.4 < splits.training.idle_mask.mean()


def test_max_queries_is_respected_with_any_worker_count():
    (serial, query_count), (parallel, _) = calibrate_with_budget(1), calibrate_with_budget(2)
    assert MAX_QUERIES / 3 < query_count <= MAX_QUERIES
    assert serial.policy.text == parallel.policy.text
    assert serial.report.model_dump() == parallel.report.model_dump()
    assert any("too few queries to run query_search" in note for note in serial.report.notes)


def test_report_shows_agreement_and_excludes_harmless_changes_from_worst_case():
    report = calibrate_with_budget(1)[0].report
    assert not report.labelled and "agreement" in str(report)
    assert [row.name for row in report.harmless] == ["event_rate factor=0.7", "new_hot_pixels"]
    assert {row.flagged.total for row in report.attacks} == {report.worst_case.flagged.total}


def test_report_notes_alarm_rate_that_short_footage_supports(tmp_path):
    gateway = calibrate_with_budget(1)[0]
    gateway.save(tmp_path / "live.spikegate")
    per_hour = Gateway.load(tmp_path / "live.spikegate", ActivityClassifier()).calibrated.debounce.per_hour
    assert 60 < per_hour < 120
    assert any(
        f"supports {per_hour:.3g} false alarms per hour, not the requested 1" in note for note in gateway.report.notes
    )


def test_evaluate_accepts_new_footage():
    suite = Suite.from_text("version: 1\nattacks: [{light: {radius: 0.2, queries: 0}}]")
    report = evaluate(calibrate_with_budget(1)[0], get_packets(1, "30s"), window="300ms", suite=suite)
    assert report.clean.flagged.total == 88 and report.clean.flagged.value < 0.1
    assert report.attacks[0].flagged.value > 0.9


@pytest.mark.parametrize(
    ("get_footage", "options", "message"),
    [
        (get_packets, {"max_queries": 500}, "max_queries must be .* 2000"),
        (get_packets, {"labels": [0]}, "takes no labels"),
        (get_packets, {"window": None, "alarms_per_hour": 1}, "requires footage"),
        (get_packets, {"window": "1h"}, "shorter than one window"),
        (get_packets, {"window": 300}, "window must be .* with a unit"),
        (lambda: iter(get_packets()), {"alarms_per_hour": 1}, "reads the footage twice"),
        (lambda: get_packets()[0], {"window": None}, "for footage pass the window length"),
        (lambda: get_packets()[:2], {}, "at least 30 distinct samples"),
        (lambda: [np.zeros((1, 8, 8))], {}, "must be Events"),
    ],
)
def test_calibrate_rejects_invalid_footage_before_first_query(get_footage, options, message):
    model = ActivityClassifier()
    with pytest.raises(ValueError, match=message):
        calibrate(model, get_footage(), **{"window": "300ms"} | options)
    assert model.query_count == 0
