"""The flags of `serve` for drift and alerts."""

import dataclasses
import functools
import os
from typing import Annotated, Any

from affectscope.cli.console import warn
from affectscope.cli.options import flag
from affectscope.core.errors import ConfigError

URL_VARIABLE, SECRET_VARIABLE = "AFFECTSCOPE_WEBHOOK_URL", "AFFECTSCOPE_WEBHOOK_SECRET"
_SHORTEST, _LONGEST = 0.1, 7 * 86400  # seconds between checks
_alerts = functools.partial(flag, "Drift and alerts (with --db)")


@dataclasses.dataclass
class AlertOptions:
    drift_every: Annotated[
        float | None,
        _alerts(
            "--drift-every",
            "SECONDS",
            "How long to wait between checks. The default is 3,600, and 0 turns them off.",
        ),
    ] = None
    webhook: Annotated[
        str | None,
        _alerts(
            "--webhook",
            "URL",
            f"Post alerts here, signed with {SECRET_VARIABLE}.",
            envvar=URL_VARIABLE,
        ),
    ] = None
    webhook_format: Annotated[
        str,
        _alerts(
            "--webhook-format",
            "NAME",
            "The form of each message: json or slack.",
            envvar="AFFECTSCOPE_WEBHOOK_FORMAT",
        ),
    ] = "json"

    def settings(self, db: str | None) -> dict[str, Any]:
        """For the server's `Settings`."""
        from affectscope.drift.webhook import Webhook

        given: dict[str, Any] = {}
        if (every := self.drift_every) is not None:
            if every and not _SHORTEST <= every <= _LONGEST:
                raise ConfigError(f"--drift-every takes {_SHORTEST} to {_LONGEST:,} seconds, or 0.")
            given["drift_every"] = every
        secret = os.environ.get(SECRET_VARIABLE, "").strip()
        if self.webhook:
            given["webhook"] = Webhook(self.webhook.strip(), self.webhook_format.lower(), secret)
        if given and db is None:
            raise ConfigError("--drift-every and --webhook have no effect here. Add --db.")
        if not self.webhook and self.webhook_format != "json":
            warn(f"No alert will be sent. Add --webhook URL, or set {URL_VARIABLE}.")
        elif self.webhook and not secret and self.webhook_format == "json":
            warn(f"The webhook's messages are not signed. Set {SECRET_VARIABLE}.")
        return given
