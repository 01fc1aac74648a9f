import gc
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from spikegate import Gateway
from spikegate.classifiers import FunctionClassifier
from spikegate.server import GatewayService, ServerConfig, run_server
from spikegate.utils import ParameterError
from support.gateways import make_clean_recording
from support.servers import INFER_PATH, build_request, get_outputs, serve_gateway, wait_until


def test_reload_finishes_and_counts_request_in_progress():
    started, release = threading.Event(), threading.Event()

    def classify_slowly(batch):
        started.set()
        release.wait(30)
        return [0]

    functions = iter([classify_slowly, lambda batch: [1]])
    config = ServerConfig(width=13, height=9, threads=2)
    service = GatewayService(lambda: Gateway(FunctionClassifier(next(functions)), "direct"), "toy", config)
    old_gateway, request = weakref.ref(service.deployment.gateway), build_request(make_clean_recording(1))
    with serve_gateway(service) as client, ThreadPoolExecutor(1) as pool:
        pending = pool.submit(client.post, INFER_PATH, json=request)
        assert started.wait(30)
        assert service.reload()
        assert get_outputs(client.post(INFER_PATH, json=request))["label"] == [1]
        release.set()
        assert get_outputs(pending.result())["label"] == [0]
    assert service.get_totals()["inputs", ""] == 2
    gc.collect()
    assert old_gateway() is None


def test_sighup_during_startup_causes_reload(toy_gateway, monkeypatch):
    service = GatewayService(toy_gateway.replace, "toy", ServerConfig(port=0))

    def create_service():
        assert callable(signal.getsignal(signal.SIGHUP))
        signal.raise_signal(signal.SIGHUP)
        return service

    monkeypatch.setattr("uvicorn.Server.run", lambda *_: wait_until(lambda: service.reload_counts["success"]))
    run_server(create_service)
    assert service.reload_counts == {"success": 1, "failure": 0}


@pytest.mark.parametrize("name", ["", "..", "a/b", "a\n"])
def test_service_refuses_name_that_no_url_can_hold(toy_gateway, name):
    with pytest.raises(ParameterError, match="one segment"):
        GatewayService(lambda: toy_gateway, name)
