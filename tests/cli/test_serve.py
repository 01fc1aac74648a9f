import json
import signal
import socket
import subprocess
import sys
from http.client import HTTPResponse
from pathlib import Path

import pytest

from spikegate.inputs import read_events
from support.servers import INFER_PATH, TOKEN, MockModelServer, build_request, create_client, get_outputs

MODEL_OPTION = "--model support.gateways:make_linear_model()"
# The alarm stops the server even if the test process crashes.
PROGRAM = "import signal, sys; signal.alarm(180); sys.modules['torch'] = None; from spikegate.cli import main; main()"
POLICY = "version: 1\nroutes:\n  {route}: {{}}\nrules:\n  - route: {route}\n"


@pytest.fixture(autouse=True)
def isolate_process_state(monkeypatch):
    monkeypatch.delenv("SPIKEGATE_TOKEN", raising=False)
    monkeypatch.setattr("spikegate.server.configure_logging", lambda level: None)


def read_log_entry(process, message):
    return next(entry for entry in map(json.loads, process.stderr) if entry["message"].startswith(message))


def test_serve_reloads_and_stops_on_signals_without_torch(gateway):
    (policy_path := Path("policy.yaml")).write_text(POLICY.format(route="first"))
    request = build_request(read_events("noisy.npz"))
    program = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); {PROGRAM}"
    arguments = f"serve toy.spikegate {MODEL_OPTION} --port 0 --policy policy.yaml --keep flagged".split()
    with subprocess.Popen([sys.executable, "-c", program, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            with create_client(read_log_entry(process, "listening")["url"]) as client:
                assert client.base_url.host == "127.0.0.1"
                assert get_outputs(client.post(INFER_PATH, json=request))["route"] == ["first"]
                for text, message in ((POLICY.format(route="second"), "reloaded"), ("rules: [", "reload failed")):
                    policy_path.write_text(text)
                    process.send_signal(signal.SIGHUP)
                    entry = read_log_entry(process, message)
                    assert get_outputs(client.post(INFER_PATH, json=request))["route"] == ["second"]
                assert "policy.yaml" in entry["reason"]

            body = json.dumps(request).encode()
            head = f"POST {INFER_PATH} HTTP/1.1\r\nhost: localhost\r\nexpect: 100-continue\r\n"
            with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30) as connection:
                connection.sendall(f"{head}content-length: {len(body)}\r\n\r\n".encode())
                assert connection.recv(100).startswith(b"HTTP/1.1 100")
                process.terminate()
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(0.5)
                connection.sendall(body)
                with HTTPResponse(connection) as response:
                    response.begin()
                    assert response.status == 200
            assert process.wait(30) == 0
        finally:
            process.kill()
    assert len(list(Path("flagged").glob("*.npz"))) == gateway.replace()(read_events("noisy.npz")).attacked * 4


def test_serve_refuses_other_host_without_token(run_cli):
    # The bundle does not exist, so no socket could be bound even if the check were missing.
    error = run_cli(f"serve missing.spikegate '{MODEL_OPTION.replace(' ', '=')}' --host 0.0.0.0", status=1).err
    assert "--host 0.0.0.0 is not a loopback address" in error
    assert "--token-file" in error


def test_serve_reports_occupied_port(run_cli, gateway):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = f"serve toy.spikegate '{MODEL_OPTION.replace(' ', '=')}' --port {listener.getsockname()[1]}"
        assert "already in use" in run_cli(command, status=1).err


def test_model_option_takes_url(run_cli, gateway, monkeypatch):
    monkeypatch.setenv("MODEL_TOKEN", TOKEN)
    with (server := MockModelServer()).run() as url:
        options = f"--model {url}/v2/models/mock --steps 4 --model-token-variable MODEL_TOKEN"
        verdict = json.loads(run_cli(f"classify direct noisy.npz {options} --json").out)
    assert sum(verdict["scores"]) == len(read_events("noisy.npz"))
    assert server.requests[-1].headers["authorization"] == f"Bearer {TOKEN}"
