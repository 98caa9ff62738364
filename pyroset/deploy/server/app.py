"""The server's routes."""

import hmac
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pyroset import __version__
from pyroset.data.pixels import MAX_PIXELS
from pyroset.deploy.batch import Row, describe
from pyroset.deploy.server import schemas
from pyroset.deploy.server.answers import Json, new_app
from pyroset.deploy.server.monitoring import Metrics
from pyroset.deploy.server.service import Received, Service
from pyroset.deploy.server.uploads import boxes_of
from pyroset.model.model import Model

_FOLDERS = re.compile(r"(?<=:)([A-Za-z]:)?[/\\].*[/\\](?=.)")  # those above an encoder's own, as in hf:/home/me/dinov2


def make_app(service: Service, token: str | None) -> FastAPI:
    """With a `token`, only /health and the description of the interface answer without it."""
    app = new_app(title="pyroset", version=__version__)
    app.add_middleware(_Measured, metrics=service.metrics)
    guarded = APIRouter(dependencies=[Depends(_bearer_check(token))] if token else [])

    async def answer(
        request: Request, options: schemas.ExplainOptions, work: Callable[[Received, Model], Awaitable[list[Row]]]
    ) -> list[Row]:
        async with service.intake.receive(request) as upload:
            chosen = type(options).model_validate(options.model_dump() | upload.fields).model_dump()
            boxes = boxes_of(upload, chosen.pop("boxes"), service.limits.queue)
            model = service.at(*chosen.values())
            return await work(await service.decode(upload.files, boxes), model)

    @guarded.post("/predict", openapi_extra=schemas.IMAGES_BODY, responses=schemas.responses(schemas.Predictions))
    async def predict(request: Request, options: Annotated[schemas.PredictOptions, Query()]) -> Json:
        """Give each image a class or "unknown", in the order in which they were sent."""
        return Json({"predictions": await answer(request, options, service.predict)})

    @guarded.post("/explain", openapi_extra=schemas.IMAGES_BODY, responses=schemas.responses(schemas.Explanations))
    async def explain(request: Request, options: Annotated[schemas.ExplainOptions, Query()]) -> Json:
        """Say why each image gets its decision, and where it is odd."""
        return Json({"explanations": await answer(request, options, service.explain)})

    @guarded.get("/model")
    async def model() -> Json:
        """The model's classes and settings, the server's limits, and the recent share rejected."""
        model, drift = service.model, service.drift
        settings = model.provenance["settings"]
        encoder = settings["encoder"] | {"name": _FOLDERS.sub("", settings["encoder"]["name"])}
        facts = {key: model.provenance[key] for key in ("versions", "forecast")}
        facts["settings"] = settings | {"encoder": encoder}
        recent = {"promised_rate": drift.rate, "images": len(drift), "rejected": drift.share, "alarm": drift.alarm}
        limits = asdict(service.limits) | {"pixels": MAX_PIXELS}
        return Json(describe(model) | {"calibration": model.calibration} | facts | {"limits": limits, "drift": recent})

    @guarded.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> Json:
        """Drift is no reason to restart a server, so the status stays 200."""
        return Json({"status": "ok", "drift_alarm": service.drift.alarm})

    app.include_router(guarded)
    return app


def _bearer_check(token: str) -> Callable[..., Awaitable[None]]:
    async def check(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if given is None or not hmac.compare_digest(given.credentials.encode(), token.encode()):
            raise HTTPException(401, "the bearer token is missing or wrong", {"WWW-Authenticate": "Bearer"})

    return check


class _Measured:
    """Counts and times requests, by their route and never by a path of the caller's making."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting_status)
        finally:
            path = getattr(scope.get("route"), "path", "other")
            self._metrics.requests.labels(path, status).inc()
            self._metrics.seconds.labels(path).observe(time.perf_counter() - started)
