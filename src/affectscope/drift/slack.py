"""An alert as a message for Slack's incoming webhooks."""

import html
import re
from typing import Any

from affectscope.core.safe import one_line
from affectscope.drift.report import particulars

_LONGEST_TEXT = 3000  # of a section; Slack refuses the whole message over it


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
