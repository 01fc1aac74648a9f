import copy
import logging
import os
import pickle
import shutil
import socket
import subprocess
from pathlib import Path

import httpx
import numpy as np
import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response

from spikegate import Events, Gateway
from spikegate.classifiers import FunctionClassifier, RemoteClassifier
from spikegate.inputs import Binning
from spikegate.utils import ModelError, ModelUnavailableError, ParameterError
from support.gateways import make_clean_recording, make_toy_gateway
from support.servers import TOKEN, MockModelServer, serve_gateway

ENCODING = Binning(4)
RECORDINGS = [make_clean_recording(seed) for seed in range(5)]
EXPECTED_SCORES = [np.bincount(recording.p).tolist() for recording in RECORDINGS]


@pytest.fixture(scope="module")
def running_server():
    server = MockModelServer()
    with server.run() as server.url:
        yield server


@pytest.fixture
def server(running_server):
    for history in (running_server.requests, running_server.input_shapes, running_server.responses):
        history.clear()
    return running_server


def connect(server, **options):
    return RemoteClassifier(server.url, "mock", **{"encoding": ENCODING} | options)


def test_remote_batches_on_one_connection(server):
    assert connect(server, batch_size=2)(RECORDINGS).scores.tolist() == EXPECTED_SCORES
    assert [shape[0] for shape in server.input_shapes] == [2, 2, 1]
    assert len({request.client.port for request in server.requests}) == 1


@pytest.mark.parametrize(
    ("metadata", "expected_sizes"),
    [({"shape": (3, 4, 2, 9, 13)}, [3, 3]), ({"max_batch_size": 4}, [4, 1]), ({"shape": None}, [5])],
)
def test_remote_takes_batch_size_from_metadata(metadata, expected_sizes):
    with (server := MockModelServer(**metadata)).run() as server.url:
        assert connect(server)(RECORDINGS).scores.tolist() == EXPECTED_SCORES
    assert [shape[0] for shape in server.input_shapes] == expected_sizes


def test_remote_accepts_label_column():
    with (server := MockModelServer(function=lambda values: np.full((len(values), 1), 7))).run() as server.url:
        assert connect(server)(RECORDINGS).labels.tolist() == [7] * 5


@pytest.mark.parametrize("path", ["/v2/models/mock", "/v2/models/mock/", "/v2/models/mock/infer"])
def test_remote_takes_name_from_url(server, path):
    assert (
        repr(RemoteClassifier(server.url + path, encoding=ENCODING))
        == f"<RemoteClassifier: {server.url}/v2/models/mock>"
    )


@pytest.mark.parametrize(
    ("options", "error_type", "expected_message"),
    [
        ({"encoding": Binning(5)}, ModelError, r"takes shape \[-1, 4, 2, 9, 13\].* with 5 steps"),
        ({"layout": "NTF"}, ModelError, "does not fit the layout 'NTF'"),
        ({"encoding": None}, ModelError, "state its encoding and layout"),
        ({"layout": "NCHW"}, ParameterError, "must include T"),
        ({"output": "logits"}, ParameterError, r"one of \['scores'\]"),
        ({"input_name": "x"}, ParameterError, r"one of \['frames'\]"),
        ({"timeout": 5}, ParameterError, "timeout must"),
        ({"token_variable": "SPIKEGATE_TEST_UNSET"}, ParameterError, "is not set"),
        ({"ca_file": "missing.pem"}, ParameterError, "missing.pem"),
    ],
)
def test_remote_checks_arguments_against_metadata(server, options, error_type, expected_message):
    with pytest.raises(error_type, match=expected_message):
        connect(server, **options)


def test_remote_checks_sensor_size_before_sending(server):
    with pytest.raises(ModelError, match="check the sensor size"):
        connect(server, encoding=Binning(4, crop=(0, 0, 5, 5)))(RECORDINGS)
    assert server.input_shapes == []


@pytest.mark.parametrize("template", ["http://user:secret@{}", "http://{}?key=secret", "ftp://{}/secret", "{}/secret"])
def test_remote_refuses_url_without_quoting_it(server, template):
    with pytest.raises(ParameterError, match="url must") as error:
        RemoteClassifier(template.format(server.url.removeprefix("http://")), "mock")
    assert "secret" not in f"{error.value} {error.value.value}"


def test_remote_retries_are_bounded(server):
    model = connect(server, retries=1)
    server.responses += [Response(status_code=503)]
    assert model(RECORDINGS).scores.tolist() == EXPECTED_SCORES
    server.responses += [Response(status_code=503)] * 3
    with pytest.raises(ModelUnavailableError, match="status 503; attempts: 2"):
        model(RECORDINGS)
    assert len(server.responses) == 1


def test_remote_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ModelUnavailableError, match="Timeout"):
        RemoteClassifier(f"http://127.0.0.1:{silent.getsockname()[1]}", "mock", timeout="50ms", retries=0)


@pytest.mark.parametrize(
    "response",
    [
        Response("<html>"),
        JSONResponse({"outputs": []}),
        JSONResponse({"outputs": [{"name": "scores", "datatype": "FP32", "shape": [5, 2], "data": [1, 2]}]}),
        JSONResponse({"outputs": [{"name": "scores", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}),
        JSONResponse({"error": "out of memory"}, 500),
    ],
)
def test_remote_raises_on_invalid_response(server, response):
    server.responses.append(response)
    with pytest.raises(ModelError):
        connect(server)(RECORDINGS)


def test_token_reaches_no_redirect_target_or_proxy(server, monkeypatch):
    with (other_server := MockModelServer()).run() as other_url:
        monkeypatch.setenv("http_proxy", other_url)
        monkeypatch.setenv("no_proxy", "")
        server.responses.append(RedirectResponse(f"{other_url}/v2/models/mock/infer"))
        with pytest.raises(ModelError, match="redirects are not followed"):
            connect(server, token=TOKEN)(RECORDINGS)
    assert {request.headers["authorization"] for request in server.requests} == {f"Bearer {TOKEN}"}
    assert other_server.requests == []


@pytest.mark.parametrize("source", ["token", "token_file", "token_variable"])
def test_token_is_in_no_pickle_error_log_or_repr(server, tmp_path, monkeypatch, caplog, source):
    caplog.set_level(logging.DEBUG)
    (tmp_path / "token").write_text(TOKEN)
    monkeypatch.setenv("MODEL_TOKEN", TOKEN)
    value = {"token": TOKEN, "token_file": tmp_path / "token", "token_variable": "MODEL_TOKEN"}[source]
    model = connect(server, **{source: value})
    server.responses.append(JSONResponse({"error": f"{TOKEN} has expired"}, 401))
    with pytest.raises(ModelError, match=r"\[token\] has expired; check the bearer token") as error:
        model(RECORDINGS)
    assert TOKEN.encode() not in pickle.dumps((model, error.value))
    assert TOKEN not in f"{model!r} {vars(model)} {caplog.text}"
    if source == "token":
        with pytest.raises(ParameterError, match="use token_file= or token_variable="):
            pickle.loads(pickle.dumps(model))
    restored = copy.deepcopy(model) if source == "token" else pickle.loads(pickle.dumps(model))
    assert restored(RECORDINGS).scores.tolist() == EXPECTED_SCORES
    assert server.requests[-1].headers["authorization"] == f"Bearer {TOKEN}"


def test_remote_preserves_window_and_inferred_start():
    received = []
    gateway = Gateway(FunctionClassifier(lambda batch: received.extend(batch) or [0]), "direct")
    inferred = Events(t=[5, 9], x=[0, 1], y=[0, 1], p=[0, 1], width=13, height=9, duration=100)
    recordings = [inferred, inferred.with_window(5, 100), inferred.select(inferred.t > 5)]
    with serve_gateway(gateway, width=13, height=9) as client:
        RemoteClassifier(str(client.base_url), "toy")(recordings)
    assert received == recordings
    assert [recording.start_inferred for recording in received] == [True, False, False]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_remote_verifies_tls_and_queries_spikegate_server(tmp_path):
    certificate, key, gateway = tmp_path / "certificate.pem", tmp_path / "key.pem", make_toy_gateway()
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with serve_gateway(gateway, tls_certificate=certificate, tls_key=key) as client:
        with pytest.raises(ModelError, match="CERTIFICATE_VERIFY_FAILED"):
            RemoteClassifier(str(client.base_url), "toy", retries=0)
        labels = RemoteClassifier(str(client.base_url), "toy", ca_file=certificate)(RECORDINGS).labels
    assert labels.tolist() == [verdict.label for verdict in gateway.classify(RECORDINGS)]


@pytest.mark.skipif("KSERVE_PYTHON" not in os.environ, reason="needs KSERVE_PYTHON, an interpreter that has kserve")
def test_remote_queries_kserve():
    script = Path(__file__).parents[2] / "support" / "kserve_model.py"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [os.environ["KSERVE_PYTHON"], "-I", script, str(descriptor)]
        process = subprocess.Popen(command, pass_fds=[descriptor])
    with process:
        try:
            httpx.get(f"{url}/v2", timeout=100, trust_env=False)
            for binary_tensors in (None, True):
                model = RemoteClassifier(url, "counter", encoding=ENCODING, binary_tensors=binary_tensors)
                assert model.is_ready()
                assert model(RECORDINGS).scores.tolist() == EXPECTED_SCORES
            with pytest.raises(ModelError, match="status 404"):
                RemoteClassifier(url, "missing", encoding=ENCODING)
        finally:
            process.terminate()
