import pytest
import torch

from spikegate import Gateway, Policy
from spikegate.attacks import GatewayAware, QuerySearch, SparseGradient
from spikegate.classifiers import TorchClassifier
from spikegate.inputs import Binning
from spikegate.utils import ParameterError
from support import digits, make_random_events


def make_gateway(rules):
    routes = "{direct: {}, purify: {filters: [purify]}, closed: {reject: true}}"
    policy = Policy.from_text(f"version: 1\nroutes: {routes}\nrules: {rules}")
    return Gateway(digits.build_white_box(), policy, calibrated=digits.get_calibrated_gateway().calibrated)


def compute_accuracy(attack, gateway):
    recordings, labels = digits.get_test_samples(16)
    return digits.compute_accuracy(gateway, attack(gateway, recordings, labels).samples, labels)


def list_wrong_verdicts(attack, gateway):
    recordings, labels = digits.get_test_samples(16)
    verdicts = gateway.classify(attack(gateway, recordings, labels).samples)
    return [verdict for verdict, label in zip(verdicts, labels, strict=True) if verdict.label != label]


def test_gateway_aware_outperforms_unaware_attack():
    gateway = make_gateway("[{route: purify}]")
    aware_accuracy = compute_accuracy(GatewayAware(0.1, restarts=1, queries=0), gateway)
    assert aware_accuracy < compute_accuracy(SparseGradient(0.1), gateway) - 0.1


def test_gateway_aware_reaches_chance_with_large_budget():
    assert compute_accuracy(GatewayAware(0.6, restarts=1, queries=0), make_gateway("[{route: purify}]")) <= 0.1


def test_gateway_aware_evades_detector():
    gateway = make_gateway("[{when: {attacked: false}, route: direct}, {route: purify}]")
    aware_count, unaware_count = (
        sum(not verdict.attacked for verdict in list_wrong_verdicts(attack, gateway))
        for attack in (GatewayAware(0.15, restarts=1, queries=0), SparseGradient(0.15))
    )
    assert aware_count > unaware_count


def test_gateway_aware_triggers_kind_of_weak_route():
    gateway = make_gateway("[{when: {kind: hot_pixels}, route: direct}, {route: purify}]")
    verdicts = list_wrong_verdicts(GatewayAware(0.06, restarts=1, queries=0), gateway)
    assert any(verdict.kind == "hot_pixels" for verdict in verdicts)


def test_gateway_aware_requires_gateway():
    with pytest.raises(ParameterError, match="needs a gateway"):
        GatewayAware()(digits.build_white_box(), *digits.get_test_samples(1))


def test_query_search_lowers_accuracy():
    gateway = make_gateway("[{route: direct}]")
    assert compute_accuracy(QuerySearch(0.3, queries=60), gateway) <= compute_accuracy(QuerySearch(0), gateway) - 0.2


def test_gateway_aware_concentrates_insertions_against_linear_model():
    # Class 0 leads by 20. Only the first voxel matters, where 21 of the 50 edits suffice.
    readout = torch.nn.Linear(64, 2)
    readout.load_state_dict({"weight": torch.zeros(2, 64), "bias": torch.tensor([20.0, 0.0])})
    readout.weight.data[1] = torch.tensor([1.0] + [1e-3] * 63)
    network = torch.nn.Sequential(torch.nn.Flatten(2), readout)
    model = TorchClassifier(network, encoding=Binning(1, polarity="merged"), layout="NTCHW")
    recording = make_random_events(0, 1000, 8, 8)
    recording = recording.select(recording.x + recording.y > 0)
    gateway = Gateway(model, Policy.from_routes({"direct": {}}))
    assert GatewayAware(0.05, steps=8, restarts=1, queries=0)(gateway, [recording], [0]).success.all()
