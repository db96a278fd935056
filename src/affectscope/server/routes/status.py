"""Health, metrics, and what this server offers."""

from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from affectscope.dialogue.persona import shipped_personas
from affectscope.server.service import Served
from affectscope.server.wire import ApiError

router = APIRouter(tags=["Status"])


@router.get("/health/live")
async def live() -> dict[str, str]:
    """Always answers."""
    return {"status": "live"}


@router.get("/health/ready")
async def ready(service: Served) -> dict[str, str]:
    """503 until the model is loaded."""
    service.check_ready()
    return {"status": "ready"}


@router.get("/api/v1/service")
async def offered(service: Served) -> dict[str, Any]:
    """What this server offers. The first reader is the one used by default."""
    settings = service.settings
    return {
        "readers": list(service.readers),
        "model": service.model_name,
        "upstream": bool(settings.upstream),
        "chat": bool(settings.model or settings.upstream),
        "personas": shipped_personas(),
        "dashboard": service.storage is not None,
        "holds_replies": settings.policy.remediation.holds,
        "upstream_timeout": settings.upstream_timeout if settings.upstream else None,
        "keeps_text": not (settings.privacy.mask or settings.privacy.no_text),
    }


@router.get("/metrics")
async def metrics(request: Request, service: Served) -> Response:
    """For Prometheus. It counts every tenant's traffic, so it takes an operator's key."""
    if request.state.tenant is not None:
        message = "This needs an operator's key. Make one with: affectscope keys add --operator"
        raise ApiError(403, "forbidden", message)
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
