import hashlib
import io
import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from spikegate import Gateway, Policy
from spikegate.detectors import WEIGHT_SHAPES, EventScorer
from spikegate.gateway import Debounce
from spikegate.utils import BundleError, SpikegateError
from support.gateways import add_noise, build_onnx_model, make_clean_recording, make_linear_model

SAMPLES = [make_clean_recording(200), add_noise(make_clean_recording(201))]


NETWORK = "detector/network.onnx"


IDENTITY = build_onnx_model([helper.make_node("Identity", ["x"], ["y"])]).SerializeToString()


NO_INPUT = build_onnx_model([helper.make_node("Identity", ["x"], ["y"])], x=np.ones(6, np.float32)).SerializeToString()


def rewrite_bundle(bundle, changes, **manifest_changes):
    """Return the path of a copy with changed members and matching checksums."""
    with zipfile.ZipFile(bundle) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    manifest = json.loads(members.pop("manifest.json")) | manifest_changes
    members = {name: content for name, content in members.items() if content is not None}
    manifest["sha256"] = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    with zipfile.ZipFile(bundle.with_stem("forged"), "w") as archive:
        for name, content in {"manifest.json": json.dumps(manifest), **members}.items():
            archive.writestr(name, content)
    return bundle.with_stem("forged")


def to_npy_bytes(array):
    np.save(buffer := io.BytesIO(), array, allow_pickle=True)
    return buffer.getvalue()


def test_bundle_round_trip_preserves_verdicts_and_bytes(gateway, bundle, tmp_path):
    loaded = Gateway.load(bundle, make_linear_model())
    assert loaded.classify(SAMPLES) == gateway.classify(SAMPLES)
    assert loaded.policy.text == gateway.policy.text
    assert (loaded.calibrated.key, loaded.calibrated.profile) == (b"a secret", gateway.calibrated.profile)
    loaded.save(tmp_path / "again.spikegate")
    assert (tmp_path / "again.spikegate").read_bytes() == bundle.read_bytes()
    purified = Gateway.load(bundle, make_linear_model(), policy="always-purify")
    assert purified.classify(SAMPLES) == gateway.with_policy("always-purify").classify(SAMPLES)


def test_bundle_stores_debounce_or_only_policy(gateway, tmp_path):
    path, debounce = tmp_path / "new" / "g.spikegate", Debounce(2.5, "1s", 3)
    Gateway(None, "routed", calibrated=replace(gateway.calibrated, debounce=debounce)).save(path)
    assert Gateway.load(path, None).calibrated.debounce == debounce
    Gateway(make_linear_model(), "always-mask").save(path)
    assert Gateway.load(path, make_linear_model(1)).policy == Policy.load("always-mask")


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_load_rejects_corruption_that_affects_verdicts(gateway, bundle, relative_offset, bit_mask):
    content = bytearray(bundle.read_bytes())
    index = int(relative_offset * len(content))
    content[index] ^= bit_mask
    damaged = bundle.with_stem("damaged")
    damaged.write_bytes(content if bit_mask % 4 else content[:index])
    try:
        loaded = Gateway.load(damaged, gateway.model)
    except BundleError as error:
        assert str(error).startswith(f"{damaged} is damaged")
    else:
        assert bit_mask % 4
        assert loaded.classify(SAMPLES) == gateway.classify(SAMPLES)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"../outside.txt": b""}, "not a valid member name"),
        ({"/outside.txt": b""}, "not a valid member name"),
        ({"probes/labels.npy": to_npy_bytes(np.array([print]))}, "does not contain the numbers"),
        (
            {"probes/labels.npy": to_npy_bytes(np.zeros(3)).replace(b"(3,), }        ", b"(999999999,), }")},
            "its header",
        ),
        ({NETWORK: None}, "detector/network.onnx is missing"),
        ({NETWORK: b"\x08\x01"}, "damaged"),
        ({"calibration.json": b"{}"}, "calibration.json: profile: Field required"),
        ({"scorer/settings.json": None}, "scorer/settings.json is missing"),
        ({"probes/labels.npy": to_npy_bytes(np.zeros(3))}, "wrong shape"),
        ({"probes/sample0.npy": to_npy_bytes(np.array(3))}, "wrong shape"),
        ({"detector/encoder.salient.npy": to_npy_bytes(np.array([10**9]))}, "outside the sensor"),
        ({"detector/encoder.pixel_weights.npy": to_npy_bytes(np.ones((2, 2)))}, "sensor's shape"),
        ({"detector/encoder.pixel_weights.npy": to_npy_bytes(np.full((9, 13), np.nan))}, "above 0 and at most 1"),
        ({"scorer/weights.layer1.npy": None}, "must have the shapes"),
        ({"scorer/weights.layer0.npy": to_npy_bytes(np.ones((2, 2)))}, "must have the shapes"),
        ({"scorer/weights.layer2.npy": to_npy_bytes(np.full(WEIGHT_SHAPES["layer2"], np.nan))}, "must be from"),
        ({NETWORK: IDENTITY}, "not 6 finite numbers"),
        ({NETWORK: NO_INPUT}, "damaged"),
        ({"calibration.json": b"[" * 100_000}, "damaged"),
        (
            {"policy.yaml": b"version: 1\nroutes: {a: {filters: [os.getcwd]}}\nrules: [route: a]"},
            "unknown filter",
        ),
        (
            {"policy.yaml": b"version: 1\nroutes: {a: {classifier: 'os:getcwd'}}\nrules: [route: a]"},
            "unknown class",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_load_rejects_invalid_member(bundle, changes, message):
    with pytest.raises(SpikegateError, match=f"forged.spikegate.*{message}"):
        Gateway.load(rewrite_bundle(bundle, changes), make_linear_model())


def test_load_rejects_format_1_scorer_with_wrong_output_shape(tmp_path):
    bundle = Path(shutil.copy(Path(__file__).parents[2] / "compatibility/data/1/events.spikegate", tmp_path))
    with pytest.raises(SpikegateError, match="returned shape"):
        Gateway.load(rewrite_bundle(bundle, {"scorer/network.onnx": IDENTITY}), None)


def test_load_rejects_newer_format(bundle):
    with pytest.raises(SpikegateError, match="needs a newer spikegate"):
        Gateway.load(rewrite_bundle(bundle, {}, version=3), None)


@pytest.mark.parametrize("location", ["initializer", "constant"])
def test_load_rejects_network_with_external_data(bundle, tmp_path, monkeypatch, location):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.bin").write_bytes(bytes(24))
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[6], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="private.bin")
    constant = [helper.make_node("Constant", [], ["w"], value=tensor)] * (location == "constant")
    network = build_onnx_model([*constant, helper.make_node("Mul", ["x", "w"], ["y"])])
    network.graph.initializer.extend([tensor] * (location == "initializer"))
    with pytest.raises(SpikegateError, match="weights in another file"):
        Gateway.load(rewrite_bundle(bundle, {NETWORK: network.SerializeToString()}), None)


@pytest.mark.parametrize("error_type", [AttributeError, KeyError, TypeError])
def test_load_does_not_report_programming_error_as_damage(bundle, monkeypatch, error_type):
    def raise_error(*_):
        raise error_type("a bug")

    monkeypatch.setattr(EventScorer, "__init__", raise_error)
    with pytest.raises(error_type, match="a bug"):
        Gateway.load(bundle, None)
