import gzip
import json
import logging
import sys
import zlib

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from spikegate import Gateway
from spikegate.classifiers import FunctionClassifier, RemoteClassifier
from spikegate.inputs import Binning, write_events
from spikegate.server import GatewayService
from spikegate.server.json_logging import JsonFormatter
from spikegate.utils import ParameterError
from support import make_random_events
from support.gateways import add_noise, make_clean_recording, make_mixed_batch
from support.servers import (
    INFER_PATH,
    MockModelServer,
    build_request,
    create_service,
    get_outputs,
    serve_gateway,
    to_verdict_fields,
)

RECORDING = make_clean_recording(1)


def build_tensor_request(**changes):
    return {"inputs": [{"name": "events", "datatype": "INT64", "shape": [1, 4], "data": [0, 1, 2, 1]} | changes]}


def read_metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_infer_returns_every_verdict_field(client, toy_gateway):
    for recording in [*make_mixed_batch(), RECORDING.window(10**9, 1000), make_clean_recording(2, start=10**15)]:
        outputs = get_outputs(client.post(INFER_PATH, json=build_request(recording)))
        assert to_verdict_fields(outputs) == toy_gateway(recording).as_dict()


def test_infer_returns_request_id_and_selected_outputs(client):
    request = build_request(RECORDING, id="é\n42", outputs=[{"name": "route"}, {"name": "label"}])
    response = client.post(INFER_PATH, json=request)
    assert (response.json()["id"], response.json()["model_name"]) == ("é\n42", "toy")
    assert list(get_outputs(response)) == ["route", "label"]


def test_infer_accepts_nested_data(client, toy_gateway):
    request = build_request(RECORDING)
    request["inputs"][0]["data"] = np.column_stack(RECORDING.columns).tolist()
    assert get_outputs(client.post(INFER_PATH, json=request))["scores"] == toy_gateway(RECORDING).scores.tolist()


def test_infer_mixes_binary_and_json_outputs(client, toy_gateway):
    outputs = [{"name": "route"}, {"name": "attacked", "parameters": {"binary_data": False}}, {"name": "label"}]
    request = build_request(RECORDING, outputs=outputs)
    data = np.array(request["inputs"][0].pop("data"), "<i8").tobytes()
    request["inputs"][0]["parameters"] = {"binary_data_size": len(data)}
    request["parameters"]["binary_data_output"] = True
    text = json.dumps(request).encode()
    response = client.post(INFER_PATH, content=text + data, headers={"Inference-Header-Content-Length": str(len(text))})
    length = int(response.headers["Inference-Header-Content-Length"])
    assert json.loads(response.content[:length])["outputs"][1]["data"] == [False]
    assert response.content[length:] == b"\x06\0\0\0direct" + toy_gateway(RECORDING).label.to_bytes(8, "little")


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_infer_decompresses_body(client, toy_gateway, encoding, compress):
    body, headers = compress(json.dumps(build_request(RECORDING)).encode()), {"content-encoding": encoding}
    assert get_outputs(client.post(INFER_PATH, content=body, headers=headers))["label"] == [
        toy_gateway(RECORDING).label
    ]
    assert client.post(INFER_PATH, content=body[:-5], headers=headers).status_code == 422


@pytest.mark.parametrize(
    ("request_body", "expected_message"),
    [
        ({}, "inputs: Field required"),
        (build_tensor_request(name="image"), "unknown input 'image'"),
        (build_tensor_request(shape=[4]), "[N, 4]"),
        (build_tensor_request(datatype="FP32"), "must be INT64"),
        (build_tensor_request(datatype="INT128"), "unknown numeric datatype"),
        (build_tensor_request(shape=[2, 4]), "needs 8 INT64 values; got 4"),
        (build_tensor_request(data=[0.5, 1, 2, 1]), "must be INT64 values"),
        (build_tensor_request(data=["0", 1, 2, 1]), "must be INT64 values"),
        (build_tensor_request(shape=[2, 4], data=[[0, 0], [1, 1], [2, 2], [1, 1]]), "nested as [2, 4]"),
        (build_tensor_request(data=[2**63, 1, 2, 1]), "outside the range of INT64"),
        (build_tensor_request(data=[0, 13, 2, 1]), "x must be from 0 to 12"),
        (build_tensor_request(data=None, parameters={"binary_data_size": 32}), "totals 32 bytes, but 0 follow"),
        (build_tensor_request(parameters={"binary_data_size": "32"}), "non-negative"),
        (build_tensor_request() | {"parameters": {"start": 5}}, "outside the window"),
        (build_tensor_request() | {"parameters": {"duration": "1s"}}, "integer microseconds"),
        (build_tensor_request() | {"outputs": [{"name": "lable"}]}, "did you mean 'label'"),
    ],
)
def test_infer_explains_invalid_request(client, request_body, expected_message):
    response = client.post(INFER_PATH, json=request_body)
    assert response.status_code == 422
    assert expected_message in response.json()["error"]


@pytest.mark.parametrize(
    ("method", "path", "headers", "expected_status"),
    [
        ("POST", "/v2/models/other/infer", {}, 404),
        ("GET", "/v2/models/other/ready", {}, 404),
        ("GET", "/v1", {}, 404),
        ("GET", INFER_PATH, {}, 405),
        ("POST", INFER_PATH, {"content-encoding": "br"}, 415),
        ("POST", INFER_PATH, {"inference-header-content-length": "99"}, 422),
        ("POST", INFER_PATH, {"inference-header-content-length": "-1"}, 422),
        ("POST", f"{INFER_PATH}-file?path=x", {}, 422),
    ],
)
def test_errors_have_protocol_form(client, method, path, headers, expected_status):
    response = client.request(method, path, headers=headers, content=b"{}")
    assert (response.status_code, list(response.json())) == (expected_status, ["error"])


def test_metadata_describes_responses(client):
    assert client.get("/v2").json()["extensions"] == ["binary_tensor_data"]
    assert client.get("/v2/health/live").json() == {"live": True}
    assert client.get("/v2/health/ready").json() == {"ready": True}
    assert client.get("/v2/models/toy/ready").json() == {"name": "toy", "ready": True}
    metadata = client.get("/v2/models/toy").json()
    assert metadata["inputs"] == [{"name": "events", "datatype": "INT64", "shape": [-1, 4]}]
    outputs = client.post(INFER_PATH, json=build_request(RECORDING)).json()["outputs"]
    for declared, actual in zip(metadata["outputs"], outputs, strict=True):
        assert (declared["name"], declared["datatype"]) == (actual["name"], actual["datatype"])
        assert declared["shape"] in ([-1], actual["shape"])


@pytest.mark.parametrize("suffix", ["npz", "bin", "csv", "aedat4"])
def test_infer_file_reads_camera_file(client, toy_gateway, tmp_path, suffix):
    write_events(RECORDING, path := tmp_path / f"recording.{suffix}")
    response = client.post(f"{INFER_PATH}-file", params={"format": suffix}, content=path.read_bytes())
    assert get_outputs(response)["scores"] == toy_gateway(RECORDING).scores.tolist()


def test_infer_file_refuses_too_many_events(client, tmp_path):
    write_events(make_random_events(count=1001), tmp_path / "long.npz")
    np.savez_compressed(tmp_path / "compressed.npz", **dict.fromkeys("txyp", np.zeros(2_000_000, np.uint8)))
    for path in tmp_path.iterdir():
        assert client.post(f"{INFER_PATH}-file?format=npz", content=path.read_bytes()).status_code == 413


def test_infer_accepts_images():
    gateway = Gateway(FunctionClassifier(lambda images: images.sum(axis=(2, 3))), "always-smooth")
    image = np.random.default_rng(0).integers(256, size=(3, 5, 6), dtype=np.uint8)
    with serve_gateway(gateway) as client:
        for datatype, values in (("UINT8", image), ("FP32", image / np.float32(255)), ("UINT8", image[None])):
            tensor = {"name": "image", "datatype": datatype, "shape": values.shape, "data": values.tolist()}
            outputs = get_outputs(client.post(INFER_PATH, json={"inputs": [tensor]}))
            assert to_verdict_fields(outputs) == gateway(image).as_dict()
        assert client.post(f"{INFER_PATH}-file?format=bin", content=bytes(5)).status_code == 422
        remote = RemoteClassifier(str(client.base_url), "toy", output="scores")
        np.testing.assert_array_equal(remote([image]).scores[0], gateway(image).scores)


def test_infer_refuses_image_that_uncalibrated_model_cannot_take():
    request, server = (
        build_tensor_request(name="image", datatype="UINT8", shape=[1, 1, 4]),
        MockModelServer((-1, 1, 2, 2)),
    )
    with server.run() as url, serve_gateway(Gateway(RemoteClassifier(url, "mock"), "direct")) as client:
        response = client.post(INFER_PATH, json=request)
    assert (response.status_code, response.json()["error"][-9:]) == (422, "[1, 1, 4]")


def test_infer_file_names_missing_extra(client, tmp_path, monkeypatch):
    write_events(RECORDING, path := tmp_path / "recording.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    response = client.post(f"{INFER_PATH}-file", content=path.read_bytes())
    assert response.status_code == 415
    assert "spikegate[files]" in response.json()["error"]


def test_shadow_mode_and_flagged_store_work(toy_gateway, tmp_path):
    attacked = add_noise(RECORDING)
    with serve_gateway(toy_gateway.replace(shadow=True, keep=tmp_path)) as client:
        outputs = get_outputs(client.post(INFER_PATH, json=build_request(attacked)))
    assert to_verdict_fields(outputs) == toy_gateway.replace(shadow=True)(attacked).as_dict()
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".npz"]


def test_metrics_equal_counters_and_survive_reload(toy_gateway):
    service, reference = GatewayService(toy_gateway.replace, "toy"), toy_gateway.replace()
    with serve_gateway(service) as client:
        for index, recording in enumerate(make_mixed_batch()):
            client.post(INFER_PATH, json=build_request(recording))
            reference(recording)
            if index == 10:
                assert service.reload()
        client.post(INFER_PATH, json={})
        metrics, counters = read_metrics(client), reference.counters
    assert all(name.startswith("spikegate_") for name, *_ in metrics)
    expected = {
        ("spikegate_inputs_total",): 24,
        ("spikegate_undecided_total",): counters.undecided,
        ("spikegate_requests_total", "200"): 24,
        ("spikegate_requests_total", "422"): 1,
        ("spikegate_request_duration_seconds_count",): 25,
        ("spikegate_reloads_total", "success"): 1,
        ("spikegate_drift",): 0,
        **{("spikegate_flagged_total", kind): count for kind, count in counters.kinds.items()},
        **{("spikegate_routed_total", route): count for route, count in counters.routes.items()},
    }
    assert {key: metrics[key] for key in expected} == expected
    assert 0 < metrics["spikegate_latency_seconds", "0.5"] <= metrics["spikegate_latency_seconds", "1"]


def test_responses_and_logs_omit_exception_text_and_sample_values(caplog):
    def fail(recordings):
        raise RuntimeError(f"private {recordings[0].t}")

    caplog.set_level(logging.DEBUG, "spikegate")
    with serve_gateway(Gateway(FunctionClassifier(fail), "direct"), width=13, height=9) as client:
        response = client.post(INFER_PATH, json=build_request(RECORDING))
        assert client.post(INFER_PATH, json=build_tensor_request(data=[0, 987_654, 2, 1])).status_code == 422
    assert response.status_code == 500
    lines = [JsonFormatter().format(record) for record in caplog.records]
    assert not any(
        text in line for line in (response.text, caplog.text, *lines) for text in ("private", "Traceback", "987,654")
    )
    [entry] = [entry for entry in map(json.loads, lines) if entry.get("status") == 500]
    assert (entry["exception"], entry["location"].partition(":")[0]) == ("RuntimeError", "test_app.py")


def test_proxy_fails_closed_when_remote_model_stops():
    with MockModelServer().run() as url:
        gateway = Gateway(RemoteClassifier(url, "mock", encoding=Binning(4), retries=0), "always-mask")
        with serve_gateway(gateway, width=13, height=9) as client:
            assert client.get("/v2/health/ready").status_code == 200
            outputs = get_outputs(client.post(INFER_PATH, json=build_request(RECORDING)))
            assert outputs["scores"] == gateway(RECORDING).scores.tolist()
    with serve_gateway(gateway, width=13, height=9) as client:
        response = client.post(INFER_PATH, json=build_request(RECORDING))
        assert (response.status_code, list(response.json())) == (503, ["error"])
        assert url not in response.text
        assert [client.get(f"/v2/health/{probe}").status_code for probe in ("live", "ready")] == [200, 503]


def test_service_needs_consistent_sensor_size(toy_gateway):
    with pytest.raises(ParameterError, match="calibrated on 13x9"):
        create_service(toy_gateway, width=14)
    with pytest.raises(ParameterError, match="state the sensor's width="):
        create_service(Gateway(toy_gateway.model, "always-mask"))
