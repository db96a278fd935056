"""The application, from its settings."""

import contextlib
from collections.abc import AsyncIterator
from http import HTTPStatus
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware

from affectscope.core.errors import ConfigError
from affectscope.core.settings import mistake
from affectscope.server.keys import Keyring
from affectscope.server.metrics import CountRequests
from affectscope.server.middleware import Guard, Supervisor
from affectscope.server.monitor import Monitor
from affectscope.server.routes import (
    aep,
    alerts,
    dashboard,
    duet,
    ingest,
    openai,
    otlp,
    pages,
    review,
    status,
    text,
)
from affectscope.server.service import Service
from affectscope.server.settings import Settings
from affectscope.server.wire import ApiError, Json

ROUTERS = (
    text.router,
    alerts.router,
    aep.router,
    openai.router,
    duet.router,
    ingest.router,
    otlp.router,
    dashboard.router,
    review.router,
    status.router,
    pages.router,
)


def create_app(settings: Settings) -> FastAPI:
    """`app.state.service` is its `Service`, whose `load_model` is still to be called."""
    keyring = Keyring(settings.keys)
    if not (settings.on_loopback or keyring.keys):
        raise ConfigError(
            f"Other machines can reach '{settings.host}', so it needs keys. "
            "Make one with: affectscope keys add TENANT"
        )
    service = Service(settings)
    monitor = (
        Monitor(service.storage, settings, service.metrics, service.words)
        if service.storage
        else None
    )

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with monitor.running() if monitor else contextlib.nullcontext():
            yield
        await service.close()

    app = FastAPI(
        title="affectscope",
        version=version("affectscope"),
        docs_url=None,  # FastAPI's own pages load from a CDN
        redoc_url=None,
        default_response_class=Json,
        lifespan=lifespan,
        middleware=[
            Middleware(CountRequests, metrics=service.metrics),
            Middleware(
                CORSMiddleware,
                allow_origins=settings.allowed_origins,
                allow_methods=["GET", "POST"],
                allow_headers=["*"],
                expose_headers=["Retry-After"],
            ),
            Middleware(Guard, settings=settings, keyring=keyring),
            Middleware(Supervisor, settings=settings, stopping=service.stopping),
        ],
        exception_handlers={RequestValidationError: _invalid, HTTPException: _unserved},
    )
    app.state.service, app.state.monitor = service, monitor
    for router in ROUTERS:
        app.include_router(router)
    app.mount("/static", pages.static_files)
    return app


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    problem = error.errors()[0]
    in_body = problem["loc"][0] == "body"
    if in_body and (problem["type"] == "json_invalid" or not isinstance(error.body, dict)):
        message = "Send a JSON object, with 'Content-Type: application/json'."
    else:
        message = f"{mistake(problem | {'loc': problem['loc'][1:6]})[:300]}."
    return ApiError(422, "invalid_request", message).response(request.scope)


async def _unserved(request: Request, error: HTTPException) -> Response:
    name = HTTPStatus(error.status_code).name.lower()
    advice = openai.ONLY_THESE if request.scope["path"].startswith("/v1/") else "See /docs."
    failure = ApiError(error.status_code, name, f"{error.detail}. {advice}", error.headers)
    return failure.response(request.scope)
