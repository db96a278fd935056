"""The page, its files, and the OpenAPI document as a page. None loads anything from elsewhere."""

from pathlib import Path
from typing import Any

import jinja2
from fastapi import APIRouter, Request, Response
from starlette.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

POLICY = (
    "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
router = APIRouter(include_in_schema=False)
templates = jinja2.Environment(loader=jinja2.PackageLoader("affectscope.server"), autoescape=True)


class _Files(StaticFiles):
    def file_response(self, *arguments: Any, **settings: Any) -> Response:
        response = super().file_response(*arguments, **settings)
        response.headers.update(HEADERS)
        return response


static_files = _Files(directory=Path(__file__).parents[1] / "static", check_dir=False)
_shared_with_reports = _Files(packages=[("affectscope.core", "templates")])


@router.api_route("/", methods=["GET", "HEAD"])
async def index(request: Request) -> Response:
    return await static_files.get_response("index.html", request.scope)


@router.api_route("/dashboard", methods=["GET", "HEAD"])
async def dashboard(request: Request) -> Response:
    return await static_files.get_response("dashboard/index.html", request.scope)


@router.api_route("/static/card.css", methods=["GET", "HEAD"])
async def card_styles(request: Request) -> Response:
    return await _shared_with_reports.get_response("card.css", request.scope)


@router.get("/docs")
def docs(request: Request) -> Response:
    state = request.app.state
    if not hasattr(state, "docs"):  # made once, since it takes no key and so has no rate limit
        state.docs = templates.get_template("docs.html").render(api=request.app.openapi())
    policy = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
    return HTMLResponse(state.docs, headers=HEADERS | {"Content-Security-Policy": policy})
