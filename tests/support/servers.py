"""Servers on loopback that stop when their block ends, and requests for them."""

import json
import socket
import threading
import time
from contextlib import contextmanager

import httpx
import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from spikegate.server import GatewayService, ServerConfig
from spikegate.server.runner import create_server

TOKEN = "test-token-0123456789abcdef"
INFER_PATH = "/v2/models/toy/infer"


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


@contextmanager
def run_in_thread(server, port=0):
    """Yield the URL of the uvicorn `server`."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        url = f"{'https' if server.config.is_ssl else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(30)


def create_service(gateway, **settings):
    return GatewayService(lambda: gateway, "toy", ServerConfig(**settings))


@contextmanager
def serve_gateway(gateway, **settings):
    """Yield a client of a server of `gateway`, which may be a service."""
    service = gateway if isinstance(gateway, GatewayService) else create_service(gateway, **settings)
    with run_in_thread(create_server(service)) as url, create_client(url) as client:
        yield client


def create_client(url):
    return httpx.Client(base_url=url, trust_env=False, verify=False, timeout=30)


def build_request(recording, **fields):
    """Return the JSON of an inference request."""
    table = np.column_stack(recording.columns)
    tensor = {"name": "events", "datatype": "INT64", "shape": list(table.shape), "data": table.ravel().tolist()}
    return {"inputs": [tensor], "parameters": get_window(recording), **fields}


def get_window(recording):
    return {"duration": recording.duration} | ({} if recording.start_inferred else {"start": recording.start})


def get_outputs(response):
    assert response.status_code == 200, response.text
    return {output["name"]: output["data"] for output in response.json()["outputs"]}


def to_verdict_fields(outputs):
    """Convert lists of output values to the form of `Verdict.as_dict`, as docs/serving.md describes."""
    fields = {name: None if values in ([], [""]) else values[0] for name, values in outputs.items()}
    return fields | {
        "label": None if fields["label"] == -1 else fields["label"],
        "scores": outputs["scores"] or None,
        "removed": json.loads(fields["removed"]),
        "guarded": fields["guarded"] and json.loads(fields["guarded"]),
    }


class MockModelServer:
    """A model named "mock" that sums its input over all axes but N and C. It shares no code with spikegate.

    Attributes:
        requests: Each request that it received.
        input_shapes: The input's shape in each inference request that it answered.
        responses: Responses that replace those to the next inference requests.
    """

    def __init__(self, shape=(-1, 4, 2, 9, 13), datatype="FP32", function=None, max_batch_size=None):
        self.requests, self.input_shapes, self.responses = [], [], []
        self._function = function or (lambda values: values.sum(axis=(1, 3, 4)))
        inputs = [{"name": "frames", "datatype": datatype, "shape": list(shape)}] if shape else []
        outputs = [{"name": "scores", "datatype": "FP64", "shape": [-1, -1]}]
        extensions = ["model_configuration"] if max_batch_size else []
        self._documents = {
            "/v2": {"name": "mock", "version": "1", "extensions": extensions},
            "/v2/models/mock": {"name": "mock", "platform": "", "inputs": inputs, "outputs": outputs},
            "/v2/models/mock/ready": {},
            "/v2/models/mock/config": {"max_batch_size": max_batch_size},
        }

    def run(self, port=0, **options):
        app = Starlette(routes=[Route("/{path:path}", self._handle_request, methods=["GET", "POST"])])
        config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none", **options)
        self.server = uvicorn.Server(config)
        return run_in_thread(self.server, port)

    async def _handle_request(self, request):
        self.requests.append(request)
        if request.method == "GET":
            document = self._documents.get(request.url.path)
            return JSONResponse({"error": "no such model"}, 404) if document is None else JSONResponse(document)
        [tensor] = (await request.json())["inputs"]
        if self.responses:
            return self.responses.pop(0)
        self.input_shapes.append(tensor["shape"])
        scores = self._function(np.reshape(tensor["data"], tensor["shape"]))
        datatype = "FP64" if scores.dtype.kind == "f" else "INT64"
        output = {"name": "scores", "datatype": datatype, "shape": scores.shape, "data": scores.tolist()}
        return JSONResponse({"model_name": "mock", "outputs": [output]})
