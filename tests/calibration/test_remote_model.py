from dataclasses import replace

import numpy as np
import pytest

from spikegate import Gateway, calibrate
from spikegate.calibration import Suite
from spikegate.classifiers import FunctionClassifier, RemoteClassifier
from spikegate.detectors.events.network import EventDetectorNetwork
from spikegate.networks import initialize_weights
from spikegate.server.runner import create_server
from spikegate.utils import ModelUnavailableError
from support.gateways import HEIGHT, WIDTH, make_clean_recording, make_linear_model, make_serializable_components
from support.servers import create_service, run_in_thread, wait_until

RECORDINGS = list(map(make_clean_recording, range(40)))
SUITE = Suite.from_text("""
version: 1
attacks: [frame]
filters: [mf]
hardened: false
certified: false
effort: 0.01
samples: {training: 3, tuning: 3, evaluation: 3}
""")


@pytest.fixture
def training_inputs(monkeypatch):
    """Replace the training of networks, which sends no query, by fixed networks. Return the inputs of each call."""
    scorer, detector = make_serializable_components(RECORDINGS)
    network = initialize_weights(EventDetectorNetwork(detector.encoder.input_count), np.random.default_rng(0))
    detector, calls = replace(detector, weights=network.export_weights()), []

    def train_scorer(recordings, statistics, rng, training_scale):
        calls.append((list(recordings), rng.random()))
        return scorer

    def train_detector(encoder, examples, rng, training_scale):
        calls.append((examples.spikes.tobytes(), examples.kinds.tobytes(), rng.random()))
        return detector

    monkeypatch.setattr("spikegate.calibration.training.events.train_event_scorer", train_scorer)
    monkeypatch.setattr("spikegate.calibration.training.events.train_event_detector", train_detector)
    return calls


def test_calibrate_resumes_after_remote_model_stops(tmp_path, training_inputs):
    model = make_linear_model()
    labels = model(RECORDINGS).labels

    def run_calibration(name, stop_after=None, **options):
        """Return the number of queries to a new server, which shuts down after `stop_after` of them."""

        def compute_scores(batch):
            if stop_after and gateway.counters.inputs >= stop_after:
                server.should_exit = True
                wait_until(lambda: not server.servers[0].is_serving())
            return model.fn(batch)

        gateway = Gateway(FunctionClassifier(compute_scores), "direct")
        server = create_server(create_service(gateway, width=WIDTH, height=HEIGHT))
        with run_in_thread(server) as url:
            remote = RemoteClassifier(url, "toy", output="scores", retries=1)
            calibrate(remote, RECORDINGS, labels, suite=SUITE, workers=1, **options).save(tmp_path / name)
        return gateway.counters.inputs

    total_count = run_calibration("uninterrupted")
    with pytest.raises(ModelUnavailableError):
        run_calibration("interrupted", total_count - 10, checkpoints=tmp_path / "checkpoints")
    assert run_calibration("resumed", checkpoints=tmp_path / "checkpoints") < total_count - 20
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "uninterrupted").read_bytes()
    # Each network was trained once in the uninterrupted run, and once, on the same inputs, in the other two together.
    assert len(training_inputs) == 4
    assert training_inputs[2:] == training_inputs[:2]
