"""Other addresses appear only in settings and in ASGI scopes. Nothing binds or connects to them."""

import asyncio

import httpx
import pytest

from spikegate.server import ServerConfig, create_app, metrics
from spikegate.utils import ParameterError
from support.gateways import make_clean_recording
from support.servers import INFER_PATH, TOKEN, build_request, create_service, get_outputs

REQUEST = build_request(make_clean_recording(1))
AUTHORIZATION = {"authorization": f"Bearer {TOKEN}"}
REMOTE_ADDRESS = "192.0.2.1"


def send_in_process(app, path=INFER_PATH, headers=None, client_address="127.0.0.1", body=REQUEST):
    async def send_request():
        transport = httpx.ASGITransport(app, client=(client_address, 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost:8000") as client:
            return await client.request("POST" if "infer" in path else "GET", path, headers=headers, json=body)

    return asyncio.run(send_request())


def test_default_host_is_loopback():
    assert ServerConfig().host == "127.0.0.1"
    assert [ServerConfig(host=host).read_token() for host in ("localhost", "::1", "127.0.0.2")] == [None] * 3


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0", REMOTE_ADDRESS, "localhost.example"])
def test_other_hosts_need_token(host, monkeypatch):
    with pytest.raises(ParameterError, match=r"needs a bearer token; set \$SPIKEGATE_TOKEN"):
        ServerConfig(host=host).read_token()
    monkeypatch.setenv("SPIKEGATE_TOKEN", TOKEN)
    assert ServerConfig(host=host).read_token() == TOKEN


@pytest.mark.parametrize("text", ["", "\n", "secret", "a secret with some spaces", "secret-with-ünicode-letters"])
def test_invalid_token_is_refused_and_not_quoted(token_file, text):
    token_file.write_text(text, "utf-8")
    with pytest.raises(ParameterError, match="the token") as error:
        ServerConfig(token_file=token_file).read_token()
    assert "secret" not in f"{error.value} {error.value.value}"


def test_token_protects_all_but_health(toy_gateway, token_file):
    app = create_app(create_service(toy_gateway, token_file=token_file))
    for path in (INFER_PATH, "/v2", "/v2/models/toy", "/v2/models/toy/ready", "/metrics", "/openapi.json"):
        for value in (b"", b"Bearer ", f"Bearer {TOKEN[:-1]}".encode(), f"Basic {TOKEN}".encode(), b"Bearer \xff"):
            assert send_in_process(app, path, {"authorization": value}).status_code == 401
        response = send_in_process(app, path, AUTHORIZATION)
        assert response.status_code == 200
        assert TOKEN not in response.text
    assert send_in_process(app, f"{INFER_PATH}-file").status_code == 401
    assert [send_in_process(app, f"/v2/health/{probe}").status_code for probe in ("live", "ready")] == [200, 200]


@pytest.mark.parametrize(
    ("client_address", "headers"),
    [
        (REMOTE_ADDRESS, {}),
        ("127.0.0.1", {"host": "site.example"}),
        ("127.0.0.1", {"origin": "https://site.example"}),
        ("127.0.0.1", {"origin": "null"}),
        ("127.0.0.1", {"x-forwarded-for": REMOTE_ADDRESS}),
    ],
)
def test_nonlocal_request_needs_token_and_gets_only_label(toy_gateway, token_file, client_address, headers):
    assert (
        send_in_process(create_app(create_service(toy_gateway)), INFER_PATH, headers, client_address).status_code == 403
    )
    app = create_app(create_service(toy_gateway, token_file=token_file))
    assert list(get_outputs(send_in_process(app, INFER_PATH, headers | AUTHORIZATION, client_address))) == ["label"]


@pytest.mark.parametrize(
    ("host", "label_only", "has_scores"),
    [("127.0.0.1", None, True), ("127.0.0.1", True, False), ("0.0.0.0", None, False), ("0.0.0.0", False, True)],
)
def test_label_only_is_default_off_loopback(toy_gateway, token_file, host, label_only, has_scores):
    app = create_app(create_service(toy_gateway, host=host, label_only=label_only, token_file=token_file))
    headers = AUTHORIZATION | {"host": "[::1]:8000"}
    assert (list(get_outputs(send_in_process(app, INFER_PATH, headers))) != ["label"]) == has_scores
    assert ("scores" in send_in_process(app, "/v2/models/toy", headers).text) == has_scores
    response = send_in_process(app, INFER_PATH, headers, body=REQUEST | {"outputs": [{"name": "scores"}]})
    assert response.status_code == (200 if has_scores else 422)


def test_label_only_metrics_do_not_follow_each_request(toy_gateway, monkeypatch):
    app = create_app(create_service(toy_gateway.replace(), label_only=True))
    monkeypatch.setattr(metrics, "SNAPSHOT_SECONDS", 3600)
    before = send_in_process(app, "/metrics").text
    send_in_process(app)
    assert send_in_process(app, "/metrics").text == before
    monkeypatch.setattr(metrics, "SNAPSHOT_SECONDS", 0)
    assert "spikegate_inputs_total 1.0" in send_in_process(app, "/metrics").text


def test_reload_rotates_token(toy_gateway, token_file):
    app = create_app(service := create_service(toy_gateway, token_file=token_file))
    token_file.write_text("")
    assert not service.reload()
    assert send_in_process(app, INFER_PATH, AUTHORIZATION).status_code == 200
    token_file.write_text(TOKEN[::-1])
    assert service.reload()
    assert send_in_process(app, INFER_PATH, AUTHORIZATION).status_code == 401
    assert TOKEN[::-1] not in repr(service.deployment)
