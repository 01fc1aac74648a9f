import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse

import numpy as np
import pytest

from spikegate import Gateway
from spikegate.classifiers import FunctionClassifier, RemoteClassifier
from spikegate.inputs import Binning
from support import make_random_events
from support.certified import make_certified_gateway, make_event_classifier
from support.gateways import make_clean_recording
from support.servers import INFER_PATH, MockModelServer, build_request, serve_gateway, wait_until

REQUEST = build_request(make_clean_recording(1))
REQUEST_HEAD = f"POST {INFER_PATH} HTTP/1.1\r\nhost: localhost\r\n"
FILE_REQUEST_HEAD = REQUEST_HEAD.replace("/infer", "/infer-file?format=bin")


def send_partial_request(client, text):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30)
    connection.sendall(text.encode())
    return connection


def read_error(connection):
    with connection, HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.loads(response.read())["error"]


@pytest.mark.parametrize(
    ("text", "expected_status", "expected_message"),
    [
        (f"{REQUEST_HEAD}content-length: 100001\r\n\r\n", 413, "body exceeds the limit of 100,000 bytes"),
        (f"{REQUEST_HEAD}transfer-encoding: chunked\r\n\r\nfffff\r\n{'0' * 50_001}", 413, "JSON exceeds"),
        (f"{FILE_REQUEST_HEAD}transfer-encoding: chunked\r\n\r\nfffff\r\n{'0' * 100_001}", 413, "body exceeds"),
        (f"{REQUEST_HEAD}content-length: 50001\r\n\r\n", 413, "JSON exceeds the limit of 50,000 bytes"),
        (f"{REQUEST_HEAD}content-length: 60000\r\ninference-header-content-length: 50001\r\n\r\n", 413, "JSON exceeds"),
        (f"{FILE_REQUEST_HEAD}connection: upgrade\r\nupgrade: h2c\r\ncontent-length: 5\r\n\r\n00000", 400, "Upgrade"),
        (f"{REQUEST_HEAD}padding: {'0' * 17_000}", 413, "headers exceed the limit of 16,384 bytes"),
        (f"{REQUEST_HEAD}padding: {'0' * 17_000}\r\n\r\n", 413, "headers exceed"),
        ("not HTTP\r\n\r\n", 400, "not valid HTTP"),
    ],
    ids=[
        "declared length",
        "chunked JSON",
        "chunked file",
        "JSON body",
        "JSON prefix",
        "upgrade",
        "incomplete headers",
        "complete headers",
        "malformed",
    ],
)
def test_request_is_refused_before_it_is_complete(client, text, expected_status, expected_message):
    status, message = read_error(send_partial_request(client, text))
    assert status == expected_status
    assert expected_message in message


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"json": build_request(make_random_events(count=1001))}, "1,001 events, above the limit of 1,000"),
        ({"content": b" " * 50_001}, "send a binary tensor"),
        ({"content": bytes(1_000_000)}, "body exceeds"),
        ({"content": gzip.compress(bytes(50_001)), "headers": {"content-encoding": "gzip"}}, "decompressed body"),
    ],
)
def test_limit_gives_413_and_connection_stays_usable(client, options, expected_message):
    response = client.post(INFER_PATH, **options)
    assert response.status_code == 413
    assert expected_message in response.json()["error"]
    assert client.post(INFER_PATH, json=REQUEST).status_code == 200


def test_full_queue_gives_503():
    release = threading.Event()
    model = FunctionClassifier(lambda batch: [int(release.wait(30))])
    settings = {"threads": 1, "max_queued_requests": 1, "width": 13, "height": 9}
    with serve_gateway(Gateway(model, "direct"), **settings) as client, ThreadPoolExecutor(2) as pool:
        pending = [pool.submit(client.post, INFER_PATH, json=REQUEST) for _ in range(2)]
        wait_until(lambda: "spikegate_queued_requests 2.0" in client.get("/metrics").text)
        status, _ = read_error(send_partial_request(client, f"{REQUEST_HEAD}content-length: 10\r\n\r\n"))
        release.set()
        assert status == 503
        assert [future.result().status_code for future in pending] == [200, 200]


def test_stalled_uploads_block_only_other_large_bodies(toy_gateway):
    partial_upload = f"{REQUEST_HEAD}content-length: 300000\r\n\r\n{' ' * 250_000}"
    large_body = json.dumps(REQUEST).ljust(290_000)
    with serve_gateway(toy_gateway, threads=1, max_queued_requests=1, max_body_bytes=300_000) as client:
        with ExitStack() as stack:
            for _ in range(10):
                stack.enter_context(send_partial_request(client, partial_upload))
            wait_until(lambda: client.post(INFER_PATH, content=large_body).status_code == 503)
            assert client.post(INFER_PATH, json=REQUEST).status_code == 200
        wait_until(lambda: client.post(INFER_PATH, content=large_body).status_code == 200)


def test_slow_requests_time_out(toy_gateway):
    with serve_gateway(toy_gateway, request_timeout="300ms") as client:
        texts = "", REQUEST_HEAD, f"{REQUEST_HEAD}content-length: 10\r\n\r\n{{"
        idle, *incomplete = (send_partial_request(client, text) for text in texts)
        assert [read_error(connection)[0] for connection in incomplete] == [408, 408]
        with idle:
            assert idle.recv(1) == b""


def test_blank_lines_do_not_keep_connection_open(toy_gateway):
    with (
        serve_gateway(toy_gateway, request_timeout="300ms") as client,
        send_partial_request(client, f"{REQUEST_HEAD}content-length: 2\r\n\r\n{{}}") as connection,
    ):
        with HTTPResponse(connection) as response:
            response.begin()
            response.read()
        connection.sendall(b"\r\n")
        assert connection.recv(1) == b""


def test_proxy_concurrency_exceeds_core_count(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 1)
    barrier = threading.Barrier(4, timeout=10)
    with MockModelServer().run() as url:
        model = RemoteClassifier(url, "mock", encoding=Binning(4))
    monkeypatch.setattr(model, "predict", lambda samples, key: np.array([barrier.wait()]))
    with serve_gateway(Gateway(model, "direct"), width=13, height=9) as client, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: client.post(INFER_PATH, json=REQUEST).status_code, range(4))) == [200] * 4


def test_certified_radius_stays_within_event_limit():
    recording, classifier = make_random_events(count=400), make_event_classifier(np.random.default_rng(1))
    classifier.weights["biases"][2] += 10_000
    with serve_gateway(make_certified_gateway(classifier, recording, "always-certified"), max_events=403) as client:
        outputs = client.post(INFER_PATH, json=build_request(recording)).json()["outputs"]
    assert [output["data"] for output in outputs if output["name"] == "certified_radius"] == [[3]]
