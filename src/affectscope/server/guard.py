"""Who may ask: the host, the origin, the key and the rate. It sets `request.state.tenant`."""

import math
import re
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from affectscope.server.keys import Keyring
from affectscope.server.settings import Settings, is_loopback
from affectscope.server.wire import Refusal

HEALTH = ("/health/live", "/health/ready")
_PAGES = ("/", "/dashboard")  # they hold no data
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")


class Guard:
    """Every route is guarded unless it is named here, so a new one cannot be left open."""

    def __init__(self, app: ASGIApp, settings: Settings, keyring: Keyring) -> None:
        self._app, self._settings, self._keyring = app, settings, keyring
        self._hosts = {host_name(host) for host in (settings.host, *settings.allowed_hosts)}
        self._allowances: dict[str | None, tuple[float, float]] = {}  # what is left, and when

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                self._admit(scope)
            except Refusal as refusal:
                await refusal.response(scope["path"])(scope, receive, send)
                return
        await self._app(scope, receive, send)

    def _admit(self, scope: Scope) -> None:
        path, headers = scope["path"], Headers(scope=scope)
        # A cluster asks after health by an address that the operator cannot know.
        if path not in HEALTH or self._settings.on_loopback:
            self._check_source(headers)
        if path in HEALTH or path in _PAGES or path.startswith("/static/"):
            return
        tenant = scope.setdefault("state", {})["tenant"] = self._tenant(headers)
        self._spend(tenant)

    def _check_source(self, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not (is_loopback(name := host_name(host)) or name in self._hosts):
            raise Refusal(403, "foreign_host", "This Host is not served. See --allow-host.")
        own = (f"http://{host}", f"https://{host}")
        if origin is not None and origin.lower() not in (*own, *self._settings.allowed_origins):
            raise Refusal(403, "foreign_origin", "This Origin is not allowed. See --allow-origin.")

    def _tenant(self, headers: Headers) -> str | None:
        self._keyring.refresh()
        if not self._keyring.required:
            return None
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (key := self._keyring.find(secret.strip())):
            return key.tenant
        message = "Send a valid key, as 'Authorization: Bearer KEY'."
        raise Refusal(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})

    def _spend(self, tenant: str | None) -> None:
        rate, now = self._settings.limits.rate, time.monotonic()
        left, then = self._allowances.get(tenant, (rate, now))
        left = min(left + (now - then) * rate / 60, rate)
        if left < 1:
            wait = math.ceil((1 - left) * 60 / rate)
            message = f"Over the limit of {rate:,} requests a minute. Wait {wait} s."
            raise Refusal(429, "rate_limited", message, {"Retry-After": str(wait)})
        self._allowances[tenant] = (left - 1, now)


def host_name(host: str) -> str:
    """Without its port or brackets."""
    match = _HOST.fullmatch(host.lower())
    return match[1] or match[2] if match else host.lower()
