import pytest

from spikegate import Policy
from spikegate.detectors import EventScorer
from support.gateways import add_hot_pixel, add_noise, make_clean_recording, make_toy_gateway

RECORDING = add_hot_pixel(add_noise(make_clean_recording(3)))


@pytest.fixture
def gateway():
    return make_toy_gateway("always-purify", serializable=True)


@pytest.fixture
def scored_lengths(gateway, monkeypatch):
    """The event count of each recording that a scorer is called with."""
    lengths, score_events = [], EventScorer.__call__
    monkeypatch.setattr(
        EventScorer, "__call__", lambda self, events: lengths.append(len(events)) or score_events(self, events)
    )
    return lengths


def test_pipeline_scores_recording_once_for_detector_and_purifier(gateway, scored_lengths):
    assert "purify" in gateway(RECORDING).removed
    assert scored_lengths == [len(RECORDING)]


def test_stream_scores_flagged_window_once(gateway, scored_lengths):
    [verdict] = gateway.stream(RECORDING)
    assert verdict.attacked
    assert scored_lengths == [len(RECORDING)]


def test_pipeline_reuses_given_event_scores(gateway, scored_lengths):
    scores = gateway.pipeline.score_events(RECORDING)
    [verdict] = gateway.pipeline.compute_verdicts([RECORDING], [scores])
    filtered = gateway.routes[verdict.route].apply_filters(RECORDING, scores)
    assert scored_lengths == [len(RECORDING)]
    assert len(filtered) == len(RECORDING) - verdict.removed["purify"]
    assert verdict == gateway(RECORDING)


def test_purifier_rescores_recording_changed_by_earlier_filter(gateway, scored_lengths):
    verdict = gateway.with_policy(Policy.from_routes({"both": {"filters": ["mf", "purify"]}}))(RECORDING)
    assert verdict.removed["mf"] > 0
    assert scored_lengths == [len(RECORDING), len(RECORDING) - verdict.removed["mf"]]
