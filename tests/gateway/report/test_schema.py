import json
import zipfile
from pathlib import Path

import pytest
from scipy.stats import binomtest

from spikegate.gateway import Provenance, Rate, RouteSettings, Sweep, format_percent
from spikegate.gateway.report import Report
from support.reports import make_report, make_row

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "compatibility" / "data" / "1"


@pytest.mark.parametrize(("count", "total"), [(0, 10), (27, 50), (100, 100), (1, 5000)])
def test_rate_interval_matches_wilson(count, total):
    expected = binomtest(count, total).proportion_ci(method="wilson")
    assert Rate(count=count, total=total).interval == pytest.approx(tuple(expected), abs=1e-4)


def test_format_percent_reserves_0_and_100_for_exact_values():
    assert list(map(format_percent, (0, 0.002, 0.5, 0.9993, 1))) == ["0", "0.2", "50", "99.9", "100"]


def test_report_json_round_trips_with_intervals():
    report = make_report(make_row("dash", 0, 40), make_row("none", 0, 0, total=0), baseline=make_report())
    stored = json.loads(json.dumps(report.model_dump(), allow_nan=False))
    assert stored["attacks"][0]["accuracy"]["gateway"]["value"] == 0.8
    assert stored["attacks"][0]["accuracy"]["gateway"]["interval"] == pytest.approx([0.67, 0.888], abs=1e-3)
    assert Report.model_validate(stored) == report


@pytest.mark.parametrize("name", ["events", "images"])
def test_format_1_report_round_trips_unchanged(name):
    with zipfile.ZipFile(FORMAT_1_DIRECTORY / f"{name}.spikegate") as bundle:
        stored = json.loads(bundle.read("report.json"))
    report = Report.model_validate(stored)
    assert json.loads(report.model_dump_json()) == stored
    assert report.provenance.seed == int(stored["provenance"]["seed"])


def test_provenance_is_stored_as_flat_strings():
    provenance = Provenance(versions={"numpy": "2.5"}, seed=3, evaluation_data="ab", calibration_seed=0)
    stored = {"numpy": "2.5", "seed": "3", "evaluation data": "ab", "calibration seed": "0"}
    assert provenance.model_dump() == stored
    assert Provenance.model_validate(stored) == provenance


def test_sweep_settings_round_trip_without_new_sweep_keys():
    settings = RouteSettings(filters=[("baf", {"window": "1ms"})], classifiers={"model": 1})
    report = make_report(sweeps=[Sweep(route="baf window=1ms", accuracy={}, settings=settings)])
    assert json.loads(report.model_dump_json())["sweeps"] == [{"route": "baf window=1ms", "accuracy": {}}]
    assert Report.model_validate_json(report.model_dump_json()) == report
