"""The routes."""

import json
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from utils.core.pages import PAGE_POLICY, inlined
from utils.serving.bodies import Bodies, unless_client_leaves, upload_in
from utils.serving.camera_routes import add_camera_routes
from utils.serving.gate import Gate
from utils.serving.label_studio import LabelStudio
from utils.serving.metrics import CountMetrics
from utils.serving.model_queue import ModelQueue
from utils.serving.pre_labels import PreLabeller, is_json
from utils.serving.refusals import add_refusals
from utils.serving.schemas import PREDICT_ROUTE
from utils.serving.watching import Watch
from utils.settings.schema import ServeSettings
from utils.video.json_lines import JSONL_FORMAT, prediction_line

PATHS = ("/", "/predict", "/picture", "/health", "/metrics", "/setup", "/openapi.json", "/counts", "/regions", "/frame")


def create_app(
    queue: ModelQueue, settings: ServeSettings, token: str | None, label_studio: LabelStudio | None, watch: Watch
) -> ASGIApp:
    # FastAPI's own pages of documentation load their scripts from the internet.
    app = FastAPI(title="Lookonce", version=str(JSONL_FORMAT), docs_url=None, redoc_url=None)
    add_refusals(app)
    bodies = Bodies(round(settings.max_body_mb * 1e6))
    pre_labeller = PreLabeller(queue, label_studio, settings.weights)
    page = inlined(Path(__file__).with_name("cameras.html" if watch.sources else "page.html"))
    add_camera_routes(app, watch, queue.finder)
    queue.metrics.registry.register(CountMetrics(lambda: watch.report))

    @app.post("/predict", **PREDICT_ROUTE)
    async def predict(request: Request) -> Response:
        """The objects in one image. Label Studio sends its tasks here too, as JSON."""
        queue.refuse_if_full()
        finder = queue.finder_for({key: request.query_params.getlist(key) for key in request.query_params})
        async with bodies.read(request) as body:
            with queue.place():
                if is_json(body):
                    return _json(await unless_client_leaves(request, pre_labeller.predict(body, finder)))
                upload = await upload_in(request, body)
                found, size = await unless_client_leaves(request, queue.predict(upload, finder))
        return _json(prediction_line(found, finder.names, finder.task, upload.name, size))

    @app.post("/picture", include_in_schema=False)
    async def picture(request: Request) -> Response:
        """For the page: the image as we decode it. A browser shows some formats turned, and others not at all."""
        queue.refuse_if_full()
        async with bodies.read(request) as body:
            with queue.place():
                upload = await upload_in(request, body)
                return Response(await unless_client_leaves(request, queue.picture(upload)), media_type="image/jpeg")

    @app.get("/health")
    async def health() -> dict[str, str]:
        """It answers once the model is ready, and needs no token."""
        return {"status": "UP"}

    @app.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(queue.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.post("/setup")
    async def setup(request: Request) -> dict[str, str]:
        """For Label Studio, which calls it when the model is connected."""
        async with bodies.read(request) as body:
            return pre_labeller.setup(body)

    @app.post("/webhook", include_in_schema=False)
    async def webhook() -> dict[str, str]:
        """Label Studio reports each annotation here, for servers that learn from them. This one does not."""
        return {"status": "ignored"}

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": PAGE_POLICY})

    origins = [origin.text for origin in settings.allow_origin]
    gate = Gate(app, token, settings.host, PATHS, queue.metrics, origins)
    if not origins:
        return gate
    # It stands before the gate, since a browser first asks for leave with no token, and should see a refusal's cause.
    return CORSMiddleware(
        gate, origins, allow_methods=["GET", "POST"], allow_headers=["Authorization"], expose_headers=["Retry-After"]
    )


def _json(value: Any) -> Response:
    """As predictions.jsonl has it."""
    return Response(json.dumps(value) + "\n", media_type="application/json")
