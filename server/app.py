"""The ASGI application: the protocol's endpoints."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from spikegate.classifiers import RemoteClassifier
from spikegate.networks import BINARY_EXTENSION, ModelMetadata, ServerMetadata
from spikegate.server.access_control import authorize_request, is_local_request
from spikegate.server.config import MAX_HEADER_BYTES
from spikegate.server.errors import handle_error
from spikegate.server.inference import classify_file, classify_tensor
from spikegate.server.metrics import Metrics
from spikegate.server.openapi import build_openapi_document
from spikegate.server.request_queue import RequestQueue
from spikegate.server.service import GatewayService
from spikegate.utils import LimitError

# Takes a request, and whether its client receives only labels.
type Handler = Callable[[Request, bool], Awaitable[Response]]

_READINESS_CACHE_SECONDS = 1


def create_app(service: GatewayService) -> Starlette:
    """Return the ASGI application that serves `service`, for `run_server` or another host such as Ray Serve."""
    endpoints = _Endpoints(service)
    routes = [
        endpoints.create_route("POST", "/v2/models/{name}/infer", endpoints.infer_tensor),
        endpoints.create_route("POST", "/v2/models/{name}/infer-file", endpoints.infer_file),
        endpoints.create_route("GET", "/v2/models/{name}", endpoints.get_model_metadata),
        endpoints.create_route("GET", "/v2/models/{name}/ready", endpoints.get_readiness),
        endpoints.create_route("GET", "/v2", endpoints.get_server_metadata),
        endpoints.create_route("GET", "/v2/health/live", endpoints.get_liveness, is_public=True),
        endpoints.create_route("GET", "/v2/health/ready", endpoints.get_readiness, is_public=True),
        endpoints.create_route("GET", "/metrics", endpoints.get_metrics),
        endpoints.create_route("GET", "/openapi.json", endpoints.get_openapi_document),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: handle_error})
    app.router.redirect_slashes = False
    return app


class _Endpoints:
    def __init__(self, service: GatewayService) -> None:
        self._service = service
        self._queue = RequestQueue(service.config, is_proxy=bool(self._get_remote_classifiers()))
        self._metrics = Metrics(service, self._queue)
        self._version = version("spikegate")
        self._readiness: asyncio.Future[bool] | None = None
        self._readiness_time = 0.0

    def create_route(self, method: str, path: str, handler: Handler, is_public: bool = False) -> Route:
        async def handle_request(request: Request) -> Response:
            start_time = time.perf_counter()
            try:
                response = await handler(request, self._admit_request(request, is_public))
            except Exception as error:  # The user's model may raise anything.
                response = await handle_error(request, error)
            if method == "POST":
                self._metrics.record_request(response.status_code, time.perf_counter() - start_time)
            return response

        return Route(path, handle_request, methods=[method])

    async def infer_tensor(self, request: Request, label_only: bool) -> Response:
        classify = partial(classify_tensor, self._service, headers=request.headers, label_only=label_only)
        return await self._queue.process_request(request, classify, has_json=True)

    async def infer_file(self, request: Request, label_only: bool) -> Response:
        options = dict(request.query_params)
        classify = partial(
            classify_file, self._service, headers=request.headers, label_only=label_only, options=options
        )
        return await self._queue.process_request(request, classify, has_json=False)

    async def get_model_metadata(self, request: Request, label_only: bool) -> Response:
        signature = self._service.deployment.signature
        outputs = list(signature.get_outputs(label_only).values())
        metadata = ModelMetadata(
            name=self._service.name, platform="spikegate", inputs=[signature.input], outputs=outputs
        )
        return JSONResponse(metadata.model_dump())

    async def get_server_metadata(self, request: Request, label_only: bool) -> Response:
        metadata = ServerMetadata(name="spikegate", version=self._version, extensions=[BINARY_EXTENSION])
        return JSONResponse(metadata.model_dump())

    async def get_liveness(self, request: Request, label_only: bool) -> Response:
        return JSONResponse({"live": True})

    async def get_readiness(self, request: Request, label_only: bool) -> Response:
        # Requests share one check, so that unauthenticated clients cannot generate load on a remote model.
        is_stale = time.monotonic() - self._readiness_time > _READINESS_CACHE_SECONDS
        if self._readiness is None or (self._readiness.done() and is_stale):
            self._readiness_time = time.monotonic()
            self._readiness = asyncio.ensure_future(asyncio.to_thread(self._is_ready))
        if not await asyncio.shield(self._readiness):
            raise HTTPException(503, "the guarded model is not ready")
        return JSONResponse({**request.path_params, "ready": True})

    async def get_metrics(self, request: Request, label_only: bool) -> Response:
        return Response(self._metrics.render_text(label_only), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def get_openapi_document(self, request: Request, label_only: bool) -> Response:
        return JSONResponse(build_openapi_document(self._service.name, self._service.deployment, self._version))

    def _admit_request(self, request: Request, is_public: bool) -> bool:
        """Check the headers and the model's name, and return whether the client receives only labels."""
        header_bytes = sum(len(name) + len(value) for name, value in request.scope["headers"])
        if header_bytes + len(request.scope["query_string"]) > MAX_HEADER_BYTES:
            raise LimitError(f"the headers exceed the limit of {MAX_HEADER_BYTES:,} bytes")
        is_local = is_local_request(request)
        if not is_public:
            authorize_request(request, self._service.deployment.token, is_local)
        if request.path_params.get("name", self._service.name) != self._service.name:
            raise HTTPException(404, f"unknown model; this server has {self._service.name!r}")
        return self._service.config.is_label_only(is_local)

    def _is_ready(self) -> bool:
        return all(classifier.is_ready() for classifier in self._get_remote_classifiers())

    def _get_remote_classifiers(self) -> list[RemoteClassifier]:
        gateway = self._service.deployment.gateway
        classifiers = gateway.model, *gateway.classifiers.values()
        return [classifier for classifier in classifiers if isinstance(classifier, RemoteClassifier)]
