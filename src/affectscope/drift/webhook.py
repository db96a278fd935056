"""Sending alerts to the operator's webhook. Its URL may be a secret, so no message shows it."""

import hmac
import html
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx
import tenacity

from affectscope.core.errors import ConfigError
from affectscope.core.safe import one_line
from affectscope.drift.alerts import FORMAT_VERSION, particulars, with_words
from affectscope.store import Store
from affectscope.store.alerts import Deliveries, Delivery

FORMATS = ("json", "slack")
_TIMEOUT, _LONGEST_WAIT = 10, 900  # seconds
_RETRIES = tenacity.Retrying(wait=tenacity.wait_exponential(multiplier=2))

_LONGEST_TEXT = 3000  # of a section; Slack refuses the whole message over it


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)
    format: str = "json"
    secret: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise ConfigError(f"--webhook-format takes json or slack, not '{self.format}'.")
        try:
            url = httpx.URL(self.url)
            usable = url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16
        except (httpx.InvalidURL, UnicodeError):
            usable = False
        if not usable:
            raise ConfigError("--webhook takes a URL, such as https://hooks.example.com/alerts.")


def deliver_due(
    store: Store, webhook: Webhook, clock: Callable[[], datetime] = lambda: datetime.now(UTC)
) -> Iterator[str | None]:
    """Try each message that is due, once. Gives why it failed, or None."""
    queue, began = Deliveries(store.database), clock()
    while delivery := queue.claim(clock(), due_by=began):
        cause, asked_to_wait = _post(webhook, delivery, _body(store, webhook, delivery), clock())
        if cause is None:
            queue.delivered(delivery, clock())
        else:
            wait = min(max(_back_off(delivery), asked_to_wait), _LONGEST_WAIT)
            queue.failed(delivery, cause, clock() + timedelta(seconds=wait))
        yield cause


def _back_off(delivery: Delivery) -> float:
    """Attempts are counted in the store, so that they outlast a restart and hold up no thread."""
    state = tenacity.RetryCallState(_RETRIES, None, (), {})
    state.attempt_number = delivery.attempts + 1
    return _RETRIES.wait(state)


def _body(store: Store, webhook: Webhook, delivery: Delivery) -> bytes:
    event, alert = delivery.payload["event"], with_words(store, delivery.payload["alert"])
    plain = {"version": FORMAT_VERSION, "delivery": delivery.id, "event": event, "alert": alert}
    return json.dumps(slack_message(event, alert) if webhook.format == "slack" else plain).encode()


def _post(
    webhook: Webhook, delivery: Delivery, body: bytes, now: datetime
) -> tuple[str | None, int]:
    """Why it failed, and the seconds that the receiver asks us to wait."""
    timestamp = str(int(now.timestamp()))
    headers = {
        "Content-Type": "application/json",
        "Affectscope-Delivery": str(delivery.id),
        "Affectscope-Timestamp": timestamp,
    }
    if secret := webhook.secret.encode(errors="surrogateescape"):
        signature = hmac.new(secret, f"{timestamp}.".encode() + body, "sha256").hexdigest()
        headers["Affectscope-Signature"] = f"sha256={signature}"
    try:
        # Streamed, so that an answer of any length is never read. Redirects are not followed.
        with httpx.stream(
            "POST", webhook.url, content=body, headers=headers, timeout=_TIMEOUT
        ) as answer:
            wait = answer.headers.get("retry-after", "")[:9]
            cause = None if answer.is_success else f"status {answer.status_code}"
            return cause, int(wait) if wait.isdecimal() else 0
    except (httpx.HTTPError, UnicodeError) as error:
        return type(error).__name__, 0


def slack_message(event: str, alert: dict[str, Any]) -> dict[str, Any]:
    """Every block is plain text, so that no name or reply can mention, link or format."""
    by = f" by {alert['acknowledged_by']}" if event == "acknowledged" else ""
    title = f"Alert {alert['id']} {event}{by}: {alert['headline']}"
    lines = [title, alert["detail"], *particulars(alert)] if event == "opened" else [title]
    return {
        "text": _escaped(title),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
            for text in map(_escaped, lines)
        ],
    }


def _escaped(text: str) -> str:
    return re.sub(r"&\w*$", "", html.escape(one_line(text), quote=False)[:_LONGEST_TEXT])
