"""Reports with hand-written metrics, and fast evaluations of toy gateways."""

from dataclasses import replace
from functools import cache

from spikegate import Gateway, evaluate
from spikegate.calibration import Suite
from spikegate.detectors import EventDetectorNetwork
from spikegate.gateway import Rate, Report, ReportRow
from support.gateways import TOY_POLICY, make_artifacts, make_clean_recording, make_linear_model

TOY_SUITE = """
version: 1
attacks:
  - noise: {magnitude: [1, 0.25]}
  - frame
  - event_rate: {factor: 0.5}
samples: {evaluation: 10, harmless: 12}
"""


def make_row(name, bare, gateway, total=50, flagged=0, routes=(), knowledge="model answers", **fields):
    """Return a row in which `bare`, `gateway` and `flagged` are counts of `total`, and each route's count is 7."""
    correct_counts = {"bare": bare, **dict.fromkeys(routes, 7), "gateway": gateway}
    return ReportRow(
        name=name,
        knowledge=knowledge,
        accuracy={defense: Rate(count=count, total=total) for defense, count in correct_counts.items()},
        flagged=Rate(count=flagged, total=total),
        flagged_of_successful=Rate(count=0, total=total),
        wrong_unflagged=Rate(count=0, total=total),
        **fields,
    )


def make_report(*attacks, routes=(), **fields):
    """Return a report with clean accuracies of 97% (bare) and 96% (gateway), and 3% false alarms."""
    worst_row = min(attacks, key=lambda row: row.accuracy["gateway"].count, default=None)
    return Report(
        clean=make_row("clean", 97, 96, 100, 3, routes),
        attacks=list(attacks),
        worst_unaware=worst_row and worst_row.model_copy(update={"name": "worst case, unaware"}),
        **fields,
    )


def make_recordings(count=20):
    return [make_clean_recording(seed) for seed in range(200, 200 + count)]


def evaluate_toy_suite(gateway, **options):
    return evaluate(gateway, make_recordings(), suite=Suite.from_text(TOY_SUITE), workers=1, **options)


@cache
def get_evaluated_gateway():
    """Return a gateway with a detector, and its report."""
    artifacts = make_artifacts(make_linear_model(), serializable=True)
    # Counting a detector's operations needs weights, but their values do not matter.
    weights = EventDetectorNetwork(artifacts.detector.encoder.input_count).export_weights()
    artifacts = replace(artifacts, detector=replace(artifacts.detector, weights=weights))
    gateway = Gateway(make_linear_model(), TOY_POLICY, calibrated=artifacts)
    return gateway, evaluate_toy_suite(gateway)
