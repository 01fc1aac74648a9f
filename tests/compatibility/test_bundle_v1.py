"""Each directory of data/ was written in one format version, and must load in every later release."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from spikegate import Events, Gateway, Policy, read_events
from spikegate.classifiers import FunctionClassifier
from spikegate.inputs import as_sample
from spikegate.networks import forward_and_reset

VERSIONS = [Path(__file__).parent / "data/1"]


def sum_thirds(sample):
    """Return the activity in the left, middle and right third. The bundles were calibrated for this model."""
    plane = sample.pixel_counts() if isinstance(sample, Events) else sample.sum(axis=0)
    return [float(part.sum()) for part in np.array_split(plane, 3, axis=1)]


MODEL = FunctionClassifier(sum_thirds, batched=False)


def read_samples(directory, kind):
    if kind == "images":
        return list(np.load(directory / "images.npy"))
    return [read_events(path) for path in sorted(directory.glob("events-*.npz"))]


@pytest.mark.parametrize("kind", ["events", "images"])
@pytest.mark.parametrize("directory", VERSIONS, ids=lambda directory: directory.name)
def test_stored_bundle_gives_recorded_results(directory, kind, tmp_path):
    expected = json.loads((directory / f"{kind}.json").read_text())
    stored = Gateway.load(directory / f"{kind}.spikegate", MODEL)
    stored.save(tmp_path / "again.spikegate")
    for gateway in (stored, Gateway.load(tmp_path / "again.spikegate", MODEL)):
        verdicts = gateway.classify(read_samples(directory, kind))
        assert [[verdict.label, verdict.kind, verdict.route] for verdict in verdicts] == expected["verdicts"]
        assert [verdict.strength for verdict in verdicts] == pytest.approx(expected["strengths"], abs=0.02)
        assert gateway.calibrated.hardened(read_samples(directory, kind)).labels.tolist() == expected["hardened"]
        assert gateway.policy.text == expected["policy"]
        assert [row.name for row in gateway.report.attacks] == expected["attacks"]
        assert gateway.report.clean.accuracy["gateway"].count == expected["clean"]


@pytest.mark.parametrize("directory", VERSIONS, ids=lambda directory: directory.name)
def test_stored_policy_selects_recorded_routes(directory):
    policy = Policy.load(directory / "policy.yaml")
    gateway = Gateway.load(directory / "events.spikegate", MODEL, policy=policy)
    routed = [[verdict.label, verdict.route] for verdict in gateway.classify(read_samples(directory, "events"))]
    assert routed == json.loads((directory / "events.json").read_text())["under_policy"]


@pytest.mark.parametrize("kind", ["events", "images"])
@pytest.mark.parametrize("directory", VERSIONS, ids=lambda directory: directory.name)
def test_stored_weights_rebuild_networks_that_match_onnx_and_have_gradients(directory, kind):
    calibrated = Gateway.load(directory / f"{kind}.spikegate", MODEL).calibrated
    batch = [sample if kind == "events" else as_sample(sample) for sample in read_samples(directory, kind)]
    detector, hardened = calibrated.detector, calibrated.hardened.differentiable()
    network = detector.build_torch_network()
    features = np.stack([detector.encoder(sample) for sample in batch])
    frames = np.stack(batch) if hardened.encoding is None else hardened.encoding.encode(batch)
    for forward, inputs, expected in [
        (lambda inputs: forward_and_reset(network, inputs), features, detector.network.run_per_sample(features)),
        (hardened.forward, frames, calibrated.hardened(batch).scores),
    ]:
        tensor = torch.tensor(inputs, dtype=torch.float32, requires_grad=True)
        outputs = forward(tensor)
        np.testing.assert_allclose(outputs.detach().numpy(), expected, atol=0.05)
        assert torch.autograd.grad(outputs[:, 0].sum(), tensor)[0].abs().max() > 0


@pytest.mark.parametrize("kind", ["events", "images"])
def test_format_1_bundle_is_saved_with_every_value(kind, tmp_path):
    original_path, saved_path = VERSIONS[0] / f"{kind}.spikegate", tmp_path / "saved.spikegate"
    Gateway.load(original_path, MODEL).save(saved_path)
    with zipfile.ZipFile(original_path) as original, zipfile.ZipFile(saved_path) as saved:
        assert saved.namelist() == original.namelist()
        for name in set(original.namelist()) - {"manifest.json"}:
            if name.endswith(".json"):
                assert_contains(json.loads(saved.read(name)), json.loads(original.read(name)))
            else:
                assert saved.read(name) == original.read(name), name


def assert_contains(saved, original):
    """A later format may add keys, but must keep each stored value."""
    if isinstance(original, dict):
        for key, value in original.items():
            assert_contains(saved[key], value)
    elif isinstance(original, list):
        for saved_item, original_item in zip(saved, original, strict=True):
            assert_contains(saved_item, original_item)
    else:
        assert saved == original


@pytest.mark.parametrize("kind", ["events", "images"])
def test_format_1_bundle_migrates_with_no_certificate(kind, tmp_path):
    directory = Path(__file__).parent / "data/1"
    stored = Gateway.load(directory / f"{kind}.spikegate", MODEL)
    stored.save(tmp_path / "migrated.spikegate")
    migrated = Gateway.load(tmp_path / "migrated.spikegate", MODEL)
    verdicts = stored.classify(read_samples(directory, kind))
    assert migrated.classify(read_samples(directory, kind)) == verdicts
    assert {verdict.certified_radius for verdict in verdicts} == {None}
    assert migrated.profile == stored.profile
    assert (stored.profile.min_event_count > 0) == (kind == "events")
    assert migrated.calibrated.filter_settings == stored.calibrated.filter_settings != {}
    assert (tmp_path / "migrated.spikegate").stat().st_mode & 0o777 == 0o600


def test_report_is_hidden_while_policy_differs_from_evaluated_one(tmp_path):
    gateway = Gateway.load(Path(__file__).parent / "data/1/events.spikegate", MODEL)
    gateway.with_policy("reject-attacked").save(tmp_path / "edited.spikegate")
    edited = Gateway.load(tmp_path / "edited.spikegate", MODEL)
    assert edited.report is None
    assert (
        edited.with_policy(Policy.from_text(f"# Only a comment is new.\n{gateway.policy.text}")).report
        == gateway.report
    )


def test_builtin_routed_policy_uses_fitted_filters():
    gateway = Gateway.load(Path(__file__).parent / "data/1/events.spikegate", MODEL)
    routed = gateway.with_policy("routed")
    assert routed.routes["mask"].filters == gateway.routes["mask"].filters != routed.policy.routes["mask"].filters
    assert routed.policy.rules[-1].route == "purify"
